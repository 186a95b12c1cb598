"""From debug handles to layers: which nodes a handle covers, and whose work a node is."""

from dataclasses import dataclass, replace
from typing import Literal

from etscope.etrecord.graph import Graph, Node
from etscope.ops import kinds
from etscope.tensors.data import TensorType

Attribution = Literal["exact", "inferred", "none"]
_MAX_HOPS = 8  # Longer than any chain of quantization nodes, and an end to a damaged graph that loops.


@dataclass(frozen=True)
class Layer:
    """The module and source line that some work belongs to, and how that is known."""

    module: str | None = None
    source: str | None = None
    attribution: Attribution = "none"
    stack_trace: str = ""

    def inferred(self) -> "Layer":
        return self if self.attribution == "none" else replace(self, attribution="inferred")

    def in_words(self) -> str:
        """Describe it like `blocks.0 (model.py:12)`, leaving out what is unknown. The text may be empty."""
        module = "the root module" if self.module == "" else self.module
        if module and self.source:
            return f"{module} ({self.source})"
        return module or self.source or ""


class GraphIndex:
    """A method's graph, with branches and loop bodies, by debug handle."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.owner: dict[Node, Graph] = {}  # The graph or body that holds each node.
        self.by_handle: dict[int, list[Node]] = {}
        self._enclosing: dict[Graph, Node] = {}  # The branch or loop that runs each body.
        for owner, node in graph.walk():
            self.owner[node] = owner
            self._enclosing |= dict.fromkeys(node.subgraphs, node)
            if node.handle is not None:
                self.by_handle.setdefault(node.handle, []).append(node)

    def nodes(self, handles: tuple[int, ...]) -> list[Node]:
        return [node for handle in dict.fromkeys(handles) for node in self.by_handle.get(handle, ())]

    def layer(self, node: Node) -> Layer:
        has_own_origin = node.operator in kinds.QUANTIZATION_IN_MODEL_CODE and node.source
        if node.is_quantization and not has_own_origin:
            served = self.served_by(node)
            return self.layer(served).inferred() if served else Layer()
        module = self._module(node)
        known = module is not None or node.source
        attribution: Attribution = "exact" if known else "none"
        return Layer(module=module, source=node.source, attribution=attribution, stack_trace=node.stack_trace)

    def _module(self, node: Node) -> str | None:
        """A node in a body may name no module, and then has that of its branch or loop."""
        while node.module is None and self.owner[node] in self._enclosing:
            node = self._enclosing[self.owner[node]]
        return node.module

    def served_by(self, node: Node) -> Node | None:
        """The op that a quantization node works for, since its own handle and module are borrowed.

        Static quantization of a result belongs to the op that made it; all the rest, to the one op that takes it.
        """
        graph = self.owner[node]
        if node.operator in kinds.QUANTIZE and len(node.inputs) == 1:
            producer = graph.producers.get(node.inputs[0])
            if producer and not producer.is_quantization:
                return producer
        consumers = _past_quantization(graph, node)
        places = {(consumer.module, consumer.source) for consumer in consumers}
        if len(places) != 1 or consumers[0].is_quantization:
            return None
        return consumers[0]

    def input_types(self, node: Node) -> tuple[TensorType, ...]:
        return self.owner[node].types_of(node.inputs)

    def output_types(self, node: Node) -> tuple[TensorType, ...]:
        return self.owner[node].types_of(node.outputs)


def _past_quantization(graph: Graph, node: Node) -> list[Node]:
    """The nodes that a value reaches from `node`, through quantization nodes alone."""
    frontier = [node]
    for _ in range(_MAX_HOPS):
        if not any(user.is_quantization for user in frontier):
            break
        reached = []
        for user in frontier:
            reached += graph.users(user) if user.is_quantization else [user]
        frontier = list(dict.fromkeys(reached))
    return frontier


def principal(nodes: list[Node]) -> Node | None:
    """Choose the node that represents several with one handle. Quantization nodes only borrow their handle."""
    for node in nodes:
        if not node.is_quantization:
            return node
    return nodes[0] if nodes else None
