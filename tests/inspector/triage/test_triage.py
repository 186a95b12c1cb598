"""Findings and memory."""

import pytest
import torch
from executorch.exir._serialize._program import deserialize_pte_binary
from torch import nn

import etscope
from etscope import Inspector
from etscope.export import lower
from etscope.inspector.inspector import profile_of
from etscope.inspector.time.roofline import work_of
from tests import models, oracle
from tests.constructed import retimed

pytestmark = pytest.mark.torch


def findings(real, tmp_path, name, slower):
    table = Inspector.open(retimed(real(name), tmp_path / "capture", seed=0, slower=slower)).triage()
    assert table["share"].is_monotonic_decreasing and table["advice"].str.len().gt(30).all()
    return {row["finding"]: row for _, row in table[::-1].iterrows()}


def test_a_large_op_kept_out_of_the_delegate_is_the_first_finding(cli, tmp_path):
    model = nn.Sequential(nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 3)).eval()
    oracle.capture(tmp_path, model, (torch.randn(1, 16, 40, 40),), xnnpack=oracle.leaving_out("1"), runs=5)
    result = cli("triage", tmp_path, "--format", "json").json
    assert (result["rows"][0]["finding"], result["rows"][0]["module"]) == ("fallback", "1")
    counts = next(row for row in result["delegation"] if row["op"] == "convolution")
    assert (counts["delegated"], counts["undelegated"]) == (2, 1) and counts["undelegated_time"] > counts[
        "delegated_time"
    ]
    assert cli("triage", tmp_path).out.startswith("1. fallback")


def test_the_partitioners_reason_is_given():
    model, inputs = models.chain(8, 4096, 8, batch=256)
    table = etscope.profile(
        model, inputs, backends=["fused"], backend_options={"fused": {"skip": "tanh"}}, runs=5
    ).triage()
    assert "fused: the `skip` option names it" in table[table["finding"] == "fallback"]["evidence"].iloc[0]


def by_work(name, instruction, _):
    """Times for `conv_xnnpack` that follow each layer's work."""
    return {"DWConv": 0.05, "IGEMM": 1, "GEMM": 0.02 if instruction else 0.2}.get(name.split()[-2:][0], 0.3)


@pytest.mark.parametrize(
    "name, slower, finding, module",
    [
        ("conv", lambda *_: 1, "nothing is delegated", ...),
        ("chain", lambda name, *_: 5 if "permute" in name else 1, "constant work", ...),
        ("conv_xnnpack", lambda name, *_: 30 if "Transpose" in name else 1, "layout and copies", None),
        ("conv_int8", lambda name, *_: 30 if "Convert" in name else 1, "quantize and dequantize", None),
        (
            "conv_xnnpack",
            lambda name, *rest: 30 if "IGEMM #3" in name else by_work(name, *rest),
            "slow for its size",
            "stages.1.spread",
        ),
        ("encoder_xnnpack", lambda name, *_: 900 if name == "DELEGATE_CALL" else 1, "split graph", ...),
        ("chain", lambda name, *_: 900 if name == "OPERATOR_CALL" else 1, "framework overhead", None),
        ("conv_xnnpack", lambda name, _, run: 90 if run == 0 and "DWConv" in name else 1, "slow first run", "smooth"),
        ("conv_xnnpack", lambda name, _, run: 30 if run in (9, 20) and "DWConv" in name else 1, "outliers", "smooth"),
        ("conv_xnnpack", lambda name, _, run: 1 + run / 5 if "DWConv" in name else 1, "drift", "smooth"),
    ],
)
def test_each_finding(real, tmp_path, name, slower, finding, module):
    found = findings(real, tmp_path, name, slower)
    assert finding in found and module in (..., found[finding]["module"])


def test_a_healthy_model_has_no_findings(real, tmp_path):
    assert findings(real, tmp_path, "conv_xnnpack", by_work) == {}


def test_float_kernels_in_a_quantized_model(tmp_path):
    model, inputs = models.chain(64, 64, 64)
    model.steps[0] = oracle.quantize(model.steps[0], inputs)
    oracle.capture(tmp_path / "real", model, inputs, xnnpack=True)
    table = Inspector.open(
        retimed(type("Capture", (), {"folder": tmp_path / "real"}), tmp_path / "even", seed=0)
    ).triage()
    assert table[table["finding"] == "float kernels"]["module"].tolist() == ["steps.1"]


@pytest.mark.parametrize("name", ["conv", "conv_xnnpack", "conv_int8"])
def test_flops_equal_torchs_count(real, name):
    from torch.utils.flop_counter import FlopCounterMode

    with FlopCounterMode(display=False) as counter:
        real("conv").model(*real("conv").calls[0][1])
    assert (
        sum(work[0] for site in profile_of(Inspector.open(real(name).folder)).timings.sites if (work := work_of(site)))
        == counter.get_total_flops()
    )


@pytest.mark.parametrize("name", ["conv", "encoder", "encoder_xnnpack", "stateful", "loop"])
def test_lifetimes_agree_with_executorchs_plan(real, name):
    """If we took any tensor to live longer than the planner did, two would share memory."""
    plan = deserialize_pte_binary((real(name).folder / "model.pte").read_bytes()).program.execution_plan[0]
    table = Inspector.open(real(name).folder).memory()
    places = [value.val.allocation_info for value in plan.values if getattr(value.val, "allocation_info", None)]
    assert set(table["offset"]) == {place.memory_offset for place in places}
    assert (table["role"] == "state").sum() == (name == "stateful")
    (arena,) = table.attrs["arenas"]
    assert (
        arena["bytes"]
        == plan.non_const_buffer_sizes[1]
        >= arena["peak_bytes"]
        == table[table["at_peak"]]["bytes"].sum()
    )
    for moment in range(len(plan.chains[0].instructions)):
        alive = table[
            (table["first_instruction"] <= moment) & (moment <= table["last_instruction"]) & (table["bytes"] > 0)
        ].sort_values("offset")
        assert ((alive["offset"] + alive["bytes"]).values[:-1] <= alive["offset"].values[1:]).all()


def test_the_peak_names_its_layers(cli, tmp_path):
    lower(*models.chain(4, 4, 1000, 4, batch=10)).save(tmp_path)
    peak = [row for row in cli("memory", tmp_path, "--format", "json").json["rows"] if row["at_peak"]]
    assert {(row["module"], row["bytes"]) for row in peak} == {("steps.1", 40000), ("", 40000)}
    assert "arena 1" in cli("memory", tmp_path / "model.pte").out


@pytest.mark.parametrize("name", ["encoder", "encoder_xnnpack"])
def test_weights_by_module_are_the_models_own(real, name):
    weights = Inspector.open(real(name).folder).memory("weights").groupby("module")["bytes"].sum()
    for path in ("tokens", "blocks.1.mlp.2", "score"):
        assert weights[path] == sum(each.nbytes for each in real(name).model.get_submodule(path).parameters())
    assert ("out of sight" in " ".join(Inspector.open(real(name).folder).memory().attrs["notes"])) == name.endswith(
        "xnnpack"
    )


def test_allocation_events_are_listed(tmp_path):
    tracer, (model, inputs) = etscope.runtime.Tracer(allocations=True), models.chain(4, 4)
    etscope.runtime.load(lower(model, inputs).save(tmp_path) / "model.pte").load_method(tracer=tracer).execute(inputs)
    tracer.save(tmp_path / "trace.etdp")
    inspector = Inspector.open(tmp_path)
    assert inspector.memory("allocation")[["allocator", "bytes"]].values.tolist() == [
        ["arena 1", inspector.memory("arena")["bytes"].item()]
    ]
