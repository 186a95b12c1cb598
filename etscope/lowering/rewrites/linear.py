"""A product with a constant matrix becomes a linear layer with a stored weight, which XNNPACK packs once.

It is float32, with no factors of its own, and its bias is one constant row.
"""

from functools import partial

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    is_linear = node.target == aten.linear.default
    if node.target == aten.addmm.default:
        bias, x, matrix = operands(node)
    else:
        x, matrix, bias = *operands(node)[:2], argument(node, "bias") if is_linear else None
    if not is_float(x, matrix) or len(shape(matrix)) != 2 or len(shape(x)) < 2 or not editor.is_constant(matrix):
        return None
    if bias is not None and not (editor.is_constant(bias) and shape(bias) == shape(node)[-1:]):
        return None
    is_stored = matrix.op == "placeholder" and (bias is None or bias.op == "placeholder")
    if (is_linear and is_stored) or (node.kwargs and not is_linear):
        return None
    weight = editor.once((matrix, is_linear), partial(_stored, editor, matrix, transposed=not is_linear))
    return editor.call(aten.linear.default, x, weight, bias and _stored(editor, bias, transposed=False))


def _stored(editor: Editor, node: Node, *, transposed: bool) -> Node:
    """A weight that is only transposed back, as a tied one is, is not stored again."""
    value = editor.evaluate(node).t() if transposed else editor.evaluate(node)
    for source in editor.sources(node):
        if source.op == "placeholder" and editor.evaluate(source).is_set_to(value) and value.is_contiguous():
            return source
    return editor.store(value, like=node)


REWRITE = Rewrite(
    name="linear",
    summary="a product with a stored matrix becomes a linear layer",
    targets=(aten.addmm.default, aten.mm.default, aten.matmul.default, aten.linear.default),
    replace=_replace,
)
