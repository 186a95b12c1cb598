import json

import pytest

import etscope
from etscope import UsageError
from tests.retiming import slowing
from tests.stored import RELEASE, ROOT


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_baseline_stands_in_for_its_captures(cli, side, tmp_path, encoding):
    bases = [side(), side()]
    new = side(slower=slowing("DWConv", 2))
    path = tmp_path / "base.json"
    cli("baseline", "save", *bases, "-o", path)
    path.write_text(path.read_text(), encoding, newline="\r\n")
    direct = etscope.diff(bases, new).rows
    saved = etscope.diff(path, new).rows
    assert saved["verdict"].tolist() == direct["verdict"].tolist()
    assert saved["ratio"][0] == pytest.approx(direct["ratio"][0], rel=1e-4)


def test_a_baseline_is_small_and_names_no_folder(cli, side):
    saved = cli("baseline", "save", side(), side(), "-o", "-")
    assert len(saved.out) < 6000
    assert str(ROOT) not in saved.out
    assert '"models.py:29"' in saved.out
    assert saved.err == ""


def test_the_times_are_written_as_the_release_wrote_them(tmp_path):
    etscope.save_baseline(RELEASE / "fused", tmp_path / "again.json")
    again, released = (json.loads(path.read_text()) for path in (tmp_path / "again.json", RELEASE / "baseline.json"))
    assert again["tracks"] == released["tracks"]


@pytest.mark.parametrize(
    "sound, damaged",
    [
        ('"runs":[', '"runs":[1,'),
        ('"counts_cycles":false', '"counts_cycles":"false"'),
        ('"captures_tensors":false', '"captures_tensors":"false"'),
    ],
)
def test_a_damaged_baseline_is_refused(cli, side, tmp_path, sound, damaged):
    capture = side()
    path = tmp_path / "base.json"
    etscope.save_baseline(capture, path)
    path.write_text(path.read_text().replace(sound, damaged))
    assert "baseline is damaged" in cli("diff", path, capture, status=2).err


def test_a_name_that_promises_another_format_is_refused(side, tmp_path):
    with pytest.raises(UsageError, match="End the name with .json"):
        etscope.save_baseline(side(), tmp_path / "base.csv")
    assert not (tmp_path / "base.csv").exists()
