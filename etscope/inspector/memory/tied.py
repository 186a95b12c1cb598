"""Find an embedding table that the program stores a second time, as the weight of an output layer."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from etscope.etrecord.graph import Graph, Node
from etscope.inspector.attribution.describing import delegated_nodes
from etscope.inspector.memory.weight_uses import WeightUse, first_uses
from etscope.ops import kinds
from etscope.tensors.matrix import StoredMatrix

_SAMPLED_ROWS = 32
# Quantization scales and shifts each group of a row's numbers, which leaves their correlation alone. Groups are
# multiples of this size.
_GROUP = 16
# Fewer groups, or narrower rows, could agree by chance.
_MIN_GROUPS = 8
_MIN_COLUMNS = 8
# Unrelated groups correlate at about 0.2, and a 2-bit copy with its original at about 0.9.
_MIN_CORRELATION_IF_QUANTIZED = 0.8
_MIN_CORRELATION_IN_FLOAT = 0.9999  # bfloat16 reaches it; a copy that was trained apart does not.
_MAX_HOPS = 8  # More than lie between a weight and its product, and an end to a damaged graph that loops.


@dataclass(frozen=True, kw_only=True)
class Copy:
    method: str
    module: str | None
    stored_in: str
    bytes: int | None  # With its scales and bias. None inside a payload that cannot be read.


@dataclass(frozen=True, kw_only=True)
class TiedWeights:
    embedding: Copy
    output_layer: Copy
    evidence: str


class _Holder:
    """One op with the weights that it reads, of which the largest is the one to compare."""

    def __init__(self, uses: list[WeightUse]) -> None:
        self.uses = first_uses(uses)
        self.main = max(self.uses, key=lambda use: use.bytes)

    @property
    def copy(self) -> Copy:
        size = None if self.main.is_opaque else sum(use.bytes for use in self.uses)
        return Copy(method=self.main.model.name, module=self.main.module, stored_in=self.main.stored_in, bytes=size)

    @cached_property
    def recorded(self) -> tuple[str, tuple[int, ...]] | None:
        """The name and shape of the record's matrix that the main weight was made from."""
        index, node = self.main.model.graph, self.main.node
        if index is None or node is None:
            return None
        graph = index.owner[node]
        types = {graph.weights[name]: graph.types[name] for name in _weights_behind(graph, node) if name in graph.types}
        matrices = [(target, tensor) for target, tensor in types.items() if len(tensor.shape) == 2]
        if not matrices:
            return None
        target, largest = max(matrices, key=lambda pair: pair[1].numel)
        return target, largest.shape

    @property
    def shape(self) -> tuple[int, ...]:
        if self.main.matrix:
            return self.main.matrix.shape
        return self.recorded[1] if self.recorded else ()

    def numbers(self) -> StoredMatrix | None:
        """Return the program's matrix, or else the record's."""
        model = self.main.model
        if self.main.matrix or self.recorded is None or model.record is None:
            return self.main.matrix
        graph_name = model.record.graph_name(model.name)
        stored = model.record.weights(graph_name).get(self.recorded[0]) if graph_name else None
        return StoredMatrix(stored) if stored and stored.shape == self.shape else None


def tied_weights(uses: list[WeightUse]) -> list[TiedWeights]:
    """Report each second copy once."""
    holders = list(_holders(uses))
    tables = [holder for holder in holders if holder.main.operator in kinds.EMBEDDINGS and not holder.main.is_opaque]
    stored_tables = {table.main.identity for table in tables}
    others = [holder for holder in holders if holder.main.operator not in kinds.EMBEDDINGS]
    tied: dict[Hashable, TiedWeights] = {}
    for table in tables:
        for other in others:
            is_known = other.main.identity in stored_tables or other.main.identity in tied
            if not is_known and (evidence := _evidence(table, other)):
                tied[other.main.identity] = TiedWeights(
                    embedding=table.copy, output_layer=other.copy, evidence=evidence
                )
    return list(tied.values())


def _holders(uses: list[WeightUse]) -> Iterator[_Holder]:
    by_op: dict[Hashable, list[WeightUse]] = defaultdict(list)
    for use in uses:
        if use.is_opaque:
            yield from _holders_in_payload(use, uses)
        elif use.operator is None:  # Nothing says which of a delegate's weights go together.
            yield _Holder([use])
        else:
            by_op[use.model.name, use.instruction, use.node].append(use)
    yield from map(_Holder, by_op.values())


def _holders_in_payload(payload: WeightUse, uses: list[WeightUse]) -> Iterator[_Holder]:
    """A delegate holds the weights of its products, unless its call passes it stored matrices."""
    model = payload.model
    if any(use.matrix and use.model is model and use.instruction == payload.instruction for use in uses):
        return
    for node in delegated_nodes(model, payload.instruction):
        if node.operator in kinds.MATRIX_PRODUCTS:
            yield _Holder([replace(payload, node=node, operator=node.operator, module=node.module)])


def _weights_behind(graph: Graph, node: Node) -> list[str]:
    """Return the graph's stored inputs that reach the node as they are, or only dequantized and rearranged."""
    weights = []
    names = list(node.inputs)
    for _ in range(_MAX_HOPS):
        weights += [name for name in names if name in graph.weights]
        makers = dict.fromkeys(graph.producers[name] for name in names if name in graph.producers)
        passing = [maker for maker in makers if maker.is_quantization or maker.operator in kinds.COPIES]
        names = [name for maker in passing for name in maker.inputs]
    return weights


def _evidence(table: _Holder, other: _Holder) -> str | None:
    if len(table.shape) != 2 or table.shape not in (other.shape, other.shape[::-1]):
        return None
    if table.recorded and table.recorded == other.recorded and table.main.model is other.main.model:
        return f"the record makes both from {table.recorded[0]}"
    first, second = table.numbers(), other.numbers()
    if first is None or second is None:
        return None
    fitting = [layout for layout in (second, second.transposed()) if layout.shape == first.shape]
    correlation = max((_correlation(first, layout) for layout in fitting), default=0.0)
    is_quantized = first.is_quantized or second.is_quantized
    if correlation < (_MIN_CORRELATION_IF_QUANTIZED if is_quantized else _MIN_CORRELATION_IN_FLOAT):
        return None
    return f"sampled rows agree, with a correlation of {correlation:.3f}"


def _correlation(first: StoredMatrix, second: StoredMatrix) -> float:
    """Return the lower quartile over groups of numbers in evenly spread rows, or 0 if too few groups vary."""
    rows, columns = first.shape
    if not rows or columns < _MIN_COLUMNS:
        return 0.0
    sampled = np.unique(np.linspace(0, rows - 1, _SAMPLED_ROWS).astype(int))
    group = min(_GROUP, columns)
    whole_groups = columns - columns % group
    with np.errstate(all="ignore"):  # A group that is constant or not finite gives NaN, and is left out.
        left, right = (matrix.rows(sampled)[:, :whole_groups].reshape(-1, group) for matrix in (first, second))
        left, right = (groups - groups.mean(axis=1, keepdims=True) for groups in (left, right))
        by_group = (left * right).sum(axis=1) / np.sqrt((left**2).sum(axis=1) * (right**2).sum(axis=1))
    by_group = np.abs(by_group[np.isfinite(by_group)])  # Some formats have negative scales.
    if len(by_group) < _MIN_GROUPS:
        return 0.0
    return float(np.quantile(by_group, 0.25))
