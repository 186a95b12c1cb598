"""From debug handles to layers: which nodes a handle covers, and whose work a node is."""

from dataclasses import dataclass
from typing import Literal

from etscope.etrecord.graph import Graph, Node
from etscope.tensors.data import TensorType

Attribution = Literal["exact", "inferred", "none"]
_MAX_HOPS = 8


@dataclass(frozen=True)
class Layer:
    module: str | None = None
    source: str | None = None
    attribution: Attribution = "none"
    stack_trace: str = ""

    def inferred(self) -> "Layer":
        return self if self.attribution == "none" else Layer(self.module, self.source, "inferred", self.stack_trace)


class GraphIndex:
    """A method's graph, with branches and loop bodies, by debug handle."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.owner: dict[Node, Graph] = {}
        self.by_handle: dict[int, list[Node]] = {}
        self._enclosing: dict[Graph, Node] = {}
        for owner, node in graph.walk():
            self.owner[node] = owner
            self._enclosing |= dict.fromkeys(node.subgraphs, node)
            if node.handle is not None:
                self.by_handle.setdefault(node.handle, []).append(node)

    def nodes(self, handles: tuple[int, ...]) -> list[Node]:
        return [node for handle in dict.fromkeys(handles) for node in self.by_handle.get(handle, ())]

    def layer(self, node: Node) -> Layer:
        if node.is_quantization:
            served = self.served_by(node)
            return self.layer(served).inferred() if served else Layer()
        module, holder = node.module, node
        while module is None and self.owner[holder] in self._enclosing:
            holder = self._enclosing[self.owner[holder]]
            module = holder.module
        return Layer(module, node.source, "exact" if module is not None or node.source else "none", node.stack_trace)

    def served_by(self, node: Node) -> Node | None:
        """The op that a quantization node works for, since its own handle and module are borrowed.

        Static quantization of a result belongs to the op that made it; all the rest, to the one op that takes it.
        """
        graph = self.owner[node]
        if node.op.startswith("quantize_") and len(node.inputs) == 1:
            maker = graph.producers.get(node.inputs[0])
            if maker and not maker.is_quantization:
                return maker
        frontier = [node]
        for _ in range(_MAX_HOPS):
            if not any(each.is_quantization for each in frontier):
                break
            after = (graph.users(each) if each.is_quantization else [each] for each in frontier)
            frontier = list(dict.fromkeys(user for users in after for user in users))
        alike = len({(each.module, each.source) for each in frontier}) == 1
        return frontier[0] if alike and not frontier[0].is_quantization else None

    def input_types(self, node: Node) -> tuple[TensorType, ...]:
        return self.owner[node].types_of(node.inputs)

    def output_types(self, node: Node) -> tuple[TensorType, ...]:
        return self.owner[node].types_of(node.outputs)


def principal(nodes: list[Node]) -> Node | None:
    """The node that speaks for several with one handle: not one that only borrowed it."""
    return next((node for node in nodes if not node.is_quantization), nodes[0] if nodes else None)
