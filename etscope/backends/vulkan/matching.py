"""Choose among each operator's origins, by dataflow and then by order.

Each rule only strikes out origins that cannot be right, so an operator that is left with several stays undecided, and
one that is left with none shows that the record is another model's.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from etscope.backends.alignment import MAX_CELLS, MISMATCH, best_choices
from etscope.backends.events import Unexplained
from etscope.backends.vulkan.copies import Route, is_copy
from etscope.backends.vulkan.operators import Operator, Slot
from etscope.backends.vulkan.origins import OperatorOrigin, biases_of, origins_of
from etscope.backends.vulkan.partition import VulkanPartition
from etscope.etrecord.graph import Node
from etscope.ops import kinds

_WITHOUT_BIAS = ("_weight_int8pack_mm", "linear_qcs4w")
_HEAVY = kinds.MATRIX_PRODUCTS | kinds.CONVOLUTIONS  # No pass adds, drops or fuses away one of these.

Routes = dict[Operator, dict[Slot, Route]]


@dataclass(frozen=True, kw_only=True)
class _Edge:
    maker: Operator
    output: int
    taker: Operator
    slot: Slot


def match(routes: Routes, partition: VulkanPartition) -> dict[Operator, list[OperatorOrigin]]:
    """Return the origins of all operators but copies and Vulkan's own unknown patterns. Raises Unexplained."""
    matcher = _Matcher(routes, partition)
    remaining = None
    while remaining != matcher.remaining():
        remaining = matcher.remaining()
        matcher.follow_dataflow()
        matcher.give_each_node_once()
        if remaining == matcher.remaining():
            matcher.follow_order()
    matcher.require_heavy_nodes_ran()
    return matcher.origins


