"""A quantized graph in which each layer's quantization can be switched off. With all off it is the float model."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from etscope.etrecord.graph import Node, Ref
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.numerics.reference import ReferenceGraph, State
from etscope.inspector.numerics.scales import is_quantizer
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values, evaluate


@dataclass(eq=False)
class QuantizedLayer:
    head: Node  # The op that does its work.
    results: list[str]  # Its output, after its own rounding.
    weights: list[Node] = field(default_factory=list)  # Dequantize nodes, or a quantized embedding.
    activations: list[Node] = field(default_factory=list)  # Quantize nodes.

    @property
    def switches(self) -> list[Node]:
        return self.weights + self.activations


def quantized_layers(index: GraphIndex) -> list[QuantizedLayer]:
    graph = index.graph
    stored = graph.weights.keys() & graph.constants
    layers: dict[Node, QuantizedLayer] = {}
    for node in graph.nodes:
        if node.operator in kinds.QUANTIZED_EMBEDDINGS:
            layers.setdefault(node, QuantizedLayer(node, list(node.outputs))).weights.append(node)
        is_weight = node.operator in kinds.DEQUANTIZE and node.inputs[0] in stored
        if is_weight or is_quantizer(node):
            second_users = (user for first_user in graph.users(node) for user in graph.users(first_user))
            served = index.served_by(node) or next(second_users, node)
            head = _head(index, served)
            layer = layers.setdefault(head, QuantizedLayer(head, list(head.outputs[:1])))
            (layer.weights if is_weight else layer.activations).append(node)
            if not is_weight and graph.producers.get(node.inputs[0]) is served:
                layer.results = _rounded_result(index, node) or layer.results
    return list(layers.values())


def _rounded_result(index: GraphIndex, quantizer: Node) -> list[str]:
    return [user.outputs[0] for user in index.graph.users(quantizer) if user.operator in kinds.DEQUANTIZE][:1]


def _head(index: GraphIndex, node: Node) -> Node:
    """An activation belongs to the op before it, and a weight's transposition to the op after it."""
    graph = index.graph
    maker = graph.producers.get(node.inputs[0]) if node.inputs else None
    if node.operator in kinds.CLAMPS and maker and not maker.is_quantization:
        return maker
    siblings = index.by_handle.get(node.handle or -1, ())
    products = [sibling for sibling in siblings if sibling.operator in kinds.MATRIX_PRODUCTS]
    if node.operator in kinds.RESHAPES_FOR_PRODUCTS and len(products) == 1:  # A linear layer that was decomposed.
        return products[0]
    users = graph.users(node)
    return users[0] if len(users) == 1 and graph.constants.issuperset(node.outputs) else node


@dataclass(frozen=True)
class Switchboard:
    reference: ReferenceGraph
    float_weights: Mapping[Node, torch.Tensor]  # By the node that dequantizes each. Any other stays quantized.

    def run_all(self, calls: Sequence[Values], *, off: Collection[Node]) -> list[Values]:
        """Return every value of each call, carrying the state along. What the weights alone give is computed once."""
        graph = self.reference.graph
        constants = dict(self.reference.weights)
        self._run(constants, [node for node in graph.nodes if self._is_constant(node)], off)
        varying = [node for node in graph.nodes if not self._is_constant(node)]
        results, state = [], State()
        for inputs in calls:
            values = constants | self.reference.start(inputs, state)
            self._run(values, varying, off)
            state |= self.reference.state_after(values)
            results.append(values)
        return results

    def run_again(
        self, base: Sequence[Values], changed: Collection[Node], *, off: Collection[Node]
    ) -> Iterator[Values]:
        """Repeat `run_all`'s calls with other switches. Only what follows from the `changed` ones is computed."""
        nodes = self._following(changed)
        constants = dict(base[0])
        self._run(constants, list(filter(self._is_constant, nodes)), off)
        fresh = {name: constants[name] for node in filter(self._is_constant, nodes) for name in node.outputs}
        varying = [node for node in nodes if not self._is_constant(node)]
        state = State()
        for known in base:
            values = known | fresh | self.reference.carried(state)
            self._run(values, varying, off)
            state |= self.reference.state_after(values)
            yield values

    def run_locally(self, base: Sequence[Values], layer: QuantizedLayer, on: Collection[Node]) -> Iterator[Values]:
        """Run each of the float model's calls as far as a layer's result, with these of its switches on."""
        nodes = self._following(on)
        ends = (end for end, node in enumerate(nodes, 1) if not set(layer.results).isdisjoint(node.outputs))
        nodes = nodes[: max(ends, default=0)]
        for known in base:
            values = dict(known)
            self._run(values, nodes, off=set(nodes).difference(on))
            yield values

    def _is_constant(self, node: Node) -> bool:
        return bool(node.outputs) and self.reference.graph.constants.issuperset(node.outputs)

    def _following(self, changed: Collection[Node]) -> list[Node]:
        """Return the nodes that the `changed` ones affect, in this call or through the state in a later one."""
        graph = self.reference.graph
        buffer_of = {
            port.value.name: port.target for port in graph.outputs if isinstance(port.value, Ref) and port.target
        }
        name_of = {target: name for name, target in graph.weights.items()}
        reached, pending = set(), list(changed)
        while pending:
            node = pending.pop()
            if node not in reached:
                reached.add(node)
                buffers = [name_of.get(buffer_of.get(name, "")) for name in node.outputs]
                pending += [user for name in (*node.outputs, *buffers) for user in graph.consumers.get(name or "", ())]
        return [node for node in graph.nodes if node in reached and node in self.reference.live_nodes]

    def _run(self, values: Values, nodes: Sequence[Node], off: Collection[Node]) -> None:
        live = [node for node in nodes if node in self.reference.live_nodes]
        evaluate(live, values, lambda node, known: self._run_node(node, known, node in off))

    def _run_node(self, node: Node, values: Values, is_off: bool) -> Sequence[Any]:
        if is_off and node in self.float_weights:
            weight = self.float_weights[node]
            is_lookup = node.operator in kinds.QUANTIZED_EMBEDDINGS
            return [weight[values[node.argument("indices").name]] if is_lookup else weight]
        if is_off and is_quantizer(node):
            return [values[node.inputs[0]]]
        if node.operator in kinds.DEQUANTIZE and values[node.inputs[0]].is_floating_point():
            return [values[node.inputs[0]]]  # Its quantizer is off.
        return self.reference.run_node(node, values)
