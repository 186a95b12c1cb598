"""Numerics on captures from the real runtime, with faults whose place is known."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector, UsageError
from etscope.export import lower
from tests import captures, faults, models, oracle
from tests.inspector.numerics.cases import copied, saved_calls

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("name", [name for name in captures.RECIPES if name not in ("branch", "twins")])
def test_sound_captures_match(cli, real, name):
    result = cli("numerics", real(name).folder, "--format", "json").json
    assert (result["verdict"], result["first_divergence"], result["coverage"]) == ("match", None, 1)
    assert {row["status"] for row in result["rows"]} == {"match"}
    assert any("--quantization" in note for note in result["notes"]) == name.endswith("int8")


@pytest.mark.parametrize("name, xnnpack", faults.SETUPS)
def test_a_planted_fault_is_named(tmp_path, name, xnnpack):
    planted, named = zip(*faults.trials(tmp_path, name, xnnpack, count=2, seed=1), strict=True)
    assert named == planted


@pytest.fixture(scope="module")
def first_layer_fault(tmp_path_factory):
    torch.manual_seed(0)
    model, inputs = models.conv_net()
    return faults.capture_beside_record(
        tmp_path_factory.mktemp("fault"), faults.with_fault(model, "entry"), model, inputs, xnnpack=True
    )


def test_cause_is_told_from_effect(cli, first_layer_fault):
    table = Inspector.open(first_layer_fault).numerics(metrics={"bias": lambda a, b: (a - b).mean()})
    later = table.iloc[1:]
    assert table.iloc[0][["module", "origin", "status"]].tolist() == ["entry", "replay", "diverged"]
    assert (
        (later["snr_db"] < 60).all()
        and (later["local_snr_db"] > 100).all()
        and (table["bias"].abs() <= table["mean_abs_error"] + 1e-9).all()
    )
    assert cli("numerics", first_layer_fault, status=1).out.startswith("diverged: first in entry (convolution) at ")
    assert cli("numerics", first_layer_fault, "--min-snr", "float=5").out.startswith("match")


def test_a_delegate_that_cannot_be_replayed_is_compared_at_its_boundary(first_layer_fault):
    table = Inspector.open(
        first_layer_fault / "trace.etdp",
        etrecord=first_layer_fault / "model.etrecord",
        debug_buffer=first_layer_fault / "debug.bin",
    ).numerics()
    assert (table.attrs["first_divergence"]["op"], table.attrs["first_divergence"]["instruction"]) == ("delegate", 0)
    assert any("boundary" in note for note in table.attrs["notes"])


def test_a_kernel_that_departs_from_its_payload_blames_no_inner_layer(real, tmp_path):
    folder = copied(real("conv_xnnpack"), tmp_path)
    output = Inspector.open(folder).tensors().query("instruction == 0 and role == 'output'")["value"].item().numpy()
    data = (folder / "debug.bin").read_bytes()
    (folder / "debug.bin").write_bytes(data.replace(output.tobytes(), (output * 1.1).tobytes()))
    facts = Inspector.open(folder).numerics().attrs
    assert (facts["first_divergence"]["op"], facts["first_divergence"]["module"]) == ("XnnpackBackend", None)
    assert any("departs from its own payload" in note for note in facts["notes"])


def test_outputs_of_one_shape_are_not_confused(tmp_path):
    def forward(a, b, c, x):
        return [each.cumsum(0) for each in (a(x), b(x), c(x))]

    model, inputs = models.Function(forward, *(nn.Linear(6, 6) for _ in range(3))), (torch.randn(4, 6),)
    folder = faults.capture_beside_record(tmp_path, faults.with_fault(model, "layers.1"), model, inputs, xnnpack=True)
    table = Inspector.open(folder).numerics()
    assert table[table["status"] != "match"]["module"].tolist() == ["layers.1"]


def test_nan_is_reported_and_is_a_match_only_if_the_reference_has_it(real, tmp_path):
    facts = Inspector.open(real("nan").folder).numerics().attrs
    assert facts["first_non_finite"]["op"] == "sqrt" and "so does the reference" in facts["notes"][-1]
    model, inputs = models.chain(4, 4, 4)
    broken = faults.with_fault(model, "steps.1", float("nan"))
    facts = Inspector.open(faults.capture_beside_record(tmp_path, broken, model, inputs, xnnpack=True)).numerics().attrs
    assert facts["first_divergence"]["module"] == "steps.1" and "the reference does not" in facts["notes"][-1]


def test_saved_outputs_stand_in_for_tensors(real, tmp_path):
    capture = real("conv_xnnpack")
    folder = copied(capture, tmp_path)
    oracle.run(folder, capture.calls)
    (folder / "debug.bin").unlink()
    table = Inspector.open(folder).numerics(outputs=saved_calls(capture, tmp_path / "good.npz", "out"))
    assert table.attrs["verdict"] == "match" and table["origin"].tolist()[-2:] == ["replay", "device"]
    assert any("run on the reference runtime" in note for note in table.attrs["notes"])
    np.save(tmp_path / "bad.npy", capture.outputs[0][0].numpy() + 0.1)
    first = Inspector.open(folder).numerics(outputs=tmp_path / "bad.npy").attrs["first_divergence"]
    assert (first["op"], first["module"], first["origin"]) == ("output", None, "device")


def test_a_cut_debug_buffer_lowers_coverage(cli, real, tmp_path):
    folder = copied(real("conv"), tmp_path)
    (folder / "debug.bin").write_bytes((folder / "debug.bin").read_bytes()[:20000])
    result = cli("numerics", folder, "--format", "json", status=1).json
    assert (
        result["verdict"] == "incomplete"
        and 0 < result["coverage"] < 0.9
        and any("cut short" in note for note in result["notes"])
    )


@pytest.mark.parametrize("backends", [[], ["fused"], ["lowbit", "fused"]])
def test_our_own_captures_match(backends):
    table = etscope.profile(*models.encoder(width=32), backends=backends, tensors="all", runs=1).numerics()
    assert (table.attrs["verdict"], table.attrs["coverage"], set(table["status"])) == ("match", 1, {"match"})


def test_groupwise_int4_and_half_match(tmp_path):
    model, (x,) = models.conv_net()
    oracle.capture(tmp_path / "int4", *models.int4_chain(), xnnpack=True, debug_bytes=1 << 16)
    oracle.capture(tmp_path / "half", model.half(), (x.half(),), xnnpack=True)
    assert [Inspector.open(tmp_path / name).numerics().attrs["verdict"] for name in ("int4", "half")] == ["match"] * 2


def test_numerics_needs_no_executorch(real):
    script = (
        "import sys; sys.modules['executorch'] = sys.modules['torchao'] = None; "
        "from etscope.cli.main import main; main()"
    )
    assert subprocess.run(
        [sys.executable, "-c", script, "numerics", real("encoder_int8").folder], capture_output=True, text=True
    ).stdout.startswith("match")


def test_a_record_without_weights_says_so(tmp_path):
    with pytest.raises(UsageError, match="store_weights"):
        Inspector.open(lower(*models.chain(4, 4), store_weights=False).save(tmp_path)).numerics()


def test_json_keeps_every_tensor_and_says_that_top_is_idle(cli, first_layer_fault):
    result = cli("numerics", first_layer_fault, "--top", 1, "--format", "json", status=1).json
    assert len(result["rows"]) > 1
    assert result["notes"][-1].startswith("--top has no effect on json")
