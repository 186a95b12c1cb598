"""Each cause, planted or as ExecuTorch 1.5.1 really has it."""

import copy
import re

import numpy as np
import pytest
import torch
from executorch.exir.passes import MemoryPlanningPass
from torch import nn

import etscope
from etscope.capture import names
from etscope.capture.calls import read_calls
from tests import faults, models, oracle
from tests.inspector.numerics.cases import (
    Apply,
    among_convolutions,
    among_linears,
    app_capture,
    app_run,
    facts,
    said,
)

pytestmark = pytest.mark.torch


def verdict_of(found):
    return found["verdict"], found["cause"], (found["first_divergence"] or {}).get("module")


def beside_the_record_of(folder, recorded, running, inputs, *, tensors=True, **lowering):
    oracle.export(folder, {"forward": (recorded, inputs)}, **lowering)
    app_capture(folder, running, inputs, tensors=tensors, record=False, **lowering)
    return facts(folder)


@pytest.mark.parametrize("xnnpack, tensors", [(False, True), (True, True), (True, False)])
@pytest.mark.parametrize("parameter, other", [("weight", "bias"), ("bias", "weight")])
def test_another_parameter_is_named(tmp_path, xnnpack, tensors, parameter, other):
    model, inputs = among_convolutions(nn.Conv2d(6, 6, 3))
    changed = copy.deepcopy(model)
    getattr(changed.suspect, parameter).view(-1)[2] += 0.3
    found = beside_the_record_of(tmp_path, model, changed, inputs, tensors=tensors, xnnpack=xnnpack)
    assert verdict_of(found) == ("diverged", "weights", "suspect")
    assert f"suspect.{parameter}" in said(found) and f"suspect.{other}" not in said(found)


@pytest.mark.parametrize(
    "make",
    [
        lambda: among_convolutions(nn.Sequential(nn.Conv2d(6, 6, 3), nn.BatchNorm2d(6))),
        lambda: among_convolutions(nn.Sequential(nn.ConvTranspose2d(6, 6, 3), nn.BatchNorm2d(6))),
        lambda: among_linears(nn.Sequential(nn.Linear(24, 24), nn.BatchNorm1d(24))),
    ],
    ids=["convolution", "transposed", "linear"],
)
def test_a_batch_norm_is_folded_into_the_output_channels(tmp_path, make):
    model, inputs = make()
    model.suspect[1].running_var.uniform_(0.2, 3)
    changed = copy.deepcopy(model)
    changed.suspect[0].bias[2] += 0.3
    found = beside_the_record_of(tmp_path, model, changed, inputs, xnnpack=True)
    assert found["cause"] == "weights"
    assert "suspect.0.bias" in said(found) and "suspect.0.weight" not in said(found)


def test_each_batch_norm_of_a_delegate_is_folded_into_its_own_layer(tmp_path):
    model = nn.Sequential(*(layer for _ in range(3) for layer in (nn.Conv2d(6, 6, 1), nn.BatchNorm2d(6)))).eval()
    for norm in model[1::2]:
        norm.running_var.uniform_(0.2, 3)
    changed = copy.deepcopy(model)
    changed[2].bias.data[2] += 0.3
    found = beside_the_record_of(tmp_path, model, changed, (torch.randn(1, 6, 4, 4),), tensors=False, xnnpack=True)
    assert verdict_of(found) == ("diverged", "weights", "2")
    assert set(re.findall(r"\d\.(?:weight|bias)", said(found))) == {"2.bias"}


