"""A product of two activations becomes `bmm`, without the two copies that its decomposition adds.

Both are float32, and have the same batch.
"""

import math

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, operands, same_shape, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    left, right = operands(node)
    batch = shape(left)[:-2]
    are_matrices = min(len(shape(left)), len(shape(right))) >= 2
    if not is_float(left, right) or not are_matrices or not same_shape(batch, shape(right)[:-2]):
        return None
    left, right = (editor.reshape(side, [math.prod(batch), *shape(side)[-2:]]) for side in (left, right))
    return editor.reshape(editor.call(aten.bmm.default, left, right), shape(node))


REWRITE = Rewrite(
    name="products",
    summary="a product of two activations becomes bmm, with no copies",
    targets=(aten.matmul.default, aten.mm.default),
    replace=_replace,
)
