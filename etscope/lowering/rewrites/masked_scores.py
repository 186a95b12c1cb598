"""Mask the scores of a hand-written attention with arithmetic, since XNNPACK has no `where`.

They come from a matrix product, and so are taken to be finite; they go into a softmax; and the mask is smaller.
"""

import math
from functools import partial

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, is_number, operands, same_shape, shape

_PRODUCTS = (aten.matmul.default, aten.bmm.default)
_BETWEEN = (aten.mul.Tensor, aten.div.Tensor, aten.view.default, aten._unsafe_view.default)
_SOFTMAXES = (aten.softmax.int, aten._softmax.default)


def _replace(editor: Editor, node: Node) -> Node | None:
    scores, mask, fill = operands(node)
    if isinstance(fill, Node):
        fill = editor.evaluate(fill).item() if editor.is_constant(fill) else None
    if not is_number(fill) or not is_float(scores) or not same_shape(shape(scores), shape(node)):
        return None
    feeds_softmax = all(user.target in _SOFTMAXES for user in node.users)
    if same_shape(shape(mask), shape(node)) or not _are_scores(scores) or not feeds_softmax:
        return None
    keep, add = editor.once((mask, fill), partial(_terms, editor, mask, fill))
    return editor.call(aten.add.Tensor, scores if math.isinf(fill) else editor.call(aten.mul.Tensor, scores, keep), add)


def _terms(editor: Editor, mask: Node, fill: float) -> tuple[Node, Node]:
    zero, one, filler = (editor.store(torch.tensor(float(number))) for number in (0, 1, fill))
    return editor.call(aten.where.self, mask, zero, one), editor.call(aten.where.self, mask, filler, zero)


def _are_scores(node: Node) -> bool:
    while node.target in _BETWEEN and not isinstance(node.args[1], Node):
        node = operands(node)[0]
    return node.target in _PRODUCTS


REWRITE = Rewrite(
    name="masked-scores",
    summary="masked_fill before a softmax becomes a product and a sum",
    targets=(aten.masked_fill.Scalar, aten.masked_fill.Tensor),
    replace=_replace,
)
