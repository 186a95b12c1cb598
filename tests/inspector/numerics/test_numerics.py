"""Numerics on captures from the real runtime, with faults whose place is known."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector, UsageError
from etscope.export import lower
from etscope.inspector.numerics.metrics import compare
from tests import captures, faults, models, oracle

pytestmark = pytest.mark.torch


def saved_calls(capture, path, side="in"):
    values = [inputs for _, inputs in capture.calls] if side == "in" else capture.outputs
    arrays = {
        f"{run}/{capture.calls[run][0]}/{side}{i}": x.numpy()
        for run, each in enumerate(values)
        for i, x in enumerate(each)
    }
    np.savez(path, **arrays)
    return path


def copied(capture, tmp_path):
    return shutil.copytree(capture.folder, tmp_path / "copy")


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


@pytest.mark.parametrize("name, run", [("dynamic", 2), ("stateful", 3)])
def test_a_run_with_other_inputs_is_not_blamed_on_layer_one(cli, real, tmp_path, name, run):
    result = cli("numerics", real(name).folder, "--run", run, "--format", "json", status=1).json
    assert (result["verdict"], result["first_divergence"]) == (
        "incomplete",
        None,
    ) and "did not have the reference's inputs" in result["notes"][0]
    inputs = saved_calls(real(name), tmp_path / "inputs.npz")
    assert (
        cli("numerics", real(name).folder, "--run", run, "--inputs", inputs, "--format", "json").json["coverage"] == 1
    )


@pytest.mark.parametrize("with_program", [True, False])
@pytest.mark.parametrize("name", ["conv", "conv_xnnpack", "encoder_xnnpack"])
def test_other_inputs_of_the_same_shape_are_noticed(real, tmp_path, name, with_program):
    folder = copied(real(name), tmp_path)
    np.save(tmp_path / "other.npy", real(name).calls[0][1][0].flip(-1).numpy())
    if not with_program:
        (folder / "model.pte").unlink()
    table = Inspector.open(folder).numerics(inputs=tmp_path / "other.npy")
    assert table.attrs["verdict"] == "incomplete" and "inputs_differ" in table["status"].tolist()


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


def test_metrics_by_their_definitions():
    a, b = np.array([1.0, 2, 5, -1]), np.array([1.0, 3, 3, -1])
    found = compare(torch.tensor(a), torch.tensor(b))
    assert (found.max_abs_error, found.mean_abs_error, found.mse, found.l1) == (2, 0.75, 1.25, 3)
    assert (found.snr_db, found.cosine) == pytest.approx(
        (10 * np.log10(20 / 5), a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    )


def quantization_table(folder, model, inputs, **options):
    oracle.export(folder / "float", {"forward": (model, inputs)})
    oracle.export(folder, {"forward": (oracle.quantize(model, inputs, **options), inputs)}, xnnpack=True)
    return Inspector.open(folder).quantization_error(float_etrecord=folder / "float/model.etrecord")


@pytest.mark.parametrize("dynamic, guilty", [(False, "2"), (True, "3")])
def test_an_activation_outlier_puts_its_layer_first(tmp_path, dynamic, guilty):
    """Static quantization rounds a layer's output, and dynamic quantization the next one's input."""
    model, inputs = nn.Sequential(*(nn.Linear(16, 16) for _ in range(5))), (torch.randn(32, 16),)
    model[2].bias.data[0], model[3].weight.data[:, 0] = 60, 0
    worst = quantization_table(tmp_path, model, inputs, dynamic=dynamic).iloc[0]
    assert (
        worst["module"] == guilty
        and worst["regained_db"] > 10
        and worst["activation_snr_db"] < worst["weight_snr_db"] - 15
    )


def test_a_weight_outlier_puts_its_layer_first(tmp_path):
    model, inputs = (
        nn.Sequential(
            *(layer for _ in range(4) for layer in (nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU()))
        ).eval(),
        (torch.randn(4, 8, 6, 6),),
    )
    model[3].bias.data[0], model[6].weight.data[:, 0] = -100, 40  # Huge weights, on a channel that is always zero.
    model[7].running_var.uniform_(0.2, 3)
    table = quantization_table(tmp_path, model, inputs)
    worst = table.iloc[0]
    assert worst["module"] == "6" and worst["weight_snr_db"] < worst["activation_snr_db"] - 10
    assert sorted(table["module"]) == ["0", "3", "6", "9"] and table["weight_snr_db"].notna().all()


def test_clipping_and_unknown_float_weights_are_reported(cli, real, tmp_path):
    np.save(tmp_path / "loud.npy", real("conv_int8").calls[0][1][0].numpy() * 5)
    calm, loud = (
        cli("numerics", real("conv_int8").folder, "--quantization", "--format", "json", *extra).json
        for extra in ([], ["--inputs", tmp_path / "loud.npy"])
    )
    assert max(row["clipped"] or 0 for row in calm["rows"]) < 0.05 < max(row["clipped"] or 0 for row in loud["rows"])
    judged = sum(row["weight_snr_db"] is not None for row in calm["rows"])
    assert (judged < 7) == any("only activations are judged" in note for note in calm["notes"])
    assert "no quantize" in cli("numerics", real("conv").folder, "--quantization", status=2).err
