"""Traces constructed as the backend's source writes them."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

from etscope import Inspector
from etscope.etrecord.record import Record
from tests import models, oracle
from tests.backends.devices import opened
from tests.constructed import delegated, one_delegate_call, serialized

pytestmark = pytest.mark.torch


def test_core_ml_ops_go_by_debug_symbol(tmp_path):
    events = [
        delegated("linear_1:linear", 5 * 10**12, 5 * 10**12 + 700_000, b'{"preferredComputeUnit":"ANE"}'),
        delegated("x_cast:cast", 10**12, 10**12 + 300_000),
    ]
    _, rows = opened(
        tmp_path, "CoreMLBackend", {"linear_1:linear": [3]}, one_delegate_call(events), one_delegate_call(events[::-1])
    )
    assert rows.loc["linear_1:linear", ["module", "compute_unit", "share", "calls"]].tolist() == [
        "steps.1",
        "ANE",
        0.7,
        2,
    ]
    assert rows.loc["x_cast:cast", ["op", "attribution"]].tolist() == ["cast", "none"]


def test_a_product_keeps_its_time_when_ops_are_folded_into_it(tmp_path):
    """The lowering is Core ML's own, and each op that it made gets an event."""
    from executorch.backends.apple.coreml.partition import CoreMLPartitioner

    scale, shift = torch.rand(1, 8, 1, 1) + 1, torch.rand(10)
    layers = {
        "conv": nn.Conv2d(3, 8, 3),
        "norm": nn.BatchNorm2d(8),
        "relu": nn.ReLU(),
        "lone_norm": nn.BatchNorm2d(8),
        "scaled": nn.Conv2d(8, 8, 3),
        "scale": models.Function(lambda x: x * scale),
        "up": nn.ConvTranspose2d(8, 4, 2),
        "up_norm": nn.BatchNorm2d(4),
        "flatten": nn.Flatten(),
        "head": nn.Linear(100, 10),
        "shift": models.Function(lambda x: x - shift),
    }
    model = nn.Sequential(OrderedDict(layers)).eval()
    oracle.export(tmp_path, {"forward": (model, (torch.randn(1, 3, 8, 8),))}, xnnpack=CoreMLPartitioner())
    symbols = Record(tmp_path / "model.etrecord").methods["forward"].delegates[0].handles_by_id
    names = [symbol for symbol in symbols if not symbol.endswith(":const")]
    events = [delegated(name, 10**12, 10**12 + 1000) for name in names]
    (tmp_path / "trace.etdp").write_bytes(serialized(one_delegate_call(events)))

    kernels = Inspector.open(tmp_path).table().query("kind == 'kernel'").set_index("name")
    rows = kernels.loc[names, ["op", "module", "attribution"]].to_numpy().tolist()
    assert rows == [
        ["cast", "conv", "inferred"],
        ["conv2d", "conv", "inferred"],
        ["relu", "relu", "exact"],
        ["_native_batch_norm_legit_no_training", "lone_norm", "exact"],
        ["conv2d", "scaled", "inferred"],
        ["conv_transpose2d", "up", "inferred"],
        ["view_copy", "flatten", "exact"],
        ["linear", "head", "inferred"],
        ["cast", "head", "inferred"],
    ]
