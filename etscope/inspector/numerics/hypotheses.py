"""Experiments on the reference: would this fault have given the device's result?"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from etscope.accuracy.levels import LEVELS, Precision, coarsest
from etscope.accuracy.measure import compare, snr_db
from etscope.etrecord.graph import Node
from etscope.inspector.numerics.match import read_as
from etscope.inspector.numerics.reference import Span
from etscope.inspector.numerics.score import Case
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values

_CLEARLY_CLOSER_DB = 10.0
_LARGEST_HALF = torch.finfo(torch.float16).max
_FEW_INTEGERS = 8  # So few can be equal by chance.


@dataclass(frozen=True)
class Layout:
    inputs: Values  # As the runtime would have read them.
    description: str


def reproduces(case: Case, changed: Values) -> bool:
    """Whether the span gives the runtime's result when it starts from these values instead."""
    result = case.reference.try_span(case.span, case.roots() | changed, [case.name]).get(case.name)
    if not isinstance(result, torch.Tensor):
        return False
    difference = compare(case.actual, case.affine.to_real(result) if case.affine else result)
    if not case.expected.is_floating_point():
        return difference.max_abs_error == 0 and result.numel() > _FEW_INTEGERS
    levels = LEVELS[coarsest([case.reference.precision_of(case.span), case.backend_precision])]
    return difference.snr_db >= max(levels.floor, case.difference.snr_db + _CLEARLY_CLOSER_DB)


def other_layouts(inputs: Values) -> Iterator[Layout]:
    """For each input alone, then for all of one rank together."""
    tensors = {name: each for name, each in inputs.items() if isinstance(each, torch.Tensor) and each.dim() > 1}
    groups = [[name] for name in tensors]
    ranks = {each.dim() for each in tensors.values()}
    of_one_rank = ([name for name, each in tensors.items() if each.dim() == rank] for rank in sorted(ranks))
    groups += [names for names in of_one_rank if len(names) > 1]
    for names in groups:
        subject = " and ".join(names)
        for words, order in _orders(tensors[names[0]].dim()).items():
            lying = {name: tensors[name].permute(order).reshape(tensors[name].shape) for name in names}
            yield Layout(lying, f"{subject} lay in memory {words}, and was read in the plain order")
            read = {name: read_as(tensors[name], order) for name in names}
            yield Layout(read, f"{subject} lay in memory in the plain order, and was read {words}")


def output_layout(case: Case) -> str | None:
    """In words, the order in which the result's bytes must lie for it to be right."""
    levels = LEVELS[coarsest([case.reference.precision_of(case.span), case.backend_precision])]
    needed = max(levels.floor, case.difference.snr_db + _CLEARLY_CLOSER_DB)
    orders = _orders(case.actual.dim()) if case.actual.dim() > 1 and case.actual.shape == case.expected.shape else {}
    fitting = (words for words, order in orders.items() if snr_db(read_as(case.actual, order), case.expected) >= needed)
    return next(fitting, None)


def _orders(rank: int) -> dict[str, tuple[int, ...]]:
    """The orders that transposing, image libraries and column-major languages leave."""
    axes = tuple(range(rank))
    orders = {
        (*axes[:-2], axes[-1], axes[-2]): "with its last two dimensions swapped",
        axes[::-1]: "in column-major order",
        (axes[-1], *axes[:-1]): "with its last dimension first",
        (*axes[1:], 0): "with its first dimension last",
    }
    if rank > 2:
        orders |= {
            (1, 0, *axes[2:]): "with its first two dimensions swapped",
            (0, axes[-1], *axes[1:-1]): "with its channels first",
            (0, *axes[2:], 1): "with its channels last",
        }
    # With one image in a batch several are the same, so the likeliest come first.
    return {words: order for order, words in reversed(orders.items())}


def overflowing_node(case: Case) -> Node | None:
    """The first node whose sums would not fit float16, if the result is as wrong as that would make it."""
    reference = case.reference
    if reference.precision_of(case.span) is not Precision.HALF:
        return None
    if case.difference.score_db >= LEVELS[Precision.HALF].floor:
        return None
    values = case.roots()
    for node in case.span.nodes:
        inputs = {name: values.get(name) for name in node.inputs}
        values |= reference.try_span(Span((node,), frozenset(inputs)), inputs, node.outputs)
        results = [values.get(name) for name in node.outputs]
        halves = [each for each in inputs.values() if isinstance(each, torch.Tensor) and each.dtype == torch.float16]
        if _overflows(node, [each for each in halves if each.numel()], results):
            return node
    return None


def _overflows(node: Node, inputs: list[torch.Tensor], results: list[torch.Tensor | None]) -> bool:
    made = [each for each in results if isinstance(each, torch.Tensor) and each.numel()]
    if not inputs or not made or not all(each.isfinite().all() for each in inputs):
        return False
    data = inputs[0].float()
    if node.operator in kinds.SUMS_OF_SQUARES:
        # Its statistics, or else its result, have an element for each sum.
        sums = min(each.numel() for each in made)
        sums = sums if sums < data.numel() else data.numel() // data.shape[-1]
        return float(data.square().sum()) / sums > _LARGEST_HALF or float(data.abs().max()) ** 2 > _LARGEST_HALF
    if node.operator in kinds.MEANS:
        return float(made[0].float().abs().max()) * data.numel() / made[0].numel() > _LARGEST_HALF
    return bool(made[0].isinf().any())
