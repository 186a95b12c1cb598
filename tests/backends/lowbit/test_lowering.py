"""Which layers `lowbit` takes."""

import pytest
import torch
from torch import nn

from tests.backends.lowering import loaded
from tests.models import Function

pytestmark = pytest.mark.torch


def test_a_layer_stays_out_if_an_earlier_backend_has_its_transposed_weight():
    model, x = nn.Linear(32, 16), torch.randn(4, 32)
    method = loaded(model, (x,), ["fused", "lowbit"], {"fused": {"skip": "addmm"}})
    torch.testing.assert_close(method.execute([x]), [model(x)])


def test_a_layer_stays_out_if_its_transposed_weight_is_an_output():
    def product_and_weight(layer, x):
        transposed = layer.weight.t()
        return x @ transposed, transposed

    model, x = Function(product_and_weight, nn.Linear(32, 16)), torch.randn(4, 32)
    torch.testing.assert_close(loaded(model, (x,), ["lowbit"]).execute([x]), list(model(x)))