def test_a_quantized_layers_weights_are_named_as_in_the_model(tmp_path):
    model, inputs = among_linears(nn.Linear(24, 24))
    quantized = oracle.quantize(model, inputs)
    changed = copy.deepcopy(quantized)
    changed._frozen_param1.copy_(changed._frozen_param1.flip(1) // 2)
    found = beside_the_record_of(tmp_path, quantized, changed, inputs, xnnpack=True)
    assert verdict_of(found) == ("diverged", "weights", "suspect") and "suspect.weight" in said(found)


def test_a_program_that_computes_something_else_with_the_same_weights(tmp_path):
    model, inputs = among_linears(nn.LayerNorm(24))
    changed = copy.deepcopy(model)
    changed.suspect.eps = 0.1
    assert verdict_of(beside_the_record_of(tmp_path, model, changed, inputs)) == ("diverged", "export", "suspect")


class OtherWhenExported(nn.Module):
    def forward(self, x):
        return x * (2 if torch.compiler.is_exporting() else 3)


def test_a_graph_that_is_not_the_eager_model():
    found = etscope.profile(*among_linears(OtherWhenExported()), runs=1).numerics().attrs
    assert (found["cause"], found["first_divergence"]["origin"]) == ("export", "eager")


@pytest.mark.parametrize("tensors", ["off", "all"])
def test_a_kernel_that_is_wrong_on_right_inputs(tensors):
    model, inputs = among_convolutions(nn.GroupNorm(6, 6))
    model.before.bias += 5000  # The kernel takes the variance as a difference of two sums.
    found = etscope.profile(model, inputs, runtime="executorch", tensors=tensors, runs=1).numerics().attrs
    assert verdict_of(found) == ("diverged", "kernel", "suspect" if tensors == "all" else None)


@oracle.only_1_5
def test_half_precision_that_overflows(tmp_path):
    model, (x,) = among_convolutions(nn.InstanceNorm2d(6))
    app_capture(tmp_path, model.half(), ((x * 150).half(),), tensors=False)
    found = facts(tmp_path)
    assert found["cause"] == "overflow" and "in suspect" in said(found)
    app_run(tmp_path, [("forward", (x.half(),))], tensors=False)
    assert facts(tmp_path)["verdict"] == "match"


@pytest.mark.parametrize("xnnpack", [False, True])
def test_an_input_whose_bytes_lay_in_another_order(tmp_path, xnnpack):
    model, (x,) = among_convolutions(nn.Tanh())
    oracle.export(tmp_path, {"forward": (model, (x,))}, xnnpack=xnnpack)
    as_read = x.permute(0, 2, 3, 1).reshape(x.shape)
    for tensors in (True, False):
        (outputs,) = app_run(tmp_path, [("forward", (as_read,))], tensors=tensors)
        (tmp_path / "calls.npz").unlink()
        found = facts(tmp_path, inputs=x, outputs=outputs)
        assert verdict_of(found) == ("diverged", "input_layout", None) and "channels last" in said(found)


class Smoother(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("level", torch.full((6, 24), 2.0))
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        self.count.add_(1)
        self.level.add_(x)
        return self.level / self.count


@pytest.mark.parametrize("tensors", [True, False])
def test_an_initial_value_that_the_export_dropped(tmp_path, tensors):
    app_capture(tmp_path, *among_linears(Smoother()), tensors=tensors, xnnpack=True)
    found = facts(tmp_path)
    assert found["cause"] == "initial_state" and "suspect.level" in said(found) and "count" not in said(found)


def two_decisions(x):
    is_large = x.mean() > 0.5
    first = torch.cond(is_large, torch.exp, torch.tanh, [x])
    return first - torch.cond(is_large, lambda v: v + 4, lambda v: v - 4, [x])


def test_a_plan_that_overlaps_is_found_with_no_record():
    found = etscope.profile(Apply(two_decisions), (torch.ones(5),), runtime="executorch", runs=1).numerics().attrs
    assert (found["verdict"], found["cause"]) == ("diverged", "memory_plan")


def test_a_sound_program_with_no_record_matches_eager():
    found = etscope.profile(models.Either(), (torch.rand(5),), runtime="executorch", runs=1).numerics().attrs
    assert (found["verdict"], found["evidence"]) == ("match", "outputs")


def test_with_no_record_a_method_that_never_ran_is_a_gap(tmp_path):
    methods, inputs = {"left": models.Either(), "right": models.Either()}, (torch.rand(5),)
    both = etscope.profile(methods, dict.fromkeys(methods, inputs), runtime="executorch", runs=1, folder=tmp_path)
    assert both.numerics().attrs["verdict"] == "match"
    (tmp_path / "model.etrecord").unlink(missing_ok=True)
    (first, _) = read_calls(tmp_path / names.CALLS).values()
    np.savez(tmp_path.parent / "left.npz", **{"0/left/out0": first.outputs[0].numpy()})
    assert facts(tmp_path, outputs=tmp_path.parent / "left.npz")["verdict"] == "incomplete"
    assert facts(tmp_path, outputs=tmp_path.parent / "left.npz", method="left")["verdict"] == "match"


def test_with_no_record_a_fault_at_another_size_still_counts(tmp_path):
    def by_length(x):
        return x * 2 if torch.compiler.is_exporting() or x.shape[0] == 5 else x * 3

    shapes = (({0: torch.export.Dim("length", min=2, max=9)},),)
    etscope.profile(Apply(by_length), (torch.rand(5),), dynamic_shapes=shapes, runs=1, folder=tmp_path)
    assert facts(tmp_path)["verdict"] == "diverged"
    (tmp_path / "model.etrecord").unlink()
    assert facts(tmp_path)["verdict"] == "diverged"
    assert facts(tmp_path, run=0)["verdict"] == "match"


def test_with_no_record_integers_have_no_threshold(tmp_path):
    def choice(x):
        return torch.cond(x.mean() > 0.5, torch.exp, torch.tanh, [x]).argmax()

    etscope.profile(Apply(choice), (torch.rand(5),), runtime="executorch", runs=1, folder=tmp_path)
    (tmp_path / "model.etrecord").unlink()
    table = etscope.Inspector.open(tmp_path).numerics()
    assert "no ETRecord" in said(table.attrs)
    assert table["status"].tolist() == ["match"] and table["threshold_db"].isna().all()


@oracle.only_1_5
def test_a_slightly_different_function_is_pointed_out(tmp_path):
    app_capture(tmp_path, *among_linears(nn.GELU("tanh")), xnnpack=True)
    found = facts(tmp_path)
    assert verdict_of(found)[2] == "suspect" or "gelu in suspect" in said(found)
    app_capture(tmp_path, *among_linears(nn.GELU()), xnnpack=True)
    assert verdict_of(facts(tmp_path)) == ("match", None, None) and "far below" not in said(facts(tmp_path))


def test_the_cause_is_null_where_the_evidence_does_not_say(tmp_path):
    model, inputs = among_linears(nn.Linear(24, 24))
    beside_the_record_of(tmp_path, model, faults.with_fault(model, "suspect"), inputs)
    (tmp_path / "model.pte").unlink()
    assert verdict_of(facts(tmp_path)) == ("diverged", None, "suspect")


class Tally(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total.add_(x * self.step)
        return self.total * x


@pytest.mark.parametrize("is_shared", [True, False])
def test_methods_share_a_buffer_only_if_the_program_does(tmp_path, is_shared):
    x = (torch.rand(3) + 1,)
    plan = MemoryPlanningPass(share_mutable_buffers=is_shared)
    methods = {"fill": (Tally(1), x), "step": (Tally(7), x)}
    oracle.export(tmp_path, methods, memory_planning_pass=plan, emit_mutable_buffer_names=True)
    calls = [("fill", x), ("step", x), ("step", x)] if is_shared else [("step", x), ("step", x)]
    verdict = "match" if is_shared else "incomplete"  # Nothing is known of a method that never ran.
    app_run(tmp_path, calls)
    found = facts(tmp_path)
    assert found["verdict"] == verdict and ("cop" in said(found)) != is_shared
    (tmp_path / "model.pte").unlink()
    assert facts(tmp_path)["verdict"] == verdict
