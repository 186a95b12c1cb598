"""A result's file never takes the place of an input or of a capture's file."""

import shutil

import pytest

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