class _Matcher:
    def __init__(self, routes: Routes, partition: VulkanPartition) -> None:
        self._partition = partition
        self._original = cache(partition.original)
        self.origins = dict(_first_guesses(routes, partition))
        self._edges = [
            _Edge(maker=route.maker, output=route.output, taker=taker, slot=slot)
            for taker in self.origins
            for slot, route in routes[taker].items()
            if route.maker is not None and route.maker in self.origins
        ]

    def remaining(self) -> int:
        return sum(map(len, self.origins.values()))

    def follow_dataflow(self) -> None:
        """An operator must take what the one before it makes. Apply that once forwards, and once backwards."""
        for edge in self._edges:
            results = {value for origin in self.origins[edge.maker] for value in origin.results(edge.output)}
            allowed = results | {None}  # An operand that is unknown rules nothing out.
            kept = [origin for origin in self.origins[edge.taker] if self._taken(origin, edge) in allowed]
            self._keep(edge.taker, kept, f"takes the result of {_in_words(edge.maker)}, and none in the record does")
        for edge in reversed(self._edges):
            taken = {self._taken(origin, edge) for origin in self.origins[edge.taker]}
            if None not in taken:
                kept = [origin for origin in self.origins[edge.maker] if taken & set(origin.results(edge.output))]
                self._keep(edge.maker, kept, f"feeds {_in_words(edge.taker)}, and none in the record does")

    def give_each_node_once(self) -> None:
        decided = {operator: origins[0] for operator, origins in self.origins.items() if len(origins) == 1}
        owners = {node: operator for operator, origin in decided.items() for node in self._used_up(origin)}
        for operator, origins in self.origins.items():
            kept = [origin for origin in origins if origin.is_bias or owners.get(origin.place, operator) is operator]
            self._keep(operator, kept, "runs more often than in the record")

    def follow_order(self) -> None:
        """The passes keep the order of the nodes. An operator with no fixed place keeps it among those like it."""
        sequences = defaultdict(list)
        for operator, origins in self.origins.items():
            # A quantized linear layer takes the place of its product or of the reshape after it, and its bias follows.
            may_move = (operator.op == "linear" and operator.is_quantized) or any(origin.is_bias for origin in origins)
            sequences[operator.signature if may_move else None].append(operator)
        for operators in sequences.values():
            if any(len(self.origins[operator]) > 1 for operator in operators):
                self._align(operators)

    def require_heavy_nodes_ran(self) -> None:
        matched = {origin.place for origins in self.origins.values() for origin in origins}
        for node in self._partition.places:
            if node.operator in _HEAVY and node in self._partition.certain and node not in matched:
                raise Unexplained(f"Vulkan has no operator for the record's {node.op} in {node.module or 'the model'}")

    def _align(self, operators: list[Operator]) -> None:
        steps = self._steps({origin.place for operator in operators for origin in self.origins[operator]})
        steps_of = defaultdict(list)
        for step, nodes in enumerate(steps):
            for node in nodes:
                steps_of[node].append(step)
        if len(operators) * len(steps) > MAX_CELLS:
            return
        costs = np.full((len(operators), len(steps)), MISMATCH, np.int32)
        for row, operator in zip(costs, operators, strict=True):
            row[[step for origin in self.origins[operator] for step in steps_of[origin.place]]] = 0
        all_choices = best_choices(match=list(costs), add=[1] * len(operators), drop=np.zeros(len(steps), np.int32))
        for operator, choices in zip(operators, all_choices, strict=True):
            nodes = {node for choice in choices if choice is not None for node in steps[choice]}
            kept = [origin for origin in self.origins[operator] if origin.place in nodes and None not in choices]
            self._keep(operator, kept, "runs more often than in the record, or in another order")

    def _steps(self, nodes: set[Node]) -> list[set[Node]]:
        """Return the nodes that may be at each place. Places in a row that only one node may be at are one step."""
        at_place = defaultdict(set)
        for node in nodes:
            for place in self._partition.places[node]:
                at_place[place].add(node)
        steps: list[set[Node]] = []
        for place in sorted(at_place):
            if len(at_place[place]) > 1 or steps[-1:] != [at_place[place]]:
                steps.append(at_place[place])
        return steps

    def _taken(self, origin: OperatorOrigin, edge: _Edge) -> str | None:
        value = origin.operands.get(edge.slot)
        return None if value is None else self._original(value)

    def _used_up(self, origin: OperatorOrigin) -> list[Node]:
        """Return the origin's nodes that no other operator can run. One whose result is needed elsewhere runs twice."""
        if origin.is_bias:
            return []
        graph = self._partition.graph
        position = origin.nodes.index(origin.place)
        used = list(origin.nodes[position:])
        for node in reversed(origin.nodes[:position]):
            copies = self._partition.after(node.outputs, is_copy)
            users = {user for maker in (node, *copies) for user in graph.users(maker)} - copies
            if users.issubset(used) and set(node.outputs).isdisjoint(graph.output_names):
                used.append(node)
        return used

    def _keep(self, operator: Operator, origins: list[OperatorOrigin], otherwise: str) -> None:
        if not origins:
            raise Unexplained(f"Vulkan's {_in_words(operator)} {otherwise}")
        self.origins[operator] = origins


def _first_guesses(routes: Routes, partition: VulkanPartition) -> Iterator[tuple[Operator, list[OperatorOrigin]]]:
    by_signature: dict[object, list[OperatorOrigin]] = {}
    for operator, inputs in routes.items():
        if is_copy(operator) or not operator.outputs:
            continue
        if operator.signature not in by_signature:
            by_signature[operator.signature] = origins_of(operator, partition)
        origins = by_signature[operator.signature]
        maker = inputs.get((0, 0), Route()).maker
        if operator.op == "add" and maker and maker.name in _WITHOUT_BIAS:
            origins = origins + biases_of(operator, partition)
        if origins:
            yield operator, origins
        elif operator.op in _HEAVY or not operator.is_backends_own:
            raise Unexplained(f"Vulkan's {_in_words(operator)} is not in the record")


def _in_words(operator: Operator) -> str:
    return f"{operator.name} to a {operator.output_type}" if operator.output_type else operator.name
