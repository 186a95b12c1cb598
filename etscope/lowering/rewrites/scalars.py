"""Arithmetic with a number becomes arithmetic with a stored tensor, the only form that XNNPACK takes.

It is float32, with no `alpha`.
"""

from typing import Any

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, is_number, operands, shape

_WITH_TENSOR: dict[Any, Any] = {
    aten.add.Scalar: aten.add.Tensor,
    aten.sub.Scalar: aten.sub.Tensor,
    aten.mul.Scalar: aten.mul.Tensor,
    aten.div.Scalar: aten.div.Tensor,
}
_NUMBER_FIRST: dict[Any, Any] = {aten.rsub.Scalar: aten.sub.Tensor, aten.reciprocal.default: aten.div.Tensor}


def _replace(editor: Editor, node: Node) -> Node | None:
    x, target = operands(node)[0], node.target
    numbers = [1] if target == aten.reciprocal.default else operands(node)[1:]
    if not is_float(x) or not shape(x) or node.kwargs or len(numbers) != 1 or not is_number(numbers[0]):
        return None
    number = editor.store(torch.tensor([float(numbers[0])]))
    if target in _NUMBER_FIRST:
        return editor.call(_NUMBER_FIRST[target], number, x)
    return editor.call(_WITH_TENSOR[target], x, number)


REWRITE = Rewrite(
    name="scalars",
    summary="arithmetic with a number takes it as a tensor",
    targets=(*_WITH_TENSOR, *_NUMBER_FIRST),
    replace=_replace,
)
