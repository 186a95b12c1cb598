"""Give a layer the cycles that QNN logs on another node.

The HTP runs a convolution or linear layer and the activation after it as one op, and logs that on the activation. It
also joins such layers that read one tensor, and logs them on one of them. So a layer that logs 0 cycles ran elsewhere.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

from etscope.backends.events import Kernel
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.ops import kinds

_LAYERS = kinds.MATRIX_PRODUCTS | kinds.CONVOLUTIONS
_FOLDED = kinds.CLAMPS | kinds.BATCH_NORMS
_ELEMENTWISE = kinds.ELEMENTWISE | kinds.ACTIVATIONS
_MOVES = kinds.KEEP_ORDER | kinds.RESHAPES_FOR_PRODUCTS
_TOO_SLOW = 2  # A clamp that logs this many times its layer's cycles cannot have done only its own work.
_MAX_MOVES = 16  # More than any pass puts between two ops, and an end to a damaged graph that loops.
_FUSED = (
    "QNN logs a fused layer's cycles on the op after it. They are counted as the layer's, "
    "and the event's `charged_to` says where they went."
)
_SHARED = (
    "QNN ran layers that read the same tensor as one op (see the events' `shared_with`). Only their sum is measured; "
    "it is divided by the sizes of their weights."
)
_MISSING = "Some convolutions or matrix products logged 0 cycles on QNN, so their time is in another node's row."


@dataclass(eq=False)
class _FusedKernels:
    """Kernels that ran as one, by their positions."""

    layers: list[int]
    followers: list[int] = field(default_factory=list)


def charge_fused_cycles(
    kernels: Sequence[Kernel], cycles: dict[int, int], graph: GraphIndex | None, *, dumps_tensors: bool
) -> None:
    """`cycles` is what each node logged, by its kernel's position."""
    if not any(cycles.values()):
        return
    fusion = _Fusion(kernels, cycles, graph)
    fusion.take_activations(always_folds=not dumps_tensors)
    fusion.join_parallel_layers()
    fusion.take_other_elementwise_ops()
    fusion.join_parallel_layers()  # The step before may have found cycles for more layers.
    fusion.charge()


