"""An expand, such as that of keys for grouped queries, becomes a product with ones.

It is float32, keeps its rank, and grows to fixed sizes.
"""

import math

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, operands, same_size, shape

_MOST_ONES = 4096  # They are stored in the program.


def _replace(editor: Editor, node: Node) -> Node | None:
    x = operands(node)[0]
    if not is_float(x, node) or len(shape(x)) != len(shape(node)):
        return None
    growth = [1 if same_size(before, after) else after for before, after in zip(shape(x), shape(node), strict=True)]
    if not all(isinstance(size, int) for size in growth) or not 1 < math.prod(growth) <= _MOST_ONES:
        return None
    return editor.call(aten.mul.Tensor, x, editor.once(tuple(growth), lambda: editor.store(torch.ones(growth))))


REWRITE = Rewrite(
    name="broadcasts", summary="an expand becomes a product with ones", targets=[aten.expand.default], replace=_replace
)
