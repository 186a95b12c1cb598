"""Whether a payload was compiled from the nodes that the record gives its delegate call.

The compiler fuses, drops and inserts nodes, so only what none of its passes can explain counts as a difference.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import chain

from etscope.backends.op_keys import op_key
from etscope.backends.xnnpack.node_fit import NodeDifference, node_difference
from etscope.backends.xnnpack.origins import nodes_with
from etscope.backends.xnnpack.payload import PayloadNode, XnnpackPayload
from etscope.backends.xnnpack.vocabulary import FAMILIES_OF_OP, OPS_OF_NODE
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.ops import kinds
from etscope.ops.names import short_op

# The compiler adds and removes nodes of these kinds.
_ADDED_KINDS = ("Convert", "StaticTranspose", "StaticReshape", "Copy")
# These can each replace a whole pattern of the record's nodes.
_PATTERN_KINDS = ("FullyConnected", "StaticResizeBilinear2D", "ScaledDotProductAttention")
_RELU = (0.0, math.inf)
_MAX_HOPS = 16  # Longer than any chain of fused or inserted nodes, and an end to a damaged graph that loops.


def payload_difference(payload: XnnpackPayload, graph: GraphIndex, handles: tuple[int, ...]) -> str | None:
    """Describe the first difference. `handles` has one for each node that the record says was delegated."""
    return next(_PayloadComparison(payload, graph, handles).differences(), None)


class _PayloadComparison:
    def __init__(self, payload: XnnpackPayload, graph: GraphIndex, handles: tuple[int, ...]) -> None:
        self._payload = payload
        self._graph = graph
        self._listed = Counter(handles)
        self._makers = {value: node for node in payload.nodes for value in node.outputs}
        # Quantization only borrows its handle, so it is left out on both sides.
        self._recorded = {
            handle: [node for node in nodes_with(graph, handle) if not node.is_quantization] for handle in self._listed
        }
        self._compiled: dict[int | None, list[PayloadNode]] = defaultdict(list)
        for node in payload.nodes:
            if node.kind != "Convert":
                self._compiled[node.handle].append(node)
        self._has_unknown_kinds = any(node.kind not in OPS_OF_NODE for node in payload.nodes)
        self._made_by_passes = [node for node in self._compiled.pop(None, []) if node.kind not in _ADDED_KINDS]
        # A pass may take an op apart into such nodes, as one does a float16 SiLU.
        self._nameless_parts = [node for node in self._made_by_passes if payload.weight_of(node) is None]

    def differences(self) -> Iterator[str]:
        for handle, nodes in self._compiled.items():
            if handle is None or handle not in self._listed:
                yield f"the payload's {nodes[0].kind} has debug handle {handle}, which the record does not put there"
            elif not self._was_expanded(handle):
                for kind in dict.fromkeys(node.kind for node in nodes if node.kind in OPS_OF_NODE):
                    yield from self._kind_differences(handle, [node for node in nodes if node.kind == kind])
        yield from self._rebuilt_linear_differences()
        yield from self._lost_nodes()

    def _lost_nodes(self) -> Iterator[str]:
        if self._has_unknown_kinds or any(node.kind in _PATTERN_KINDS for node in self._made_by_passes):
            return  # Such a node may stand for any number of the record's.
        for handle in filter(self._is_wholly_delegated, self._listed):
            nodes = [*self._compiled.get(handle, ()), *self._nameless_parts]
            ops = {op for node in nodes for op in OPS_OF_NODE.get(node.kind, ())}
            for recorded in self._recorded[handle]:
                if op_key(recorded) not in ops and self._needs_a_node(recorded):
                    yield f"the payload has nothing for the record's {self._named(recorded)}"

    def _kind_differences(self, handle: int, nodes: list[PayloadNode]) -> Iterator[str]:
        """`nodes` are all that have one handle and one kind."""
        kind = nodes[0].kind
        recorded = self._recorded[handle]
        origins = [origin for origin in recorded if origin.op in OPS_OF_NODE[kind]]
        if not origins:
            if recorded and not self._may_lack_an_origin(handle, kind):
                yield f"the payload has {kind} where the record has {self._named(recorded[0])}"
            return
        for node in nodes:
            difference = self._difference_from_all(node, origins)
            # What an unknown node takes and makes cannot be read, so the wiring has gaps.
            if difference is None and len(recorded) == 1 and not self._has_unknown_kinds:
                difference = self._wiring_difference(node, origins[0])
            if difference:
                in_record = f"the record's {self._named(origins[0])} {difference.record}"
                yield f"the payload's {kind} {difference.payload}, but {in_record}"

    def _difference_from_all(self, node: PayloadNode, origins: list[Node]) -> NodeDifference | None:
        """Return the difference from the first origin, or None if any fits. The one that fits moves to the front."""
        differences = []
        for position, origin in enumerate(origins):
            graph = self._graph.owner[origin]
            difference = node_difference(node, self._payload, origin, graph) or self._clamp_difference(node, origin)
            if difference is None:
                origins.insert(0, origins.pop(position))  # An unrolled LSTM has thousands, of a few sorts.
                return None
            differences.append(difference)
        return differences[0]

    def _is_wholly_delegated(self, handle: int) -> bool:
        return self._listed[handle] >= len(nodes_with(self._graph, handle)) and not self._was_expanded(handle)

    def _was_expanded(self, handle: int) -> bool:
        """Whether the record's map lists more nodes than its graph has, as after a pass that the graph predates."""
        nodes = nodes_with(self._graph, handle)
        if self._listed[handle] <= len(nodes):
            return False
        getitems = sum(len(node.outputs) for node in nodes if len(node.outputs) > 1)  # The map lists these too.
        return self._listed[handle] > len(nodes) + getitems

    def _may_lack_an_origin(self, handle: int, kind: str) -> bool:
        is_new_to_xnnpack = any(op_key(node) not in FAMILIES_OF_OP for node in self._recorded[handle])
        if kind in _ADDED_KINDS or is_new_to_xnnpack:  # A later release may build an op of any nodes.
            return True
        # A record from a `to_edge` of its own has in pieces the ops that the partitioner kept whole.
        is_in_pieces = len(self._recorded[handle]) > self._listed[handle]
        return is_in_pieces and any(op in kinds.DECOMPOSED_AFTER_RECORDING for op in OPS_OF_NODE[kind])

    def _rebuilt_linear_differences(self) -> Iterator[str]:
        """A linear layer that a pass put together again has no handle, and only its weight to go by."""
        rebuilt = [node for node in self._made_by_passes if node.kind == "FullyConnected"]
        for weight in filter(None, map(self._payload.weight_of, rebuilt)):
            shapes = (weight.shape, weight.shape[::-1])
            if weight.constant and not any(tensor.shape in shapes for tensor in self._graph.graph.types.values()):
                yield f"the payload has a weight of shape {list(weight.shape)}, and the record has none"

    def _clamp_difference(self, node: PayloadNode, origin: Node) -> NodeDifference | None:
        """A ReLU is another op than a clamp with two bounds. Of several in a row the compiler keeps one."""
        recorded = [origin] if node.kind == "Clamp" else self._activations.get(origin.handle, [])
        is_relu = node.clamp == _RELU
        if node.clamp is None or any(clamp.op == "clamp" or (clamp.op == "relu") == is_relu for clamp in recorded):
            return None
        if is_relu and any(math.inf in dict(clamp.arguments).values() for clamp in recorded):
            return None
        stored = "is clamped to [{:g}, {:g}]".format(*node.clamp)
        return NodeDifference(stored, f"has {recorded[0].op}" if recorded else "is not")

    @cached_property
    def _activations(self) -> dict[int | None, list[Node]]:
        """The delegated activations, by the handle of the op that each would be fused into."""
        by_handle = defaultdict(list)
        for node in chain.from_iterable(self._recorded.values()):
            if node.operator in kinds.CLAMPS and (source := self._activated(node)):
                by_handle[source.handle].append(node)
        return by_handle

    def _wiring_difference(self, node: PayloadNode, origin: Node) -> NodeDifference | None:
        """Compare where the inputs come from, among nodes that each have a handle to themselves."""
        taken = {maker.handle for maker in map(self._maker, node.inputs) if maker}
        if None in taken:
            return None
        feeding = self._handles_feeding(origin)
        unexpected = set() if feeding is None else taken - feeding
        for handle in unexpected:
            if source := self._sole_node(handle):
                return NodeDifference(f"takes the result of {self._named(source)}", "does not")
        producers = self._graph.owner[origin].producers
        for source in (producers[name] for name in origin.inputs if name in producers):
            if source.handle not in taken and source is self._sole_node(source.handle) and not self._may_vanish(source):
                return NodeDifference(f"does not take the result of {self._named(source)}", "does")
        return None

    def _sole_node(self, handle: int | None) -> Node | None:
        nodes = [] if handle is None else self._recorded.get(handle, [])
        return nodes[0] if len(nodes) == 1 else None

    def _maker(self, value: int) -> PayloadNode | None:
        """Return the node that computed a value, before any change of layout or format."""
        for _ in range(_MAX_HOPS):
            maker = self._makers.get(value)
            if maker is None or maker.kind not in _ADDED_KINDS or not maker.inputs:
                return maker
            value = maker.inputs[0]
        return None

    def _handles_feeding(self, origin: Node) -> set[int | None] | None:
        """Return the handles before a node, as far back as nodes may vanish; None if a later pass may be involved."""
        producers = self._graph.owner[origin].producers
        reached: set[Node] = set()
        frontier = [origin]
        while frontier:
            for name in frontier.pop().inputs:
                producer = producers.get(name)
                if producer is None or producer in reached:
                    continue
                if producer.handle not in self._listed:
                    return None
                reached.add(producer)
                if self._may_vanish(producer):
                    frontier.append(producer)
        return {node.handle for node in reached}

    def _may_vanish(self, node: Node) -> bool:
        if node.is_quantization or node.operator in kinds.COPIES or node.operator in kinds.CLAMPS:
            return True
        return node.handle not in self._compiled

    def _activated(self, activation: Node) -> Node | None:
        """Return the op that an activation would be fused into."""
        producers = self._graph.owner[activation].producers
        node: Node | None = activation
        for _ in range(_MAX_HOPS):
            if node is None or not _is_fused_across(node):
                return node
            node = producers.get(node.inputs[0]) if node.inputs else None
        return None

    def _needs_a_node(self, node: Node) -> bool:
        """Whether a delegated node that has none of its own in the payload should have one."""
        if op_key(node) not in FAMILIES_OF_OP or self._graph.owner[node].constants.issuperset(node.outputs):
            return False
        if node.operator in kinds.COPIES or node.operator in kinds.BATCH_NORMS:
            return False
        if node.operator in kinds.CLAMPS:
            source = self._activated(node)
            hosts = [*self._compiled.get(source.handle if source else None, ()), *self._made_by_passes]
            return not any(host.clamp for host in hosts) and _has_a_bound(node)
        return True

    def _named(self, node: Node) -> str:
        module = self._graph.layer(node).module
        return f"{short_op(node.op)} (module {module})" if module else short_op(node.op)


def _has_a_bound(activation: Node) -> bool:
    """An activation with no bound needs no node."""
    bounds = [value for name, value in activation.arguments if name.startswith(("min", "max"))]
    is_finite = any(isinstance(value, int | float) and math.isfinite(value) for value in bounds)
    return is_finite or (not bounds and activation.op != "clamp")


def _is_fused_across(node: Node) -> bool:
    is_clone = kinds.SAME_WORK.get(op_key(node), op_key(node)) in ("clone", "_to_copy")
    return is_clone or node.operator in kinds.CLAMPS or node.operator in kinds.BATCH_NORMS
