"""Whose cycles those of a fused op are."""

import pytest

from etscope.backends.events import Kernel
from etscope.backends.qnn.fusion import charge_fused_cycles
from etscope.etrecord.graph import Graph, Node, Ref
from etscope.etrecord.layers import GraphIndex


def node(name, op, *inputs):
    arguments = [("", Ref(each)) for each in inputs]
    return Node(name=name, target=f"aten.{op}.default", arguments=arguments, outputs=(name,), handle=None, metadata={})


def test_all_the_layers_before_two_additions_share_their_cycles():
    layers = [node(name, "convolution", f"into_{name}") for name in "cab"]
    nodes = [*layers, node("first", "add", "a", "b"), node("second", "add", "first", "c")]
    kernels = [Kernel(each.name, op=each.op, nodes=(each,)) for each in nodes]
    graph = GraphIndex(Graph(inputs=[], outputs=[], nodes=nodes))
    charge_fused_cycles(kernels, dict(enumerate([0, 0, 0, 0, 90])), graph, dumps_tensors=False)
    assert dict(kernels[-1].charges) == pytest.approx({0: 1 / 3, 1: 1 / 3, 2: 1 / 3})
