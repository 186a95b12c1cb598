"""Traces constructed as the backend's source writes them."""

import pytest

import etscope
from etscope import Inspector
from tests.backends.devices import opened
from tests.constructed import delegated, one_delegate_call, serialized

pytestmark = pytest.mark.torch


def qnn_run(first=6000):
    values = {
        "Number of HVX threads used (count)": 4,
        "RPC (execute) time (us)": 1500,
        "Accelerator (execute) time (cycles)": first + 4000,
        "Input OpId_2 (cycles)": 100,
        "aten_linear_default:OpId_17 (cycles)": first,
        "aten_tanh_default:OpId_19 (cycles)": 900,
        "aten_linear_default_1:OpId_23 (cycles)": 2000,
        "Accelerator (execute) time (us)": 1200,
        "DDR traffic (bytes)": 4096,
    }
    return one_delegate_call([delegated(name, 0, value) for name, value in values.items()])


def test_qnn_keeps_cycles_microseconds_and_counters_apart(tmp_path):
    inspector, rows = opened(tmp_path, "QnnBackend", {}, qnn_run(), qnn_run())
    fields = ["module", "self_time", "unit", "share"]
    assert rows.loc["aten_linear_default_1:OpId_23 (cycles)", fields].tolist() == ["steps.1", 2000, "cycles", 0.2]
    assert rows[rows["unit"] == "cycles"]["self_time"].sum() == 10_000, "the total is not counted beside its nodes"
    assert rows.loc["RPC (execute) time (us)", ["self_time", "unit", "role"]].tolist() == [1.5, "ms", "total"]
    assert (
        rows.loc[["DDR traffic (bytes)", "Number of HVX threads used (count)"], "value"].tolist() == [4096, 4]
        and rows["self_time"].isna().sum() == 2
    )
    assert inspector.table("module").set_index("module").loc["steps", ["total_time", "unit"]].tolist() == [
        8000,
        "cycles",
    ]
    converted = Inspector.open(tmp_path, clock_hz=1e6).table().set_index("name")
    assert converted.loc["aten_tanh_default:OpId_19 (cycles)", ["self_time", "unit"]].tolist() == [0.9, "ms"]
    assert set(Inspector.open(tmp_path / "trace.etdp").table()["unit"]) == {"ms", "cycles", "bytes", "count"}
    result = etscope.diff(
        tmp_path, Inspector.open(serialized(*[qnn_run(6700)] * 4), etrecord=tmp_path / "model.etrecord")
    )
    assert (result.verdict, result.rows["module"][0]) == ("regression", "steps.0")
