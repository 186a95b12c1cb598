"""Experiments on the reference: would this fault have given the device's result?"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from etscope.accuracy.levels import LEVELS, Precision, coarsest
from etscope.accuracy.measure import compare, snr_db
from etscope.etrecord.graph import Node
from etscope.inspector.numerics.match import read_as
from etscope.inspector.numerics.reference import NodeSpan
from etscope.inspector.numerics.score import TensorCase
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values

_CLEARLY_CLOSER_DB = 10.0
_LARGEST_HALF = torch.finfo(torch.float16).max
_FEW_INTEGERS = 8  # So few can be equal by chance.


@dataclass(frozen=True)
class InputLayout:
    inputs: Values  # As the runtime would have read them.
    description: str


def reproduces(case: TensorCase, changed: Values) -> bool:
    """Whether the span gives the runtime's result when it starts from these values instead."""
    result = case.reference.try_span(case.span, case.roots() | changed, [case.name]).get(case.name)
    if not isinstance(result, torch.Tensor):
        return False
    difference = compare(case.actual, case.affine.to_real(result) if case.affine else result)
    if not case.expected.is_floating_point():
        return difference.max_abs_error == 0 and result.numel() > _FEW_INTEGERS
    return difference.snr_db >= _convincing_db(case)


def _convincing_db(case: TensorCase) -> float:
    """Return the SNR that a hypothesis must reach: the format's floor, and clearly more than the reference's."""
    levels = LEVELS[coarsest([case.reference.precision_of(case.span), case.backend_precision])]
    return max(levels.floor, case.difference.snr_db + _CLEARLY_CLOSER_DB)


def other_layouts(inputs: Values) -> Iterator[InputLayout]:
    """Yield other layouts of each input alone, and then of all inputs of one rank together."""
    tensors = {name: value for name, value in inputs.items() if isinstance(value, torch.Tensor) and value.dim() > 1}
    groups = [[name] for name in tensors]
    ranks = {tensor.dim() for tensor in tensors.values()}
    of_one_rank = ([name for name, tensor in tensors.items() if tensor.dim() == rank] for rank in sorted(ranks))
    groups += [names for names in of_one_rank if len(names) > 1]
    for names in groups:
        subject = " and ".join(names)
        for words, order in _orders(tensors[names[0]].dim()).items():
            lying = {name: tensors[name].permute(order).reshape(tensors[name].shape) for name in names}
            yield InputLayout(lying, f"{subject} lay in memory {words}, and was read in the plain order")
            read = {name: read_as(tensors[name], order) for name in names}
            yield InputLayout(read, f"{subject} lay in memory in the plain order, and was read {words}")


def output_layout(case: TensorCase) -> str | None:
    """Describe the order in which the result's bytes must lie for it to be right."""
    needed = _convincing_db(case)
    orders = _orders(case.actual.dim()) if case.actual.dim() > 1 and case.actual.shape == case.expected.shape else {}
    fitting = (words for words, order in orders.items() if snr_db(read_as(case.actual, order), case.expected) >= needed)
    return next(fitting, None)


def _orders(rank: int) -> dict[str, tuple[int, ...]]:
    """Return the orders that transposing, image libraries and column-major languages leave."""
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


def overflowing_node(case: TensorCase) -> Node | None:
    """Return the first node whose sums would not fit float16, if the result is as wrong as that would make it."""
    reference = case.reference
    if reference.precision_of(case.span) is not Precision.HALF:
        return None
    if case.difference.score_db >= LEVELS[Precision.HALF].floor:
        return None
    values = case.roots()
    for node in case.span.nodes:
        inputs = {name: values.get(name) for name in node.inputs}
        values |= reference.try_span(NodeSpan((node,), frozenset(inputs)), inputs, node.outputs)
        results = [values.get(name) for name in node.outputs]
        tensors = [value for value in inputs.values() if isinstance(value, torch.Tensor)]
        halves = [tensor for tensor in tensors if tensor.dtype == torch.float16 and tensor.numel()]
        if _overflows(node, halves, results):
            return node
    return None


def _overflows(node: Node, inputs: list[torch.Tensor], results: list[torch.Tensor | None]) -> bool:
    outputs = [result for result in results if isinstance(result, torch.Tensor) and result.numel()]
    if not inputs or not outputs or not all(tensor.isfinite().all() for tensor in inputs):
        return False
    data = inputs[0].float()
    if node.operator in kinds.SUMS_OF_SQUARES:
        # Its statistics, or else its result, have an element for each sum.
        sums = min(output.numel() for output in outputs)
        sums = sums if sums < data.numel() else data.numel() // data.shape[-1]
        return float(data.square().sum()) / sums > _LARGEST_HALF or float(data.abs().max()) ** 2 > _LARGEST_HALF
    if node.operator in kinds.MEANS:
        return float(outputs[0].float().abs().max()) * data.numel() / outputs[0].numel() > _LARGEST_HALF
    return bool(outputs[0].isinf().any())
