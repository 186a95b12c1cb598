"""Timing tables of real captures, against ExecuTorch's decoder and the models themselves."""

import inspect
import subprocess
import sys

import numpy as np
import pytest
import torch

from etscope import Inspector, MismatchError, UsageError
from tests import captures, models, oracle

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("files", ["all", "trace", "record", "program"])
@pytest.mark.parametrize("name", captures.RECIPES)
def test_self_times_add_up_to_the_runtimes_own_total(real, name, files):
    folder = real(name).folder
    record = folder / "model.etrecord" if files == "record" and name != "branch" else None
    inspector = Inspector.open(
        folder if files == "all" else folder / "trace.etdp",
        etrecord=record,
        pte=folder / "model.pte" if files == "program" else None,
    )
    events = [
        [each.profile_event for each in block.events if each.profile_event]
        for block in oracle.decoded_blocks(folder / "trace.etdp")
    ]
    totals = [(e.end_time - e.start_time) / 1e6 for run in events for e in run if e.name == "Method::execute"]
    assert inspector.table("run")["total_time"].tolist() == pytest.approx(totals)
    means = inspector.table("method")["total_time"].tolist()
    for by in ("event", "op", "module", "source", "backend"):
        sums = inspector.table(by).groupby("method", sort=False)[["self_time", "share"]].sum()
        assert sums["self_time"].tolist() == pytest.approx(means)
        assert sums["share"].tolist() == pytest.approx([1] * len(means))
    table = inspector.table()
    assert (table["min"] >= 0).all()
    assert table[table["kind"] == "kernel"]["calls"].sum() == sum(
        bool(e.delegate_debug_id_str) for run in events for e in run
    )


def test_an_operators_statistics_are_those_of_its_calls(real):
    folder = real("loop").folder
    events = [each.profile_event for block in oracle.decoded_blocks(folder / "trace.etdp") for each in block.events]
    times = [(e.end_time - e.start_time) / 1e3 for e in events if e and e.name == "native_call_sigmoid.out"]
    row = Inspector.open(folder).table(unit="us").set_index("op").loc["sigmoid"]
    assert (row["calls"], row["unit"], row["attribution"], row["module"]) == (12, "us", "inferred", "")
    assert row["self_time"] == pytest.approx(sum(times) / 3)
    assert row[["min", "p10", "p50", "p90", "max"]].tolist() == pytest.approx(
        np.percentile(times, [0, 10, 50, 90, 100])
    )


@pytest.mark.parametrize("name", ["conv", "encoder"])
def test_every_operator_has_its_module_and_line(real, name):
    table = Inspector.open(real(name).folder).table().query("kind == 'operator'")
    assert set(table["module"]) <= set(dict(real(name).model.named_modules()))
    assert table["source"].str.contains(r"tests/models\.py:\d+$").all()
    assert (table["attribution"] == "exact").all()


def test_the_source_is_the_innermost_line_outside_torch_and_shapes_are_known(real):
    lines, first = inspect.getsourcelines(models.Bottleneck.forward)
    row = Inspector.open(real("conv").folder).table().set_index("module").loc["stages.1.squeeze"]
    assert row["source"].endswith(f"models.py:{first + next(i for i, line in enumerate(lines) if 'squeeze' in line)}")
    assert (row["inputs"], row["outputs"]) == ("float32[1,12,8,8], float32[6,12,1,1], float32[6]", "float32[1,6,8,8]")


def test_a_module_does_not_swallow_those_whose_names_begin_like_it(real):
    inspector = Inspector.open(real("chain").folder)
    events, modules = inspector.table(), inspector.table("module").set_index("module")["total_time"]
    assert modules["steps.1"] == pytest.approx(events[events["module"] == "steps.1"]["self_time"].sum())
    assert modules["steps"] == pytest.approx(sum(modules[f"steps.{i}"] for i in range(12)))
    assert inspector.table("module", group="steps.*").set_index("module")["self_time"]["steps.*"] == pytest.approx(
        modules["steps"]
    )


