"""A quantized graph in which each layer's quantization can be switched off. With all off it is the float model."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.numerics.reference import Reference
from etscope.inspector.numerics.scales import is_quantizer
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values


@dataclass
class QuantizedLayer:
    head: Node  # The op that does its work.
    results: list[str]  # Its output, after its own rounding.
    weights: list[Node] = field(default_factory=list)  # Dequantize nodes.
    activations: list[Node] = field(default_factory=list)  # Quantize nodes.

    @property
    def switches(self) -> list[Node]:
        return self.weights + self.activations


def quantized_layers(index: GraphIndex) -> list[QuantizedLayer]:
    graph = index.graph
    layers: dict[Node, QuantizedLayer] = {}
    for node in graph.nodes:
        is_weight = node.operator in kinds.DEQUANTIZE and node.inputs[0] in graph.weights
        if not is_weight and not is_quantizer(node):
            continue
        second_users = (user for each in graph.users(node) for user in graph.users(each))
        served = index.served_by(node) or next(second_users, node)
        head = _head(index, served)
        layer = layers.setdefault(head, QuantizedLayer(head, list(head.outputs[:1])))
        if is_weight:
            layer.weights.append(node)
            continue
        layer.activations.append(node)
        if graph.producers.get(node.inputs[0]) is served:
            layer.results = [each.outputs[0] for each in graph.users(node)[:1]] or layer.results
    return list(layers.values())


def _head(index: GraphIndex, node: Node) -> Node:
    """An activation belongs to the op before it, and a weight's transposition to the op after it."""
    graph = index.graph
    maker = graph.producers.get(node.inputs[0]) if node.inputs else None
    if node.operator in kinds.CLAMPS and maker and not maker.is_quantization:
        return maker
    users = graph.users(node)
    return users[0] if len(users) == 1 and graph.constants.issuperset(node.outputs) else node


@dataclass(frozen=True)
class Switchboard:
    reference: Reference
    float_weights: Mapping[Node, torch.Tensor]  # By the node that dequantizes each. Any other stays quantized.

    def run(
        self,
        base: Values,
        *,
        off: Collection[Node],
        changed: Collection[Node] | None = None,
        until: Collection[str] = (),
    ) -> Values:
        """Every value. With `changed`, only what follows from those nodes is computed; the rest is `base`'s."""
        values = dict(base)
        fresh = set[str]()
        for node in self.reference.graph.nodes:
            if changed is not None and node not in changed and fresh.isdisjoint(node.inputs):
                continue
            values.update(zip(node.outputs, self._run_node(node, values, node in off), strict=False))
            fresh.update(node.outputs)
            if until and fresh.issuperset(until):
                break
        return values

    def _run_node(self, node: Node, values: Values, is_off: bool) -> Sequence[Any]:
        if is_off and node in self.float_weights:
            return [self.float_weights[node]]
        if is_off and is_quantizer(node):
            return [values[node.inputs[0]]]
        if node.operator in kinds.DEQUANTIZE and values[node.inputs[0]].is_floating_point():
            return [values[node.inputs[0]]]  # Its quantizer is off.
        return self.reference.run_node(node, values)
