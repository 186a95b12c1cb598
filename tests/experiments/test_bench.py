"""`etscope bench`."""

import json
import re
from pathlib import Path

import pytest

import etscope
from etscope import Inspector
from tests.stored import stored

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


def test_a_ready_program_on_several_threads_and_sizes(cli, tmp_path):
    import numpy as np

    inputs = etscope.Inspector.open(stored("dynamic")).memory().query("role == 'input'")
    _, *rest = map(int, re.findall(r"\d+", inputs["tensor"].item().partition("[")[2]))
    files = []
    for length in (2, 3):
        np.savez(tmp_path / f"{length}.npz", in0=np.ones((length, *rest), np.float32))
        files += ["--inputs", tmp_path / f"{length}.npz"]
    flags = ["--threads", "1,2", "--processes", 2, "--runs", 3, "--captures", tmp_path, "--plot", tmp_path / "a.png"]
    result = cli("bench", stored("dynamic"), *files, *flags, "--format", "json").json
    rows = result["rows"]
    assert [(row["threads"], row["input_shapes"][0]) for row in rows] == [(1, "2"), (2, "2"), (1, "3"), (2, "3")]
    assert [row["matches"] for row in rows] == [None, True, None, True] and (tmp_path / "a.png").exists()
    assert rows[3]["ratio"] == pytest.approx(rows[3]["steady_time"] / rows[2]["steady_time"])
    kept = etscope.load_many([row["capture"] for row in rows], by="method")
    assert kept["threads"].tolist() == [1, 2, 1, 2] and kept["runs"].tolist() == [6] * 4


def test_a_module_is_exported_for_each_size(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    sizes = [(torch.randn(rows, 4),) for rows in (1, 5)]
    table = etscope.bench(torch.nn.Linear(4, 4), sizes, runtime="reference", processes=1, runs=1)
    assert table["input_shapes"].tolist() == ["1x4", "5x4"] and table["matches"].all()
    assert table["steady_low"].isna().all() and list(tmp_path.iterdir()) == []


def test_one_setting_with_nothing_to_hold_it_to_is_no_match():
    assert etscope.bench(stored("chain"), processes=1, runs=1).attrs["verdict"] == "unchecked"
