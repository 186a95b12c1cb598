"""The harm of quantizing each layer."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector
from etscope.accuracy.measure import compare
from etscope.export import lower
from tests import faults, models, oracle
from tests.inspector.numerics.cases import Apply, among_linears, said

pytestmark = pytest.mark.torch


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


def test_a_float_record_of_other_weights_is_refused(tmp_path):
    model, inputs = models.chain(8, 8, 8, 4)
    oracle.export(tmp_path, {"forward": (oracle.quantize(model, inputs), inputs)}, xnnpack=True)
    other = lower(faults.with_fault(model, "steps.1", 0.05), inputs).save(tmp_path / "other")
    with pytest.raises(etscope.MismatchError, match="steps.1"):
        Inspector.open(tmp_path).quantization_error(float_etrecord=f"{other}/model.etrecord")
    right = lower(model, inputs).save(tmp_path / "right")
    table = Inspector.open(tmp_path).quantization_error(float_etrecord=f"{right}/model.etrecord")
    assert table["weight_snr_db"].notna().sum() == 3


def test_an_integer_output_is_not_called_unharmed(tmp_path):
    model, inputs = among_linears(nn.ReLU())
    model.after = nn.Sequential(model.after, Apply(lambda scores: scores.argmax(-1)))
    table = quantization_table(tmp_path, model, inputs)
    assert "no float output" in said(table.attrs) and "inf dB" not in said(table.attrs)
    assert table[["output_snr_db", "regained_db"]].isna().all().all()
    assert table["local_snr_db"].is_monotonic_increasing


def test_a_flag_that_does_nothing_here_is_noted(cli, real):
    notes = cli("numerics", real("conv_int8").folder, "--quantization", "--run", 1, "--format", "json").json["notes"]
    assert any(note.startswith("--run has no effect") for note in notes)


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.mix, self.head = nn.Embedding(40, 64), nn.Linear(64, 64), nn.Linear(64, 40)

    def forward(self, tokens):
        return self.head(self.mix(self.words(tokens)).tanh())


def with_torchao(model, only=("words", "mix", "head")):
    from torchao.quantization import Int8DynamicActivationIntxWeightConfig, IntxWeightOnlyConfig, PerGroup, quantize_

    model = copy.deepcopy(model)
    for name in only:
        config = Int8DynamicActivationIntxWeightConfig(weight_dtype=torch.int4, weight_granularity=PerGroup(32))
        if name == "words":
            config = IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(32))
        quantize_(model, config, filter_fn=lambda _, path, name=name: path == name)
    return model


@pytest.mark.parametrize("runtime", ["reference", "executorch"])
def test_a_torchao_models_harm_on_the_worst_input_is_eager_pytorchs(tmp_path, runtime):
    model, calls = Tiny().eval().requires_grad_(False), [(torch.randint(40, (2, 6)),) for _ in range(3)]
    float_record = f"{lower(model, calls[0]).save(tmp_path)}/model.etrecord"
    inspector = etscope.profile(with_torchao(model), calls[0], runtime=runtime, runs=1, warmup=0)
    table = inspector.quantization_error(inputs=calls, float_etrecord=float_record).set_index("module")

    def logits(variant):
        return torch.cat([variant(*inputs) for inputs in calls])

    def snr_db(*only):
        quantized = with_torchao(model, only)
        return min(compare(quantized(*inputs), model(*inputs)).snr_db for inputs in calls)

    assert table["output_snr_db"].to_dict() == pytest.approx({name: snr_db(name) for name in table.index}, abs=0.1)
    regained = snr_db("mix", "head") - snr_db("words", "mix", "head")
    assert len(table) == 3 and table.loc["words", "regained_db"] == pytest.approx(regained, abs=0.1)
    agrees = logits(with_torchao(model)).argmax(-1) == logits(model).argmax(-1)
    assert table.attrs["top1_agreement"] == pytest.approx(float(agrees.float().mean()), abs=0.03)
