import pytest

import etscope
from tests.retiming import retimed, slowing


def test_a_delegated_export_pairs_with_a_portable_one(side):
    rows = etscope.diff(side(), side("conv")).rows
    moved = rows[rows["change"] == "moved out of the delegate"]
    assert {"entry", "stages.0.squeeze", "classify"} <= set(moved["module"])
    assert (rows["module"] == "classify").sum() == 1
    norm = rows[rows["module"] == "stages.0.norm"]
    assert norm[["verdict", "change"]].values.tolist() == [["added", "no longer fused"]]


def test_a_float_export_pairs_with_a_quantized_one(side):
    rows = etscope.diff(side(), side("conv_int8")).rows
    assert rows[rows["op"] == "convolution"]["ratio"].notna().sum() == 6


def test_a_trace_alone_pairs_with_a_full_capture(side):
    result = etscope.diff(side() / "trace.etdp", side(slower=slowing("DWConv", 2)))
    assert result.verdict == "regression"
    assert result.rows["module"][0] == "smooth"


@pytest.mark.torch
def test_an_inserted_layer_is_added_and_a_regression(tmp_path):
    from tests import models, oracle

    for name, depth in (("base", 2), ("new", 3)):
        oracle.capture(tmp_path / f"real_{name}", *models.conv_net(depth=depth), xnnpack=True)
        retimed(tmp_path / f"real_{name}", tmp_path / name, seed=depth)
    result = etscope.diff(tmp_path / "base", tmp_path / "new")
    assert result.verdict == "regression"
    assert result.rows["module"][0].startswith("stages.2.")
    added = result.rows[result.rows["verdict"] == "added"]
    assert set(added["module"]) == {"stages.2", "stages.2.squeeze", "stages.2.spread"}
