"""Link the delegate's operators to layers. The record's delegate map is no help: it holds no handles of the record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from etscope.backends.events import DelegateSite, Unexplained
from etscope.backends.vulkan.copies import CASTS, RESHAPES, copied_position, is_copy, routes_of
from etscope.backends.vulkan.matching import Routes, match
from etscope.backends.vulkan.operators import Operator
from etscope.backends.vulkan.origins import OperatorOrigin
from etscope.backends.vulkan.partition import VulkanPartition
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer
from etscope.etrecord.provenance import common_ancestor


@dataclass(frozen=True, kw_only=True)
class OperatorLink:
    layer: Layer = field(default_factory=Layer)
    nodes: tuple[Node, ...] = ()  # As a Kernel's; empty if only the layer is known.
    handle: int | None = None  # Of a node in that layer.


def link(operators: Sequence[Operator], site: DelegateSite) -> dict[Operator, OperatorLink]:
    """Raises Unexplained if the record is another model's."""
    if site.graph is None or not site.handles or not operators:
        return {}
    partition = VulkanPartition(site.graph, site.handles)
    routes = routes_of(operators)
    try:
        origins = match(routes, partition)
    except Unexplained:
        if partition.is_complete:
            raise
        return {}
    linker = _Linker(site.graph, partition, routes, origins)
    return dict([*linker.matched(), *linker.other_fusions(), *linker.copies()])


class _Linker:
    def __init__(
        self,
        graph: GraphIndex,
        partition: VulkanPartition,
        routes: Routes,
        origins: dict[Operator, list[OperatorOrigin]],
    ) -> None:
        self._graph = graph
        self._partition = partition
        self._routes = routes
        self._origins = origins
        self._decided = {operator: candidates[0] for operator, candidates in origins.items() if len(candidates) == 1}
        self._claimed = {node for candidates in origins.values() for origin in candidates for node in origin.nodes}

    def matched(self) -> Iterator[tuple[Operator, OperatorLink]]:
        for operator, origins in self._origins.items():
            layer = self._agreed_layer(origin.nodes[0] for origin in origins)
            nodes: tuple[Node, ...] = ()
            if len(origins) == 1 and not origins[0].is_bias:
                nodes = (*origins[0].nodes, *(node for node in origins[0].tail if node not in self._claimed))
            handle = None if layer.module is None else origins[0].nodes[0].handle
            yield operator, OperatorLink(layer=layer, nodes=nodes, handle=handle)

    def other_fusions(self) -> Iterator[tuple[Operator, OperatorLink]]:
        """A pattern that is not spelled out here, such as a rotary embedding, is what lies between its neighbours."""
        spoken_for = self._claimed | {node for origin in self._decided.values() for node in origin.tail}
        taken_from: dict[Operator | None, list[str]] = {}
        for taker, origin in self._decided.items():
            for slot, route in self._routes[taker].items():
                if slot in origin.operands:
                    taken_from.setdefault(route.maker, []).append(origin.operands[slot])

        def is_free(node: Node) -> bool:
            return node not in spoken_for

        for operator in self._routes:
            if operator in self._origins or is_copy(operator) or not operator.outputs:
                continue
            after_inputs = self._partition.after(self._values_taken_by(operator), is_free)
            before_outputs = self._partition.before(taken_from.get(operator, ()), is_free)
            between = (after_inputs & before_outputs) or before_outputs or after_inputs
            nodes = self._in_order(filter(self._computes, between))
            layer = self._agreed_layer(nodes)
            if layer.module is not None:
                yield operator, OperatorLink(layer=layer, nodes=nodes, handle=nodes[0].handle)

    def copies(self) -> Iterator[tuple[Operator, OperatorLink]]:
        """Link each copy to a recorded one that lies on the way to all its takers. A clone is always the compiler's."""
        on_the_way: dict[Operator, set[Node]] = {}
        accounted_for: set[Node] = set()
        for taker, origin in self._decided.items():
            for slot, route in self._routes[taker].items():
                if slot not in origin.operands:
                    continue
                copies = self._partition.copies_before(origin.operands[slot])
                path = {node for node in copies if node in self._partition}
                accounted_for |= path
                for copy in route.copies:
                    on_the_way[copy] = on_the_way.get(copy, path) & path
        for copy in filter(is_copy, self._routes):
            nearby = on_the_way.get(copy)
            if nearby is None:
                nearby = self._partition.after(self._values_taken_by(copy), is_copy) - accounted_for
            yield copy, self._link_of_copy(copy, nearby)

    def _computes(self, node: Node) -> bool:
        """Whether it works on the model's data, and not on sizes or on constants that another module prepares."""
        is_constant = self._partition.graph.constants.issuperset(node.outputs)
        return not is_copy(node) and not is_constant and bool(self._graph.output_types(node))

    def _link_of_copy(self, copy: Operator, nearby: set[Node]) -> OperatorLink:
        """Reshapes in a row are merged into one, which is the work of the module that holds them all."""
        alike = self._in_order(node for node in nearby if self._could_become(node, copy))
        nodes = tuple(node for node in alike if self._has_shapes_of(node, copy)) or alike
        layer = self._agreed_layer(nodes)
        if len(nodes) == 1:
            return OperatorLink(layer=layer, nodes=nodes)
        modules = [node.module for node in nodes if node.module is not None]
        if layer.module is None and copy.op in RESHAPES and modules:
            layer = Layer(module=common_ancestor(set(modules)), attribution="inferred")
        return OperatorLink(layer=layer)

    def _could_become(self, node: Node, copy: Operator) -> bool:
        if copy.op in RESHAPES:
            return node.op in RESHAPES
        if copy.op in CASTS:
            dtypes = {tensor.dtype for tensor in self._graph.input_types(node) + self._graph.output_types(node)}
            return node.op in CASTS and len(dtypes) > 1
        return node.op == copy.op and copy.op != "clone"

    def _has_shapes_of(self, node: Node, copy: Operator) -> bool:
        recorded = self._graph.input_types(node)[:1] + self._graph.output_types(node)
        compiled = copy.input_type(copied_position(copy.op)), copy.output_type
        return [tensor.shape for tensor in recorded] == [tensor.shape for tensor in compiled if tensor]

    def _values_taken_by(self, operator: Operator) -> list[str]:
        """Return the record's values that an operator takes, for the makers whose origin is decided."""
        return [
            value
            for route in self._routes[operator].values()
            if route.maker is not None and route.maker in self._decided
            for value in self._decided[route.maker].results(route.output)
        ]

    def _in_order(self, nodes: Iterable[Node]) -> tuple[Node, ...]:
        return tuple(sorted(nodes, key=lambda node: (self._partition.places[node][0], node.name)))

    def _agreed_layer(self, nodes: Iterable[Node]) -> Layer:
        """Keep only what the nodes' layers share, since a wrong layer is worse than none."""
        layers = list(dict.fromkeys(self._graph.layer(node).inferred() for node in nodes))
        if len({layer.module for layer in layers}) != 1:
            return Layer()
        if len({layer.source for layer in layers}) > 1:
            return replace(layers[0], source=None, stack_trace="")
        return layers[0]