class _Fusion:
    def __init__(self, kernels: Sequence[Kernel], cycles: dict[int, int], graph: GraphIndex | None) -> None:
        self._kernels = kernels
        self._cycles = cycles
        self._graph = graph
        self._groups = [_FusedKernels([position]) for position in cycles if kernels[position].op in _LAYERS]
        self._next = self._next_in_graph(graph) if graph else self._next_in_trace()

    def take_activations(self, *, always_folds: bool) -> None:
        """A layer may also log a little, for its input's conversion, and still leave its own work to its ReLU."""
        for group in self._groups:
            for position in self._after(group):
                op = self._kernels[position].op
                cycles = self._cycles[position]
                so_far = self._total(group)
                is_one_idle = op in _FOLDED and 0 in (cycles, so_far)
                is_too_slow = op in kinds.CLAMPS and always_folds and cycles > _TOO_SLOW * so_far
                if not (is_one_idle or is_too_slow):
                    break
                group.followers.append(position)

    def join_parallel_layers(self) -> None:
        readers: dict[str, list[_FusedKernels]] = defaultdict(list)
        for group in self._groups:
            if source := self._source(group.layers[0]):
                readers[source].append(group)
        for groups in readers.values():
            busy = [group for group in groups if self._total(group)]
            if len(busy) == 1:  # With more, nothing says which of them has an idle one's cycles.
                for group in groups:
                    self._join(busy[0], group)

    def take_other_elementwise_ops(self) -> None:
        """Find cycles for the layers that still have none, such as one before a residual addition."""
        taken_by: dict[int, _FusedKernels] = {}
        for group in [group for group in self._groups if not self._total(group)]:
            for position in self._after(group):
                if self._kernels[position].op not in _ELEMENTWISE:
                    break
                if position in taken_by:
                    self._join(taken_by[position], group)
                    taken_by |= dict.fromkeys(group.followers, taken_by[position])
                    break
                group.followers.append(position)
                taken_by[position] = group
                if self._cycles[position]:
                    break

    def charge(self) -> None:
        for group in self._groups:
            if not self._total(group):
                self._kernels[group.layers[0]].note = _MISSING
                continue
            sizes = {position: self._size(position) for position in group.layers}
            shares = tuple((position, size / sum(sizes.values())) for position, size in sizes.items())
            for position in group.followers:
                self._kernels[position].charges = shares
                self._kernels[position].details["charged_to"] = self._names(group.layers)
                if self._cycles[position]:
                    self._kernels[position].note = _FUSED
            for position in group.layers:
                self._describe_layer(position, group, shares)

    def _describe_layer(self, position: int, group: _FusedKernels, shares: tuple[tuple[int, float], ...]) -> None:
        kernel = self._kernels[position]
        if kernel.nodes:
            fused = takewhile(lambda follower: follower in group.followers, self._chain(position))
            kernel.nodes += tuple(self._kernels[follower].nodes[0] for follower in fused)
        if others := [layer for layer in group.layers if layer != position]:
            kernel.charges = shares
            kernel.details["shared_with"] = self._names(others)
            kernel.note = _SHARED

    def _join(self, group: _FusedKernels, other: _FusedKernels) -> None:
        if other is not group:
            group.layers += other.layers
            group.followers += other.followers
            self._groups.remove(other)

    def _total(self, group: _FusedKernels) -> int:
        return sum(self._cycles[position] for position in group.layers + group.followers)

    def _after(self, group: _FusedKernels) -> Iterator[int]:
        return self._chain((group.followers or group.layers)[-1])

    def _chain(self, position: int) -> Iterator[int]:
        """Yield the following kernels, as long as each is the only taker of the one before."""
        while self._next.get(position, position) > position:
            position = self._next[position]
            yield position

    def _names(self, positions: list[int]) -> str:
        return ", ".join(
            self._kernels[position].layer.module or self._kernels[position].name for position in sorted(positions)
        )

    def _size(self, position: int) -> int:
        """Return the number of a layer's weights. Layers that read one tensor work in proportion to that."""
        inputs = self._kernels[position].inputs
        return max(inputs[1].numel, 1) if len(inputs) > 1 else 1

    def _source(self, position: int) -> str | None:
        """Return the tensor that a layer with weights reads, before any reshaping."""
        kernel = self._kernels[position]
        if self._graph is None or kernel.op not in kinds.WEIGHTED or not kernel.nodes or not kernel.nodes[0].inputs:
            return None
        producers = self._graph.owner[kernel.nodes[0]].producers
        name = kernel.nodes[0].inputs[0]
        for _ in range(_MAX_MOVES):
            maker = producers.get(name)
            if maker is None or not _only_moves(maker) or not maker.inputs:
                break
            name = maker.inputs[0]
        return name

    def _next_in_graph(self, graph: GraphIndex) -> dict[int, int]:
        positions = {
            self._kernels[position].nodes[0]: position for position in self._cycles if self._kernels[position].nodes
        }
        takers = {position: _only_taker(graph, node) for node, position in positions.items()}
        return {position: positions[taker] for position, taker in takers.items() if taker in positions}

    def _next_in_trace(self) -> dict[int, int]:
        """Parallel branches take turns in the trace, so this may pair an op with another branch's layer."""
        return dict(pairwise(position for position in self._cycles if self._kernels[position].op not in _MOVES))


def _only_moves(node: Node) -> bool:
    return node.is_quantization or node.operator in _MOVES


def _only_taker(graph: GraphIndex, node: Node) -> Node | None:
    """Return the one op that takes a node's result, past any reshaping."""
    for _ in range(_MAX_MOVES):
        users = graph.owner[node].users(node)
        if len(users) != 1:
            return None
        node = users[0]
        if not _only_moves(node):
            return node
    return None
