"""Files as people have them, and outputs that are never half written."""

import errno
import gzip
import os
import pickle
import shutil
import subprocess
import sys
import zipfile

import pytest
import torch

from etscope import Inspector, UsageError
from etscope.etrecord.record import Record
from etscope.files import atomic
from tests.constructed import own, serialized

pytestmark = pytest.mark.torch


def rezipped(source, target, rename=lambda name: name, change=lambda name, data: data, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(source) as old:
        members = [(name, old.read(name)) for name in old.namelist()]
    with zipfile.ZipFile(target, "w", method) as new:
        for name, data in members:
            if rename(name):
                new.writestr(rename(name), change(name, data))
    return target


def renamed(folder):
    for number, name in enumerate(("trace.etdp", "model.pte", "model.etrecord")):
        (folder / name).rename(folder / f"résumé {number}.txt")
    (folder / "notes.md").write_text("ED00 and ET12 are identifiers")
    (folder / "._trace.etdp").write_bytes(b"\0\5\x16\7")


def gzipped(folder):
    for path in list(folder.iterdir()):
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


CHANGES = {
    "renamed": renamed,
    "gzipped": gzipped,
    "zipped": lambda folder: shutil.make_archive(folder.with_name("zip"), "zip", folder.parent, folder.name),
    "padded": lambda folder: (
        (folder / "trace.etdp").write_bytes((folder / "trace.etdp").read_bytes() + bytes(70000)) and None
    ),
    "no size prefix": lambda folder: (
        (folder / "trace.etdp").write_bytes((folder / "trace.etdp").read_bytes()[4:]) and None
    ),
    "record in a folder": lambda folder: (
        rezipped(*[folder / "model.etrecord"] * 2, lambda name: f"export/{name}", method=zipfile.ZIP_DEFLATED) and None
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_result_is_that_of_the_clean_capture(real, tmp_path, change):
    folder = shutil.copytree(real("conv_xnnpack").folder, tmp_path / "capturé 1")
    changed, clean = Inspector.open(CHANGES[change](folder) or folder), Inspector.open(real("conv_xnnpack").folder)
    assert changed.table().equals(clean.table()) and changed.numerics().equals(clean.numerics())


def test_a_record_as_executorch_1_0_wrote_it(real, tmp_path):
    capture = real("conv_xnnpack")
    path = rezipped(
        capture.folder / "model.etrecord", tmp_path / "old", lambda name: name.replace("program/forward", "program")
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("representative_inputs", pickle.dumps(capture.calls[0][1]))
    assert torch.equal(torch.tensor(Record(path).saved("representative_inputs")[0].numpy()), capture.calls[0][1][0])
    facts = Inspector.open(capture.folder, etrecord=path).numerics().attrs
    assert facts["verdict"] == "match" and "representative" in facts["notes"][0]


def test_standard_input(cli, real):
    path = real("conv").folder / "trace.etdp"
    piped = subprocess.run(
        [sys.executable, "-m", "etscope", "inspect", "-", "--by", "run"],
        input=gzip.compress(path.read_bytes()),
        capture_output=True,
        check=True,
    )
    assert piped.stdout.decode() == cli("inspect", path, "--by", "run").out and piped.stderr == b""


def test_several_traces_are_several_processes(real, tmp_path):
    folder = shutil.copytree(real("bfloat16").folder, tmp_path / "capture")
    shutil.copy(folder / "trace.etdp", folder / "trace2.etdp")
    assert Inspector.open(folder).table("run", warmup=1)["process"].tolist() == [0, 0, 1, 1]
    shutil.copy(folder / "model.pte", folder / "old.pte")
    with pytest.raises(UsageError, match="model.pte and .*old.pte"):
        Inspector.open(folder)
    assert Inspector.open(folder, pte=folder / "old.pte").methods == ["forward"]


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("trace.etdp", b"", "empty.*EXECUTORCH_ENABLE_EVENT_TRACER"),
        ("trace.etdp", lambda: serialized([]), "no timing events.*EXECUTORCH_ENABLE_EVENT_TRACER"),
        ("trace.etdp", lambda: serialized([own("Method::init", 0, 1, 2)]), "no completed run"),
        (
            "model.pte",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n",
            "Git LFS pointer.*git lfs pull",
        ),
        ("model.etrecord", b"<html>Sign in</html>", "not an ETRecord: it is text"),
        ("model.etrecord", None, "has its marker but no graph"),
    ],
)
def test_the_message_names_the_file_and_the_cause(cli, real, tmp_path, file, content, message):
    import re

    folder = shutil.copytree(real("chain").folder, tmp_path / "capture")
    if content is None:
        rezipped(folder / file, folder / file, lambda name: name if name == "ETRECORD_V0" else None)
    else:
        (folder / file).write_bytes(content() if callable(content) else content)
    assert re.fullmatch(f"etscope: .*{file}: .*{message}.*\n", cli("inspect", folder, status=2).err)


def test_arguments_in_the_wrong_order(cli, real):
    trace, record = (real("chain").folder / name for name in ("trace.etdp", "model.etrecord"))
    assert "belongs in --etrecord" in cli("inspect", record, "--etrecord", trace, status=2).err
    assert "not a debug buffer" in cli("inspect", trace, "--debug-buffer", record, status=2).err
    assert "no trace" in cli("inspect", real("chain").folder / "model.pte", status=2).err


@pytest.mark.parametrize(
    "failure, raised",
    [(OSError(errno.ENOSPC, "No space left on device"), UsageError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_keeps_the_old_file_and_leaves_no_other(tmp_path, failure, raised):
    def chunks():
        yield b"new"
        raise failure

    (tmp_path / "out").write_text("old")
    with pytest.raises(raised):
        atomic.write(tmp_path / "out", chunks())
    with pytest.raises(raised), atomic.filling(tmp_path) as staging:
        (staging / "out").write_text("new")
        atomic.write(staging / "other", chunks())
    assert os.listdir(tmp_path) == ["out"] and (tmp_path / "out").read_text() == "old"
