"""A softmax over another dimension than the last goes between two transposes.

It is float32 on both sides.
"""

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    x, axis = operands(node)[:2]
    if not is_float(x, node) or not shape(x) or axis % len(shape(x)) == len(shape(x)) - 1:
        return None
    weights = editor.call(aten.softmax.int, editor.call(aten.transpose.int, x, axis, -1), -1)
    return editor.call(aten.transpose.int, weights, axis, -1)


REWRITE = Rewrite(
    name="softmax",
    summary="a softmax is taken over the last dimension",
    targets=(aten.softmax.int, aten._softmax.default),
    replace=_replace,
)
