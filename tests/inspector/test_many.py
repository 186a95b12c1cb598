import shutil

import pandas as pd
import pytest

from etscope import FormatError, Inspector, UsageError, load_many
from tests.stored import RELEASE, stored


def test_each_capture_gives_its_own_table():
    table = load_many({"old": stored("chain"), "new": stored("conv")}, by="op", warmup=1, unit="us")
    assert table.columns[:3].tolist() == ["capture", "runtime", "cpu"]
    own = table.query("capture == 'new'").loc[:, "method":"clock"].reset_index(drop=True)
    pd.testing.assert_frame_equal(own, Inspector.open(stored("conv")).table("op", warmup=1, unit="us"))


def test_the_runtime_is_named_only_for_a_capture_that_etscope_made():
    table = load_many([RELEASE / "fused", stored("chain")], by="method")
    assert table["runtime"].iloc[0] == "reference"
    assert table["runtime"].iloc[-1] is None


def test_an_unreadable_capture_is_listed_and_the_rest_go_on(tmp_path):
    farm = tmp_path / "farm"
    for name in ("good", "cut"):
        shutil.copytree(stored("chain"), farm / name)
    trace = farm / "cut/trace.etdp"
    trace.write_bytes(trace.read_bytes()[:300])
    table = load_many(farm, by="method", parquet=tmp_path / "all.parquet")
    (error,) = table.attrs["errors"]
    assert error["capture"] == str(farm / "cut")
    assert table.attrs["notes"][0] == f"Left out: {error['error']}"
    assert pd.read_parquet(tmp_path / "all.parquet")["capture"].tolist() == [str(farm / "good")]


def test_no_readable_capture_is_an_error(tmp_path):
    with pytest.raises(FormatError, match="no capture could be read"):
        load_many([tmp_path / "absent"])


def test_no_capture_is_an_error():
    with pytest.raises(UsageError, match="no captures"):
        load_many([])


def test_each_captures_notes_are_kept_and_given_once():
    (note,) = Inspector.open(stored("conv")).table().attrs["notes"]
    table = load_many({"a": stored("conv"), "b": stored("conv")})
    assert table.attrs["notes"] == [f"In a and b: {note}"]


def test_a_wrong_grouping_is_not_blamed_on_the_captures():
    with pytest.raises(UsageError, match="layer is not a grouping"):
        load_many([stored("conv")], by="layer")
