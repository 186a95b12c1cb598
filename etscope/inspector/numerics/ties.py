"""Integers and booleans must be equal, except where a tie or a boundary leaves two right answers."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch

from etscope.etrecord.graph import Graph, Node
from etscope.inspector.numerics.reference import NodeSpan
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values

_MARGIN = 2.0  # Two scores can each be off, in opposite directions.


@dataclass(frozen=True)
class ChoosingOp:
    """An op that gives the positions of the best scores, such as an argmax or a top-k."""

    node: Node
    scores: str  # The value that it chooses among.
    indices: str


def choice_behind(graph: Graph, name: str, span: NodeSpan) -> ChoosingOp | None:
    """Return the choice whose indices the value is, perhaps reshaped or converted."""
    node = graph.producers.get(name)
    while node in span.nodes and node and node.operator in kinds.KEEP_ORDER:
        name = node.inputs[0]
        node = graph.producers.get(name)
    if node is None or node not in span.nodes or node.operator not in kinds.CHOICES or name != node.outputs[-1]:
        return None
    return ChoosingOp(node, node.inputs[0], name)


def count_wrong(
    actual: torch.Tensor, name: str, exact: Values, choice: ChoosingOp | None, trials: Iterable[Values]
) -> int:
    """Count the elements that no rounding accounts for. `exact` and each trial hold `name` and the choice's values."""
    wrong = actual != exact[name]
    if choice:
        wrong &= ~_ties(actual, exact, choice, 0.0)
    for trial in trials:
        if not wrong.any():
            break
        if choice and trial[choice.scores].shape == exact[choice.scores].shape:
            drift = (trial[choice.scores].double() - exact[choice.scores].double()).abs().nan_to_num(0, 0)
            wrong &= ~_ties(actual, exact, choice, drift)
        elif trial[name].shape == actual.shape:
            wrong &= actual != trial[name]
    return int(wrong.sum())


def _ties(actual: torch.Tensor, exact: Values, choice: ChoosingOp, drift: torch.Tensor | float) -> torch.Tensor:
    """Mark where the score at the device's index is as good as the one at the reference's."""
    rows = _as_rows(choice.node, exact[choice.scores].double())
    drifts = _as_rows(choice.node, torch.as_tensor(drift).expand(exact[choice.scores].shape))
    wanted = exact[choice.indices]
    expected = _index_rows(choice.node, wanted, exact[choice.scores], rows)
    picked = _index_rows(choice.node, actual.reshape(wanted.shape).long(), exact[choice.scores], rows)
    if picked.min() < 0 or picked.max() >= rows.shape[-1]:
        return torch.zeros(actual.shape, dtype=torch.bool)
    gap = (rows.gather(-1, picked) - rows.gather(-1, expected)).abs().nan_to_num(0)
    tied = gap <= _MARGIN * drifts.amax(-1, keepdim=True)
    if choice.node.operator not in kinds.POOLS:  # Only windows that overlap may give one index twice.
        tied &= (picked.sort(-1).values.diff(dim=-1) != 0).all(-1, keepdim=True)
    return _from_rows(choice.node, tied, wanted, exact[choice.scores]).reshape(actual.shape)


def _dimension(node: Node) -> int | None:
    return node.argument("dim", None if node.op in ("argmax", "argmin") else -1)


def _as_rows(node: Node, scores: torch.Tensor) -> torch.Tensor:
    """Arrange the scores with the candidates of each choice along the last dimension."""
    if node.operator in kinds.POOLS:
        return scores.flatten(-2)
    dimension = _dimension(node)
    return scores.reshape(-1) if dimension is None or not scores.dim() else scores.movedim(dimension, -1)


def _index_rows(node: Node, indices: torch.Tensor, scores: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
    if _keeps_its_dimension(node, indices, scores):
        return indices.movedim(_dimension(node) or 0, -1)
    return indices.reshape(*rows.shape[:-1], -1)


def _from_rows(node: Node, rows: torch.Tensor, indices: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return rows.movedim(-1, _dimension(node) or 0) if _keeps_its_dimension(node, indices, scores) else rows


def _keeps_its_dimension(node: Node, indices: torch.Tensor, scores: torch.Tensor) -> bool:
    is_along_one = node.operator not in kinds.POOLS and _dimension(node) is not None
    return is_along_one and scores.dim() > 0 and indices.dim() == scores.dim()
