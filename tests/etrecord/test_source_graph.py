"""Exports with transform passes, made and run by real ExecuTorch."""

import operator

import pytest
import torch
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportPass, PassResult
from torch import nn

import etscope
from etscope import Inspector, devtools
from tests import oracle
from tests.devtools.both import inspectors

pytestmark = pytest.mark.torch

RELU = ops.edge.aten.relu.default
LAYERS = {"conv": "convolution", "act": "relu", "squash": "atan", "scale": "mul", "head": "linear"}


class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.act = nn.ReLU()
        self.squash = Call(torch.atan)  # XNNPACK leaves it out.
        self.scale = Call(lambda x: x * 3.0)
        self.head = nn.Linear(64, 5)

    def forward(self, x):
        return self.head(self.scale(self.squash(self.act(self.conv(x)))).flatten(1))


class Edit(ExportPass):
    """Applies a function to the list of nodes."""

    def __init__(self, edit):
        super().__init__()
        self.edit = edit

    def call(self, module):
        self.edit([node for node in module.graph.nodes if node.op == "call_function"])
        module.graph.eliminate_dead_code()
        module.recompile()
        return PassResult(module, True)


def renumber(nodes):
    for handle, node in enumerate(reversed(nodes), 1):
        node.meta["debug_handle"] = handle
    for node in nodes:
        if node.target is operator.getitem:
            node.meta["debug_handle"] = node.args[0].meta["debug_handle"]


def keep(nodes):
    pass


def replace_relu(nodes):
    next(node for node in nodes if node.target == RELU).target = ops.edge.aten.sigmoid.default


def drop_relu(nodes):
    relu = next(node for node in nodes if node.target == RELU)
    relu.replace_all_uses_with(relu.args[0])


def captured(folder, *edits, model=None, xnnpack=False):
    torch.manual_seed(0)
    inputs = (torch.randn(1, 3, 6, 6),)
    passes = [Edit(edit) for edit in edits]
    oracle.capture(
        folder, (model or Model()).eval(), inputs, debug_bytes=1 << 16, xnnpack=xnnpack, transform_passes=passes
    )
    return Inspector.open(folder), inputs


def working_rows(table):
    rows = table[table["module"].isin(LAYERS)].replace({"op": {"addmm": "linear"}})
    return rows[rows["op"].isin(LAYERS.values())]


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("edit", [renumber, keep])
def test_every_view_has_the_right_layers(tmp_path, edit, xnnpack):
    inspector, inputs = captured(tmp_path, edit, xnnpack=xnnpack)
    # XNNPACK runs the ReLU inside the convolution.
    expected = {layer: op for layer, op in LAYERS.items() if not (xnnpack and layer == "act")}
    without_program = Inspector.open(tmp_path / "trace.etdp", etrecord=tmp_path / "model.etrecord")
    numerics = inspector.numerics(inputs=inputs)
    for table in (inspector.table(), without_program.table(), inspector.graph(), numerics):
        rows = working_rows(table)
        assert expected.items() <= set(zip(rows["module"], rows["op"], strict=True)) <= LAYERS.items()
    assert (numerics.attrs["verdict"], numerics.attrs["coverage"]) == ("match", 1)
    assert "squash" in set(inspector.memory()["module"])


@pytest.mark.parametrize("xnnpack", [False, True])
@pytest.mark.parametrize("last_pass", [renumber, keep])
def test_numerics_blames_a_pass_that_replaces_an_op(tmp_path, last_pass, xnnpack):
    inspector, inputs = captured(tmp_path, replace_relu, last_pass, xnnpack=xnnpack)
    assert inspector.table().set_index("op").loc["sigmoid", "module"] == "act"
    result = inspector.numerics(inputs=inputs).attrs
    assert (result["verdict"], result["cause"]) == ("diverged", "export")
    assert any("removed or replaced the relu in act" in note for note in result["notes"])
    assert result["first_divergence"]["module"] == "act"


@pytest.mark.parametrize("last_pass", [renumber, keep])
def test_the_layer_after_a_dropped_op_is_not_blamed(tmp_path, last_pass):
    inspector, inputs = captured(tmp_path, drop_relu, last_pass)
    result = inspector.numerics(inputs=inputs).attrs
    assert (result["verdict"], result["cause"], result["first_divergence"]["module"]) == ("diverged", "export", None)
    assert any("removed or replaced the relu in act" in note for note in result["notes"])


def test_a_sound_fusion_matches(tmp_path):
    def fold_relu_into_clamp(nodes):
        clamp = next(node for node in nodes if node.target == ops.edge.aten.hardtanh.default)
        clamp.args = (clamp.args[0], 0.0, clamp.args[2])
        drop_relu(nodes)

    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Hardtanh(), nn.ReLU(), nn.Tanh())
    inspector, inputs = captured(tmp_path, fold_relu_into_clamp, renumber, model=model)
    result = inspector.numerics(inputs=inputs)
    assert (result.attrs["verdict"], result["module"].tolist()) == ("match", ["0", "1", "3"])


def test_reference_graph_name_is_executorchs(tmp_path):
    captured(tmp_path, renumber)
    ours, theirs = inspectors(tmp_path, reference_graph_name="edge_after_transform/forward")
    by_default = devtools.Inspector(tmp_path / "trace.etdp", etrecord=tmp_path / "model.etrecord")
    events = [each.event_blocks[-1].events for each in (ours, theirs, by_default)]
    native = [each for each in zip(*events, strict=True) if each[0].name.startswith("native_call")]
    assert len(native) >= len(LAYERS)
    for mine, other, default in native:
        for field in ("debug_handles", "op_types", "stack_traces", "module_hierarchy"):
            assert getattr(mine, field) == getattr(other, field)
        assert default.op_types == other.op_types
    with pytest.raises(etscope.EtscopeError, match="edge_after_transform/forward"):
        devtools.Inspector(tmp_path / "trace.etdp", etrecord=tmp_path / "model.etrecord", reference_graph_name="other")
