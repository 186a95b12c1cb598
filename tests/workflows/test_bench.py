"""`etscope bench`."""

import json
from pathlib import Path

import pytest

from etscope import Inspector

pytestmark = pytest.mark.torch


@pytest.fixture
def bench(cli, tmp_path):
    common = ["etscope.demo.model:make", "--runs", 2, "--captures", tmp_path, "--format", "json"]
    return lambda *flags, status=0: cli("bench", *common, *flags, status=status)


def test_bench_sweeps_checks_and_records_what_was_in_force(bench):
    result = bench("--backend", "none,fused", "--executor", "profiling", "--processes", 2).json
    assert [row["setting"] for row in result["rows"]] == ["reference none", "reference fused executor=profiling"]
    assert result["verdict"] == "match"
    row = result["rows"][1]
    for name in ("first", "steady", "traced"):
        assert row[f"{name}_low"] <= row[f"{name}_time"] <= row[f"{name}_high"]
    in_force = json.loads(Path(row["capture"], "capture.json").read_text())["options"]["backend_options"]["fused"]
    assert (in_force["executor"], in_force["fuser"]) == ("profiling", "fold")
    assert Inspector.open(row["capture"]).table("run")["process"].tolist() == [0, 0, 1, 1]


def test_a_setting_that_disagrees_with_eager_fails(bench):
    assert bench("--option", "lowbit.format=lut1", "--processes", 1, status=1).json["verdict"] == "mismatch"


def test_a_wrong_value_lists_the_right_ones(bench):
    assert "simple|profiling" in bench("--executor", "fast", status=2).err


def make_two_stateful_methods():
    import torch

    from tests import models

    inputs = (torch.randn(1, 6), torch.tensor([2]))
    return {"left": models.Memory(), "right": models.Memory()}, {"left": inputs, "right": inputs}


def test_a_load_that_is_part_of_the_first_run_gets_no_time_of_its_own(cli, tmp_path):
    flags = ["--runtime", "executorch,reference", "--processes", 1, "--runs", 2, "--captures", tmp_path]
    result = cli("bench", f"{__name__}:make_two_stateful_methods", *flags, "--format", "json").json
    assert [row["load_time"] is None for row in result["rows"]] == [True, False]
    assert any("first_time has it" in note for note in result["notes"])
