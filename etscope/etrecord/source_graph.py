"""The graph before the export's transform passes, under the debug handles that the program has after them.

A pass may number the nodes anew, as QNN's last one does. What it leaves alone is where each node came from.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from operator import attrgetter

from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.layers import GraphIndex
from etscope.ops import kinds

_ORIGIN_KEYS = ("nn_module_stack", "stack_trace", "torch_fn")  # The last counts the calls of each function.


class SourceGraph(GraphIndex):
    """What the program should compute. `transformed` is the graph after the passes, if the export had any.

    Attributes:
        removed: The nodes that the passes dropped or merged into others. No instruction has their handle.
    """

    def __init__(self, graph: Graph, transformed: Graph | None = None) -> None:
        self.removed: set[Node] = set()
        if transformed is not None:
            before, after = _nodes(graph), _nodes(transformed)
            if _is_renumbered(before, after):
                _renumber(graph, dict(_counterparts(graph, transformed)))
            kept = {node.handle for node in after} - {None}
            self.removed = {node for node in before if node.handle not in kept}
        super().__init__(graph)

    def was_dropped(self, node: Node) -> bool:
        """Whether the passes removed it, and it did more than move data."""
        return node in self.removed and _does_work(node)

    def after_dropped(self, name: str) -> str:
        """The value that this one becomes through the dropped nodes that alone take it; itself if there are none."""
        for _ in self.removed:  # A damaged graph may loop.
            users = self.graph.consumers.get(name, [])
            if len(users) != 1 or not self.was_dropped(users[0]):
                break
            name = users[0].outputs[0]
        return name


def _does_work(node: Node) -> bool:
    """Whether the node computes a value, and does not just move or convert one."""
    return bool(node.outputs) and not node.is_quantization and node.operator not in kinds.COPIES


def _nodes(graph: Graph) -> list[Node]:
    return [node for _, node in graph.walk()]


def _origin(node: Node) -> tuple[str, ...]:
    return tuple(node.metadata.get(key, "") for key in _ORIGIN_KEYS)


def _grouped(nodes: Iterable[Node], key: Callable[[Node], Hashable]) -> dict[Hashable, list[Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    return groups


def _is_renumbered(before: list[Node], after: list[Node]) -> bool:
    """Whether the passes gave some node a handle that nothing of its origin had."""
    numbered = {(_origin(node), node.handle) for node in before}
    origins = {origin for origin, _ in numbered if any(origin)}
    return any(_origin(node) in origins and (_origin(node), node.handle) not in numbered for node in after)


def _counterparts(graph: Graph, transformed: Graph) -> Iterator[tuple[Node, Node]]:
    """Nodes from before and after the passes that make the same value."""
    later = _grouped(_nodes(transformed), _origin)
    for origin, before in _grouped(_nodes(graph), _origin).items():
        after = later[origin]
        working_before, working_after = list(filter(_does_work, before)), list(filter(_does_work, after))
        # However an op was decomposed or replaced, the last node that it left has its result.
        if working_before and working_after and any(_origin(before[0])):
            yield working_before.pop(), working_after.pop()
        yield from _pairs(_grouped(working_before, attrgetter("op")), _grouped(working_after, attrgetter("op")))
        yield from _pairs(_moves(before, graph), _moves(after, transformed))


def _moves(nodes: list[Node], graph: Graph) -> dict[Hashable, list[Node]]:
    """Group the nodes that only move data, by op and shape: a view that a pass inserts has a neighbour's origin."""
    moves = (node for node in nodes if not _does_work(node))
    return _grouped(moves, lambda node: (node.op, graph.types_of(node.outputs)))


def _pairs(before: dict[Hashable, list[Node]], after: dict[Hashable, list[Node]]) -> Iterator[tuple[Node, Node]]:
    for key, nodes in before.items():
        if len(nodes) == len(after[key]):
            yield from zip(nodes, after[key], strict=True)


def _renumber(graph: Graph, counterparts: dict[Node, Node]) -> None:
    for owner, node in graph.walk():
        producer = owner.producers.get(node.inputs[0]) if node.inputs else None
        if node in counterparts:
            node.handle = counterparts[node].handle
        elif node.is_quantization and producer:  # It was folded into the op whose result it rounds.
            node.handle = producer.handle
        else:
            node.handle = None
