"""Values that are not contiguous: the reference runtime and the record's graph give what eager PyTorch does."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from etscope import runtime
from etscope.etrecord.record import Record
from etscope.runtime.graph_runner import compile_graph
from etscope.tensors.torch_bridge import to_torch
from tests import models, oracle

pytestmark = pytest.mark.torch

FUNCTIONS = {
    "group norm": lambda x: functional.group_norm(x, 2),
    "group norm of a transpose": lambda x: functional.group_norm(x[0].transpose(1, 2), 2),
    "layer norm": lambda x: functional.layer_norm(x, [6]),
    "instance norm": functional.instance_norm,
    "batch norm": lambda x: functional.batch_norm(x, torch.zeros(4), torch.ones(4)),
    "softmax": lambda x: x.softmax(1),
    "log softmax": lambda x: x.log_softmax(2),
    "gelu": lambda x: functional.gelu(x.transpose(2, 3)),
    "reflection": lambda x: functional.pad(x, (1, 2, 2, 1), "reflect"),
    "replication": lambda x: functional.pad(x, (1, 2, 2, 1), "replicate"),
    "triangle": torch.tril,
    "distances": lambda x: torch.pdist(x[0, 0].t()),
    "pools": lambda x: functional.max_pool2d(x, 2) + functional.avg_pool2d(x, 2),
    "global pool": lambda x: functional.adaptive_avg_pool2d(x, 1),
    "upsampling": lambda x: functional.interpolate(x, scale_factor=2, mode="bilinear"),
    "reshape": lambda x: x.reshape(2, -1) * 2,
    "view of a permutation": lambda x: x.permute(0, 2, 3, 1).reshape(-1, 4) * 2,
    "narrow": lambda x: x.narrow_copy(1, 1, 2),
    "bits": lambda x: x.view(torch.int32) + 1,
}


def image():
    return torch.randn(2, 4, 5, 6, generator=torch.Generator().manual_seed(0)).to(memory_format=torch.channels_last)


@pytest.fixture(scope="module", params=[False, True], ids=["portable", "xnnpack"])
def exported(request, tmp_path_factory):
    def after(convolution, x):
        y = convolution(x)
        return {name: function(y) for name, function in FUNCTIONS.items()}

    folder = tmp_path_factory.mktemp("layouts")
    model = models.Function(after, nn.Conv2d(4, 4, 1)).requires_grad_(False)
    oracle.export(folder, {"forward": (model, (image(),))}, xnnpack=request.param)
    return folder, model(image())


def wrong(outputs, expected):
    pairs = zip(expected.items(), outputs, strict=True)
    return [name for (name, right), output in pairs if not torch.allclose(output, right, atol=1e-4, rtol=1e-4)]


def test_the_program(exported):
    folder, expected = exported
    assert wrong(runtime.load(folder / "model.pte").load_method().execute([image()]), expected) == []


def test_the_records_graph(exported):
    folder, expected = exported
    record = Record(folder / "model.etrecord")
    graph, weights = record.method_graph("forward"), record.weights(record.graph_name("forward"))
    inputs = [to_torch(weights[port.target]) if port.target else image() for port in graph.inputs]
    assert wrong(compile_graph(graph)(*inputs), expected) == []


def test_as_strided_counts_in_the_planned_order(tmp_path):
    model = models.Function(lambda x: x.as_strided((3, 4), (8, 1)) + 1)
    oracle.export(tmp_path, {"forward": (model, (image(),))}, record=False)
    outputs = runtime.load(tmp_path / "model.pte").load_method().execute([image()])
    torch.testing.assert_close(outputs, [model(image())])


def test_a_view_that_the_export_misplans_is_misread_as_on_executorch(tmp_path):
    """It plans a contiguous view on top of a channels-last tensor. To put that right would hide it from `verify`."""
    model = models.Function(lambda x: x.flatten(2).sin())
    (real,) = oracle.capture(tmp_path, model, (image(),), runs=1, record=False)
    assert not torch.allclose(real[0], model(image()), atol=0.1)
    torch.testing.assert_close(runtime.load(tmp_path / "model.pte").load_method().execute([image()]), real)
