"""How a graph is divided among backends."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import etscope
from etscope import ExportError
from etscope.accuracy.measure import snr_db
from etscope.backends.lowbit.kernels import KERNELS
from etscope.etrecord.graph import NOT_DELEGATED_KEY
from etscope.etrecord.record import Record
from etscope.export import Lowering, lower
from tests import models
from tests.backends.lowering import loaded

pytestmark = pytest.mark.torch


def random_function(generator):
    """Each step combines two earlier values; the last four are the outputs."""
    ops = [torch.add, torch.mul, torch.maximum, torch.sub]
    wiring = [(generator.choice(ops), generator.randrange(count), generator.randrange(count)) for count in range(2, 20)]

    def function(x):
        values = [x, torch.arange(5.0) / 5 + 0.1]
        for op, left, right in wiring:
            values.append(op(values[left], values[right]))
        return values[-4:]

    return function


def test_partitions_of_random_graphs_never_form_a_cycle():
    generator = random.Random(0)
    for _ in range(8):
        function = random_function(generator)
        x = torch.rand(5)
        method = loaded(models.Function(function), (x,), ["fused"], {"fused": {"skip": "maximum sub"}})
        torch.testing.assert_close(method.execute([x]), function(x))


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """An encoder whose linear layers run on `lowbit`, its norms undelegated, and the rest on `fused`."""
    torch.manual_seed(0)
    model, inputs = models.encoder(width=32)
    folder = tmp_path_factory.mktemp("split")
    options = {"fused": {"skip": "native_layer_norm"}, "lowbit": {"format": "int8"}}
    inspector = etscope.profile(
        model, inputs, backends=["lowbit", "fused"], backend_options=options, runs=2, tensors="all", folder=folder
    )
    return SimpleNamespace(model=model, inputs=inputs, folder=folder, inspector=inspector)


def test_a_split_program_is_attributed_exactly(split):
    table = split.inspector.table().query("kind in ('kernel', 'operator')")
    assert set(table["backend"]) == {"EtscopeFused", "EtscopeLowbit", "undelegated"}
    assert set(table["attribution"]) == {"exact"}
    lowbit = table[table["backend"] == "EtscopeLowbit"]
    linear_layers = [name for name, module in split.model.named_modules() if isinstance(module, nn.Linear)]
    assert sorted(lowbit["module"]) == sorted(linear_layers)
    assert set(lowbit["kernel"]) <= {kernel.name for kernel in KERNELS}
    assert lowbit["kernel_reason"].str.startswith("fastest for int8").all()


def test_every_kernel_of_a_split_program_logs_its_tensor(split):
    tensors = split.inspector.tensors()
    assert len(tensors.query("role == 'inner'")) >= len(split.inspector.table().query("kind == 'kernel'"))
    assert snr_db(torch.tensor(tensors["value"].iloc[-1].numpy()), split.model(*split.inputs)) > 30


def test_the_record_says_why_ops_stayed_out(split):
    nodes = Record(split.folder / "model.etrecord").method_graph("forward").nodes
    reasons = {node.metadata.get(NOT_DELEGATED_KEY) for node in nodes}
    assert reasons == {None, "lowbit: it is not a linear layer; fused: the `skip` option names it"}


def test_a_region_is_never_delegated_twice():
    class Greedy(Lowering):
        id = name = "greedy"

        def partition(self, model, nodes, options):
            return dict.fromkeys(model.graph.nodes)

        def preprocess(self, region, options):
            raise AssertionError

    model, inputs = models.chain(4, 4)
    for source, backends in [
        (model, ["fused", Greedy]),
        (model, ["fused", "fused"]),
        (lower(model, inputs, backends=["fused"]), ["lowbit"]),
    ]:
        with pytest.raises(ExportError, match="already delegated|delegated twice"):
            lower(source, inputs, backends=backends)
