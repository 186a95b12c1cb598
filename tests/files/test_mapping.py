"""Mapped files hold no descriptor, and a rewritten one is noticed."""

import os
import shutil

import pytest

import etscope
from etscope.files.blob import open_blob
from tests import processes
from tests.stored import stored


def test_more_traces_and_inspectors_than_descriptors(tmp_path):
    for number in range(1100):
        shutil.copy(stored("bfloat16") / "trace.etdp", tmp_path / f"trace{number}.etdp")
    code = """if True:
        import resource, sys, etscope
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        inspectors = [etscope.Inspector.open(sys.argv[2]) for _ in range(30)]
        print(etscope.Inspector.open(sys.argv[1]).table("run")["process"].nunique())
    """
    done = processes.python(code, tmp_path, stored("bfloat16"))
    assert done.stdout == "1100\n", done.stderr


def test_writing_to_a_mapping_does_not_reach_the_file(tmp_path):
    (tmp_path / "weights").write_bytes(b"abc")
    blob = open_blob(tmp_path / "weights")
    blob.data[0] = ord("x")
    assert (bytes(blob.data), (tmp_path / "weights").read_bytes()) == (b"xbc", b"abc")


@pytest.mark.parametrize("name", ["model.pte", "model.etrecord", "debug.bin"])
@pytest.mark.parametrize("ask", ["memory", "tensors", "graph", "save"])
def test_a_file_that_is_rewritten_gives_an_error(tmp_path, name, ask):
    folder = shutil.copytree(stored("chain"), tmp_path / "capture")
    inspector = etscope.Inspector.open(folder)
    (folder / name).write_bytes((stored("wider_chain") / name).read_bytes())
    with pytest.raises(etscope.FormatError, match=f"{name}: this file was rewritten"):
        inspector.save(tmp_path / "saved") if ask == "save" else getattr(inspector, ask)()


def test_times_that_were_read_outlive_their_files(tmp_path):
    folder = shutil.copytree(stored("chain"), tmp_path / "capture")
    inspector = etscope.Inspector.open(folder)
    for path in folder.iterdir():
        path.write_bytes(b"")
    clean = etscope.Inspector.open(stored("chain"))
    assert inspector.table().equals(clean.table())
    assert inspector.triage().equals(clean.triage())


def test_a_file_that_is_replaced_or_deleted_stays_as_it_was(tmp_path):
    folder = shutil.copytree(stored("chain"), tmp_path / "capture")
    inspector = etscope.Inspector.open(folder)
    os.replace(shutil.copy(stored("wider_chain") / "model.pte", tmp_path), folder / "model.pte")
    (folder / "model.etrecord").unlink()
    assert inspector.memory().equals(etscope.Inspector.open(stored("chain")).memory())
