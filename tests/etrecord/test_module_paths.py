"""A layer's name is the one that eager PyTorch's hooks see, however the model's code reaches it."""

import pytest
import torch
from torch import nn

import etscope
from etscope import Inspector
from etscope.etrecord.module_paths import ModulePaths
from etscope.experiments.tune.simulation import Simulation
from tests import oracle

pytestmark = pytest.mark.torch


class Unit(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.fc, self.act = nn.Linear(8, 8), act
        self.forward = self.fused

    def fused(self, x):
        return self.act(self.fc(x))


class Plain(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.fc, self.unit = nn.Linear(8, 8), Unit(act)
        self.gate = nn.Softplus()  # Never called, and named as the one that is passed in.

    def forward(self, x, gate):
        return gate(self.unit(self.fc(x)))


class Stage(nn.Module):
    def __init__(self, act):
        super().__init__()
        self.parts, self.fc = nn.ModuleList([Plain(act), Plain(act)]), Unit(act)
        self.forward = self.unrolled

    def unrolled(self, x, gate):
        return gate(self.fc(self.parts[1](self.parts[0](x, gate), gate)))


class Net(nn.Module):
    """One activation is shared, which makes torch record how each module was reached."""

    def __init__(self):
        super().__init__()
        act = nn.Tanh()
        self.fc, self.gate, self.stage = nn.Linear(8, 8), nn.Sigmoid(), Stage(act)
        self.units = nn.ModuleList([Unit(act) for _ in range(4)])
        self.chain = nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8)), Unit(act))

    def forward(self, x):
        x = self.stage(self.fc(x), self.gate)
        for unit in [*self.units[:1], *self.units[1:3], *self.units[-1:]]:
            x = unit(x)
        return self.chain[1:](self.chain[0](x))


def linear_layers_in_running_order(model, inputs):
    called = []
    hooks = [
        module.register_forward_hook(lambda *_, name=name: called.append(name))
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear)
    ]
    model(*inputs)
    for hook in hooks:
        hook.remove()
    return called


@pytest.mark.parametrize("way", ["executorch", "strict", "quantized", "etscope"])
def test_layers_have_their_names_in_named_modules(way, tmp_path):
    model, inputs = Net().eval(), (torch.randn(1, 8),)
    expected = linear_layers_in_running_order(model, inputs)
    if way == "etscope":
        inspector = etscope.profile(model, inputs, runtime="reference", runs=1)
    else:
        if way == "strict":
            model = torch.export.export(model, inputs, strict=True).module()
        if way == "quantized":
            model = oracle.quantize(model, inputs)
        oracle.capture(tmp_path, model, inputs, runs=1, xnnpack=True)
        inspector = Inspector.open(tmp_path)
    graph, events = inspector.graph(), inspector.table()
    products = "op in ('linear', 'addmm')"
    assert graph.query(products)["module"].tolist() == expected
    assert sorted(events.query(products)["module"]) == sorted(expected)
    units = [name for name, module in Net().named_modules() if isinstance(module, Unit)]
    activations, gates = [f"{unit}.act" for unit in units], ["gate"] * 3
    if way == "quantized":  # Its record lists no module without weights, so these count as their callers.
        activations, gates = units, ["stage.parts.0", "stage.parts.1", "stage"]
    assert sorted(graph.query("op == 'tanh'")["module"]) == sorted(activations)
    assert graph.query("op == 'sigmoid'")["module"].tolist() == gates


def test_tune_names_the_same_layers():
    model, inputs = Net().eval(), (torch.randn(1, 8),)
    exported = torch.export.export(model, inputs).run_decompositions({})
    assert list(Simulation(exported, inputs).layers) == linear_layers_in_running_order(model, inputs)


@pytest.mark.parametrize(
    "recorded, name",
    [
        ("L['self'].blocks[0].mlp", "blocks.0.mlp"),
        ("L['self']._modules['head']", "head"),
        ("blocks.0.forward.__self__.mlp", "blocks.0.mlp"),
        ("blocks.slice(1, None, None).0", "blocks.1"),
        ("blocks.slice(1, None, None).2", "blocks.2"),
        ("blocks.slice(1, None, None).1", "blocks.slice(1, None, None).1"),  # A Sequential's 1, or a ModuleList's 2.
    ],
)
def test_a_path_is_rewritten_only_where_it_has_one_meaning(recorded, name):
    stack = {"key": (recorded, "Block")}
    paths = ModulePaths([stack], modules=["blocks.0.mlp", "blocks.1", "blocks.2", "head"], weights=[])
    assert paths.true_stack(stack) == {"key": (name, "Block")}
