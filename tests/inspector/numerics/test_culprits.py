"""Faults of lowering and of exports, where the layer that first shows an error is not the one to blame."""

import pytest
import torch
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from torch import nn
from torchao.quantization import IntxWeightOnlyConfig, quantize_

import etscope
from tests import oracle
from tests.inspector.numerics.cases import (
    Apply,
    Sandwich,
    among_linears,
    app_capture,
    app_run,
    facts,
    said,
    save_calls,
)

pytestmark = pytest.mark.torch


def test_a_delegate_that_hands_over_another_layout(tmp_path):
    model = Sandwich(nn.Conv2d(3, 6, 1), nn.PReLU(6), nn.Conv2d(6, 2, 1))
    inputs = (torch.randn(1, 3, 6, 6),)  # As wide as it is deep, so that the runtime sees no wrong shape.
    app_capture(tmp_path, oracle.quantize(model, inputs), inputs, xnnpack=oracle.without("PreluConfig"))
    found = facts(tmp_path)
    assert (found["verdict"], found["cause"], found["first_divergence"]["instruction"]) == ("diverged", "export", 0)
    assert "channels last" in said(found)


@oracle.only_1_5
def test_weights_that_lowering_spoiled():
    model, inputs = among_linears(nn.Linear(24, 24))
    quantize_(model, IntxWeightOnlyConfig(), lambda _, name: name == "suspect")
    found = etscope.profile(model, inputs, tensors="all", runs=1, warmup=0).numerics().attrs
    assert (found["verdict"], found["first_divergence"]["module"]) == ("diverged", "suspect")
    assert "checkpoint" not in said(found)


@oracle.only_1_5
def test_a_batch_norm_that_was_folded_along_the_wrong_dimension(tmp_path):
    norm = nn.BatchNorm1d(6)
    norm.running_mean.normal_()
    model = Sandwich(nn.Linear(12, 6), norm, nn.Linear(6, 3))
    app_capture(tmp_path, model, (torch.randn(2, 6, 12),), xnnpack=True)
    found = facts(tmp_path)
    assert found["verdict"] == "diverged" and "suspect" in f"{said(found)} {found['first_divergence']}"


def test_dropout_that_was_left_on(tmp_path):
    app_capture(tmp_path, *among_linears(Apply(lambda x: nn.functional.dropout(x, 0.3))))
    found = facts(tmp_path)
    assert found["verdict"] == "incomplete" and "suspect" in said(found)


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("so_far", torch.zeros(6, 24))

    def forward(self, x):
        average = (self.so_far * 3 + x) / 4
        self.so_far.copy_(average)
        return average


@oracle.only_1_5
def test_state_that_folding_froze(tmp_path):
    model, inputs = among_linears(Average())
    frozen = constant_prop_pass(torch.export.export(model, inputs)).module()
    oracle.export(tmp_path, {"forward": (frozen, inputs)})
    first, second = app_run(tmp_path, [("forward", inputs)] * 2)
    assert torch.equal(first[0], second[0])
    found = facts(tmp_path)
    assert found["verdict"] != "match" and "so_far" in said(found)


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("activation, bias", [(nn.GELU(), -4.5), (nn.LogSoftmax(-1), 15)], ids=["gelu", "log_softmax"])
def test_a_channel_that_is_all_rounding_is_not_blamed_and_hides_no_fault(tmp_path, activation, bias, xnnpack):
    torch.manual_seed(0)
    model, _ = among_linears(activation)
    model.before.weight[3] *= 0.05
    model.before.bias[3] = bias
    inputs = (torch.randn(32, 12),)
    app_capture(tmp_path, model, inputs, xnnpack=xnnpack)
    assert facts(tmp_path)["verdict"] == "match"

    model.suspect = Apply(lambda x: activation(x) * 1.01)
    save_calls(tmp_path / "calls.npz", [("forward", inputs)], [[model(*inputs)]])
    assert facts(tmp_path)["verdict"] == "diverged"


def test_bisect_blames_no_kernel_for_a_confident_log_softmax(tmp_path):
    torch.manual_seed(0)
    model = Sandwich(nn.Linear(16, 16), nn.LogSoftmax(-1), nn.Identity())
    model.before.weight[3] *= 0.05
    model.before.bias[3] = 14
    app_capture(tmp_path, model, (torch.randn(32, 16),))
    assert etscope.bisect(tmp_path).attrs["verdict"] == "match"