def test_branches_are_weighted_by_how_often_they_ran(real):
    table = Inspector.open(real("branch").folder / "trace.etdp").table().set_index("op")
    assert (table.loc["exp", "calls"], table.loc["sqrt", "calls"], table["method"].nunique()) == (3, 1, 1)
    assert table.loc["sqrt", "self_time"] == pytest.approx(table.loc["sqrt", "p50"] / 4)


def test_runs_are_matched_to_methods_and_warmup_is_per_method(real):
    inspector = Inspector.open(real("two_methods").folder)
    assert inspector.table("run")["method"].tolist() == captures.ORDER
    assert inspector.table("run", warmup=1)["run"].tolist() == [2, 3, 4]
    assert inspector.table("method", method="second")["runs"].tolist() == [3]
    assert (inspector.table("method")["load_time"] > 0).all()
    with pytest.raises(UsageError, match="first, second"):
        inspector.table(method="third")
    with pytest.raises(UsageError, match="cannot be second"):
        Inspector.open(real("two_methods").folder, run_methods="second*")


def test_methods_that_look_alike_are_not_guessed(real, tmp_path):
    twins = real("twins")
    assert Inspector.open(twins.folder).methods == ["first|second"]
    assert any("--run-methods" in note for note in Inspector.open(twins.folder).notes)
    named = Inspector.open(twins.folder, run_methods="first,second*2,first,second*")
    assert named.table("run")["method"].tolist() == captures.ORDER
    (tmp_path / "model.pte").write_bytes((twins.folder / "model.pte").read_bytes())
    oracle.run(tmp_path, twins.calls, debug_bytes=1 << 16)
    assert Inspector.open(tmp_path).table("run")["method"].tolist() == captures.ORDER, "captured shapes tell them apart"


@pytest.mark.parametrize("option, file", [("etrecord", "model.etrecord"), ("pte", "model.pte")])
@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize(
    "traced, other",
    [
        ("conv", "encoder"),
        ("conv", "conv_xnnpack"),
        ("conv_xnnpack", "conv_int8"),
        ("conv_xnnpack", "loop"),
        ("chain", "dynamic"),
        ("dynamic", "chain"),
        ("chain", "wider_chain"),
        ("encoder_int8", "encoder_xnnpack"),
    ],
)
def test_another_models_file_is_refused(real, traced, other, alone, option, file):
    with pytest.raises(MismatchError, match=other):
        Inspector.open(
            real(traced).folder / "trace.etdp" if alone else real(traced).folder, **{option: real(other).folder / file}
        )


def test_notes_say_what_is_missing_and_what_spoils_timings(real):
    notes = " ".join(Inspector.open(real("conv").folder / "trace.etdp").notes)
    assert all(word in notes for word in ("--etrecord", "--pte", "Tensor capture"))
    assert Inspector.open(real("bfloat16").folder).notes == []
    assert "not captured" in Inspector.open(real("bfloat16").folder).tensors().attrs["notes"][0]


@pytest.mark.parametrize("name", ["dynamic", "stateful", "channels_last", "conv_xnnpack", "two_methods"])
def test_each_run_keeps_its_own_tensors(real, name):
    inspector = Inspector.open(real(name).folder)
    for run, outputs in enumerate(real(name).outputs):
        results = inspector.tensors(run=run).query("role == 'result'")["value"]
        assert torch.equal(torch.tensor(results.iloc[-1].numpy()), outputs[-1])


def test_a_delegates_inputs_and_outputs_are_told_apart(real):
    first = Inspector.open(real("conv_xnnpack").folder).tensors().query("instruction == 0")
    assert first["role"].tolist() == ["input", "output"]
    assert np.array_equal(first["value"].iloc[0].numpy(), real("conv_xnnpack").calls[0][1][0])


def test_reading_imports_neither_torch_nor_executorch(real):
    script = "import sys, etscope; i = etscope.Inspector.open(sys.argv[1]); i.table(); i.tensors(); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script, real("conv_int8").folder], capture_output=True, text=True, check=True
    )
    assert {"torch", "executorch", "scipy", "matplotlib", "flatbuffers"}.isdisjoint(loaded.stdout.split())
