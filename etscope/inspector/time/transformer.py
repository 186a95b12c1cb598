"""Tell a transformer's attention, MLPs and output layer by the dataflow of its graph, whatever they are called."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

from etscope.etrecord.graph import Graph, Node, Ref
from etscope.ops import kinds
from etscope.support.results import Word

_MAX_PROJECTIONS = 3  # Into one attention: queries, keys and values.
_NONLINEAR = kinds.ACTIVATIONS | kinds.CLAMPS
_REARRANGING = kinds.COPIES | kinds.QUANTIZATION
_LIGHT = kinds.ELEMENTWISE | _NONLINEAR | _REARRANGING
_ON_LOGITS = _LIGHT | kinds.SOFTMAXES | kinds.CHOICES


class TransformerSection(Word):
    ATTENTION = "attention"
    MLP = "mlp"
    OUTPUT_LAYER = "output_layer"
    REST = "rest"


@dataclass(frozen=True)
class _Reach:
    passed: set[Node]
    ends: set[Node]  # Where the walk stopped.


def sections_by_dataflow(graph: Graph) -> dict[Node, TransformerSection]:
    """Return the section of each node for which it is clear."""
    flow = _Dataflow(graph)
    sections: dict[Node, TransformerSection] = {}
    for node in filter(flow.is_projection, graph.nodes):
        sections |= dict.fromkeys(flow.mlp_ending_in(node), TransformerSection.MLP)
    for node in graph.nodes:
        members = flow.attention_around(node)
        if all(sections.get(member) is not TransformerSection.MLP for member in members):
            sections |= dict.fromkeys(members, TransformerSection.ATTENTION)
    for node in flow.output_layers():
        sections.setdefault(node, TransformerSection.OUTPUT_LAYER)
    projections = filter(flow.is_projection, sections)
    return {step: sections[node] for node in projections for step in flow.weight_preparation(node)} | sections


class _Dataflow:
    """A projection is a matrix product with stored weights. Walks follow only tensors that change between runs."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def is_projection(self, node: Node) -> bool:
        return node.operator in kinds.MATRIX_PRODUCTS and len(self._varying(node.inputs)) == 1

    def mlp_ending_in(self, last: Node) -> set[Node]:
        """Find an MLP: projections that widen, then an activation, then `last`, which narrows back."""
        wide, narrow = self._widths(last)
        if wide <= narrow:
            return set()
        before = self._walk([last], self._makers, _is_light)
        first = before.ends
        widen = all(taken == narrow and given >= wide for taken, given in map(self._widths, first))
        if not first or not all(map(self.is_projection, first)) or not widen:
            return set()
        if not any(node.operator in _NONLINEAR for node in before.passed):
            return set()
        return {*first, *before.passed, last}

    def attention_around(self, node: Node) -> set[Node]:
        """Find an attention, from the projections that feed it to the one that takes its result. Empty if none."""
        core = self._attention_core(node)
        if not core:
            return set()
        before = self._walk(core, self._makers, lambda other: not self.is_projection(other))
        projections = before.ends
        from_projections = self._walk(projections, self._users, before.passed.__contains__)
        after = self._walk(core, self._users, lambda other: other.operator in _REARRANGING)
        members = core | after.passed | set(filter(self.is_projection, after.ends))
        # With more, the walk has left by way of an input that is not projected, and is among other layers.
        if len(projections) <= _MAX_PROJECTIONS:
            members |= projections | from_projections.passed
        return members

    def output_layers(self) -> list[Node]:
        """Find the last projections, if they widen, or are as wide as an embedding has rows."""
        graph = self._graph
        embeddings = (node for node in graph.nodes if node.operator in kinds.EMBEDDINGS)
        vocabularies = {table.shape[:1] for node in embeddings for table in graph.types_of(node.inputs[:1])}
        outputs = [port.value for port in graph.outputs if port.kind == "user_output"]
        makers = {graph.producers.get(value.name) for value in outputs if isinstance(value, Ref)}
        last = {node for node in makers if node}
        last |= self._walk(filter(_works_on_logits, last), self._makers, _works_on_logits).ends
        widths = {node: self._widths(node) for node in last if self.is_projection(node)}
        return [node for node, (before, after) in widths.items() if after > before or (after,) in vocabularies]

    def weight_preparation(self, projection: Node) -> set[Node]:
        """Find what transposes or dequantizes a projection's weights in every run."""

        def constant_makers(node: Node) -> list[Node]:
            producers = self._graph.producers
            return [producers[name] for name in node.inputs if name in self._stored and name in producers]

        return self._walk([projection], constant_makers, lambda node: node.operator in _REARRANGING).passed

    def _attention_core(self, node: Node) -> set[Node]:
        """Find one attention op, or a softmax between two products of varying tensors with what lies between them."""
        if node.operator in kinds.WHOLE_ATTENTION:
            return {node}
        if node.operator not in kinds.SOFTMAXES:
            return set()
        before = self._walk([node], self._makers, _is_light)
        after = self._walk([node], self._users, _is_light)
        scores, mixing = (set(filter(self._is_product_of_activations, reach.ends)) for reach in (before, after))
        if not scores or not mixing:
            return set()
        from_scores = self._walk(scores, self._users, before.passed.__contains__)
        to_mixing = self._walk(mixing, self._makers, after.passed.__contains__)
        return {node} | scores | from_scores.passed | to_mixing.passed | mixing

    def _is_product_of_activations(self, node: Node) -> bool:
        return node.operator in kinds.MATRIX_PRODUCTS and len(self._varying(node.inputs)) > 1

    def _widths(self, projection: Node) -> tuple[int, int]:
        """Return the widths of a projection's input and output, or zeros if they are unknown."""
        tensors = self._graph.types_of((*self._varying(projection.inputs)[:1], *projection.outputs[:1]))
        if len(tensors) != 2 or not all(tensor.shape for tensor in tensors):
            return 0, 0
        return tensors[0].shape[-1], tensors[1].shape[-1]

    def _varying(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in self._graph.types and name not in self._stored]

    @cached_property
    def _stored(self) -> set[str]:
        """Weights, and what is only rearranged from them, even to a size that varies."""
        graph = self._graph
        names = set(graph.constants)
        for node in graph.nodes:
            tensors = [name for name in node.inputs if name in graph.types]
            if tensors and node.operator in _REARRANGING and names.issuperset(tensors):
                names.update(node.outputs)
        return names

    def _makers(self, node: Node) -> list[Node]:
        producers = self._graph.producers
        return [producers[name] for name in self._varying(node.inputs) if name in producers]

    def _users(self, node: Node) -> list[Node]:
        return [user for name in self._varying(node.outputs) for user in self._graph.consumers.get(name, ())]

    @staticmethod
    def _walk(start: Iterable[Node], step: Callable[[Node], list[Node]], passes: Callable[[Node], bool]) -> _Reach:
        waiting = list(start)
        seen = set(waiting)
        reach = _Reach(passed=set(), ends=set())
        while waiting:
            for node in step(waiting.pop()):
                if node in seen:
                    continue
                seen.add(node)
                if passes(node):
                    reach.passed.add(node)
                    waiting.append(node)
                else:
                    reach.ends.add(node)
        return reach


def _is_light(node: Node) -> bool:
    return node.operator in _LIGHT


def _works_on_logits(node: Node) -> bool:
    return node.operator in _ON_LOGITS
