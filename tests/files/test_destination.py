"""A result's file replaces only what etscope wrote as the same kind of thing, and is unchanged."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import etscope
from etscope.files.destination import Destination
from tests.stored import RELEASE, stored


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(RELEASE / "fused", tmp_path / "capture")


@pytest.mark.parametrize("name", ["trace.etdp", "model.pte", "capture.json", "debug.bin", "calls.npz"])
def test_a_captures_file_is_not_replaced(cli, folder, name):
    before = (folder / name).read_bytes()
    assert "would replace it" in cli("inspect", folder, "--format", "json", "-o", folder / name, status=2).err
    assert (folder / name).read_bytes() == before


def test_an_input_is_not_replaced_under_another_name(cli, tmp_path):
    baseline = shutil.copy(RELEASE / "baseline.json", tmp_path)
    (tmp_path / "link.json").symlink_to(baseline)
    assert "is an input" in cli("diff", baseline, RELEASE / "fused", "-o", tmp_path / "link.json", status=2).err


def test_an_earlier_output_is_replaced(cli, folder):
    for by in ("op", "run"):
        cli("inspect", folder, "--by", by, "-o", folder / "table.csv")
    assert (folder / "table.csv").read_text().startswith("run,")


@pytest.mark.parametrize("suffix", [".xlsx", ".PDF", ".html"])
def test_a_name_that_promises_another_format_is_refused(cli, tmp_path, suffix):
    refusal = cli("inspect", stored("chain"), "-o", tmp_path / f"table{suffix}", status=2).err
    assert f"cannot be written as {suffix.lower()}" in refusal
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["table", "table.txt", "table.log", "table.2024-05-01"])
def test_any_other_name_gets_the_text(cli, tmp_path, name):
    cli("inspect", stored("chain"), "-o", tmp_path / name)
    assert (tmp_path / name).read_text() == cli("inspect", stored("chain"), "-o", "-").out


WRITERS = {
    "table": ["inspect"],
    "report": ["report"],
    "baseline": ["baseline", "save"],
    "converted": ["convert", "--to", "perfetto"],
    "plot.svg": ["plot"],
}


@pytest.mark.parametrize("name", WRITERS)
def test_only_an_unchanged_output_is_replaced_without_force(cli, steady, tmp_path, name):
    path = tmp_path / name
    command = *WRITERS[name], steady, "-o", path
    path.write_bytes(b"weights")
    assert "--force" in cli(*command, status=2).err
    assert path.read_bytes() == b"weights"
    cli(*command, "--force")
    cli(*command)
    edited = path.read_bytes() + b"\n"
    path.write_bytes(edited)
    cli(*command, status=2)
    assert path.read_bytes() == edited


def test_a_table_does_not_replace_a_baseline_that_etscope_wrote(cli, steady, tmp_path):
    cli("baseline", "save", steady, "-o", tmp_path / "a.json")
    cli("inspect", steady, "-o", tmp_path / "a.json", status=2)
    assert etscope.diff(tmp_path / "a.json", steady).verdict == "unchanged"


def test_a_baseline_from_another_checkout_is_updated_but_not_from_itself(steady, tmp_path):
    path = shutil.copy(RELEASE / "baseline.json", tmp_path)
    with pytest.raises(etscope.UsageError, match="is an input"):
        etscope.save_baseline(path, path, force=True)
    etscope.save_baseline(steady, path)
    assert etscope.diff(path, steady).verdict == "unchanged"


def test_a_folder_that_has_moved_is_still_etscopes(tmp_path):
    Destination(tmp_path / "here/a", "a table").write("1")
    Destination(shutil.copytree(tmp_path / "here", tmp_path / "there") / "a", "a table").write("2")
    assert (tmp_path / "there/a").read_text() == "2"


def test_an_empty_file_and_a_device_need_no_force(tmp_path):
    (tmp_path / "made by mktemp").touch()
    for path in (tmp_path / "made by mktemp", os.devnull):
        Destination(path, "a table").write("1")
    assert (tmp_path / "made by mktemp").read_text() == "1"


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    destination = Destination(tmp_path / "a", "a table")
    (tmp_path / "a").write_text("mine")
    with pytest.raises(etscope.UsageError, match="force=True"):
        destination.write("1")
    assert (tmp_path / "a").read_text() == "mine"


def test_writers_share_a_folder(tmp_path):
    for content in "12":
        with ThreadPoolExecutor(8) as pool:
            writes = [pool.submit(Destination(tmp_path / str(name), "a table").write, content) for name in range(64)]
        for write in writes:
            write.result()
    assert [path.read_text() for path in tmp_path.glob("[0-9]*")] == ["2"] * 64


@pytest.mark.parametrize("name", ["report.html", "report-here.html", "capture"])
def test_the_demo_keeps_the_users_own(cli, tmp_path, name):
    if name == "capture":
        etscope.Inspector.open(stored("chain")).save(tmp_path / name)
    else:
        (tmp_path / name).write_text("mine")
    assert name in cli("demo", "-o", tmp_path, status=2).err
    assert os.listdir(tmp_path) == [name]


@pytest.mark.torch
def test_an_export_and_its_trace_replace_only_their_own(tmp_path):
    from tests import models

    model, inputs = models.chain(4, 4)
    lowered, tracer = etscope.export.lower(model, inputs), etscope.runtime.Tracer(tensors="all")
    etscope.runtime.load(lowered.buffer).load_method("forward", tracer=tracer).execute(inputs)
    device = shutil.copytree(stored("chain"), tmp_path / "device")
    for save in (lowered.save, lambda folder: tracer.save(folder / "another.etdp")):
        save(tmp_path / "own")
        save(tmp_path / "own")
        with pytest.raises(etscope.UsageError, match="did not write"):
            save(device)
    assert sorted(os.listdir(device)) == sorted(os.listdir(stored("chain")))
    assert etscope.Inspector.open(tmp_path / "own").numerics(inputs=inputs).attrs["verdict"] == "match"
    assert (lowered.save(device, force=True) / "model.pte").read_bytes() == lowered.buffer
