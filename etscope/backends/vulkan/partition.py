"""The record's nodes that one delegate call holds, and the order in which its compiler got them.

That order is the call's list of debug handles, and is not the record's. A handle is listed once for each of its nodes,
and once for each result that is taken from a node with several. Which entry is which node follows from the dataflow.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property

from etscope.backends.vulkan.copies import copied_position, is_copy
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.tensors.data import TensorType


class VulkanPartition:
    """One call's part of the record's graph.

    Attributes:
        places: For each node that the call may hold, in the record's order: where in the list of handles it may be.
        certain: The nodes that it does hold. The others share their handle with a node that runs elsewhere.
        is_complete: Whether the record has all of its nodes, as opposed to some that a later pass made.
    """

    def __init__(self, index: GraphIndex, handles: Sequence[int]) -> None:
        self.graph = index.graph
        listed: dict[int | None, list[int]] = defaultdict(list)
        for place, handle in enumerate(handles):
            listed[handle].append(place)
        nodes = [node for node in self.graph.nodes if node.handle in listed]
        entries: dict[int | None, int] = defaultdict(int)
        for node in nodes:
            entries[node.handle] += self._entries_of(node)
        self._listed = listed
        self.is_complete = entries.keys() == listed.keys()
        self.certain = {node for node in nodes if len(listed[node.handle]) >= entries[node.handle]}
        self.places = {node: listed[node.handle] for node in nodes}
        self._narrow(nodes, self._makers, direction=1)
        self._narrow(nodes, self.graph.users, direction=-1)

    def __contains__(self, node: Node | None) -> bool:
        return node in self.places

    @cached_property
    def by_op(self) -> dict[str, list[Node]]:
        nodes: dict[str, list[Node]] = {}
        for node in self.places:
            nodes.setdefault(node.op, []).append(node)
        return nodes

    def copies_before(self, value: str) -> list[Node]:
        """Return the copies that lead to a value, last first."""
        copies: list[Node] = []
        node = self.graph.producers.get(value)
        while node and is_copy(node) and _copied(node) and node not in copies:  # A damaged graph may loop.
            copies.append(node)
            node = self.graph.producers.get(_copied(node))
        return copies

    def original(self, value: str) -> str:
        """Return the value that this one is a copy of, or else itself."""
        copies = self.copies_before(value)
        return _copied(copies[-1]) if copies else value

    def maker(self, value: str) -> Node | None:
        """Return the node that computes a value, past any copies."""
        return self.graph.producers.get(self.original(value))

    def type_of(self, value: str) -> TensorType | None:
        return self.graph.types.get(value)

    def after(self, values: Iterable[str], passes: Callable[[Node], bool]) -> set[Node]:
        """Return the call's nodes that these values reach, visiting only those that `passes` accepts."""
        takers = [node for value in values for node in self.graph.consumers.get(value, ())]
        return self._reached(takers, self.graph.users, passes)

    def before(self, values: Iterable[str], passes: Callable[[Node], bool]) -> set[Node]:
        """Do as `after` does, against the dataflow."""
        producers = self.graph.producers
        return self._reached([producers[value] for value in values if value in producers], self._makers, passes)

    def _reached(
        self, pending: list[Node], neighbours: Callable[[Node], list[Node]], passes: Callable[[Node], bool]
    ) -> set[Node]:
        reached: set[Node] = set()
        while pending:
            node = pending.pop()
            if node not in reached and node in self and passes(node):
                reached.add(node)
                pending += neighbours(node)
        return reached

    def _makers(self, node: Node) -> list[Node]:
        return [self.graph.producers[value] for value in node.inputs if value in self.graph.producers]

    def _entries_of(self, node: Node) -> int:
        if len(node.outputs) < 2:
            return 1
        return 1 + sum(value in self.graph.consumers or value in self.graph.output_names for value in node.outputs)

    def _narrow(self, nodes: list[Node], earlier: Callable[[Node], list[Node]], *, direction: int) -> None:
        """Rule out the places that come too soon, taking `nodes` and the list forwards (1) or backwards (-1).

        A node comes after each neighbour that is `earlier`, and after all with its own handle that lead up to it.
        """
        bits = {node: 1 << number for number, node in enumerate(nodes)}  # Sets of nodes are kept as integers.
        of_handle: dict[int | None, int] = defaultdict(int)
        leading_to: dict[Node, int] = defaultdict(int)
        for node in nodes[::direction]:
            if node not in self:
                continue
            of_handle[node.handle] |= bits[node]
            neighbours = [neighbour for neighbour in earlier(node) if neighbour in self.certain]
            for neighbour in neighbours:
                leading_to[node] |= bits[neighbour] | leading_to[neighbour]
            taken = self._listed[node.handle][::direction][: (leading_to[node] & of_handle[node.handle]).bit_count()]
            firsts = [self.places[neighbour][::direction][0] for neighbour in neighbours]
            bound = max((direction * place for place in (*taken[-1:], *firsts)), default=-math.inf)
            if beyond := [place for place in self.places[node] if direction * place > bound]:
                self.places[node] = beyond
            elif node not in self.certain:
                del self.places[node]


def _copied(node: Node) -> str:
    """Return the value that a node copies, or an empty name in a damaged graph."""
    position = copied_position(node.op)
    return node.inputs[position] if position < len(node.inputs) else ""
