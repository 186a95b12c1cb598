"""Attention as two batched products and a softmax, with its guard for wholly masked rows computed once.

Torch's own decomposition looks for such rows among the scores, for every head of every block. With finite scores the
mask alone says which they are. It is float32, has no dropout, and keys and values have the same batch.
"""

import math
from functools import partial

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, operands, same_shape, same_size, shape, value_of

_SMALL = 1e30  # Added to the lowest float32, less than this cannot make it infinite.


def _replace(editor: Editor, node: Node) -> Node | None:
    query, key, value = operands(node)[:3]
    mask, scale = argument(node, "attn_mask"), argument(node, "scale")
    if argument(node, "dropout_p") or not is_float(query, key, value) or not _heads_fit(query, key, value):
        return None
    *batch, rows, width = shape(query)
    if not isinstance(width, int) or isinstance(scale, Node) or (mask is not None and not _is_plain_mask(mask)):
        return None
    bias, guard = None, None
    if argument(node, "is_causal"):
        bias = editor.once((str(rows), str(shape(key)[-2])), partial(_causal_bias, editor, query, key))
    elif mask is not None:
        bias, guard = editor.once(mask, partial(_bias_and_guard, editor, mask))

    # Query heads that share a key become more rows of one product, so the keys are not copied for each.
    groups, columns = math.prod(shape(key)[:-2]), shape(key)[-2]
    group_rows = rows if same_shape(batch, shape(key)[:-2]) else rows * (batch[-1] // shape(key)[-3])
    scale = width**-0.5 if scale is None else scale
    query = query if scale == 1 else editor.call(aten.mul.Tensor, query, float(scale))
    key = editor.reshape(editor.call(aten.transpose.int, key, -1, -2), [groups, width, columns])
    scores = editor.call(aten.bmm.default, editor.reshape(query, [groups, group_rows, width]), key)
    if bias is not None:
        scores = editor.call(aten.add.Tensor, editor.reshape(scores, [*batch, rows, columns]), bias)
        scores = editor.reshape(scores, [groups, group_rows, columns])
    weights = editor.call(aten.softmax.int, scores, -1)
    result = editor.call(aten.bmm.default, weights, editor.reshape(value, [groups, columns, shape(value)[-1]]))
    result = editor.reshape(result, shape(node))
    return result if guard is None else editor.call(aten.mul.Tensor, result, guard)


def _heads_fit(query: Node, key: Node, value: Node) -> bool:
    if not 2 < len(shape(query)) == len(shape(key)) or not same_shape(shape(key)[:-1], shape(value)[:-1]):
        return False
    heads, key_heads = shape(query)[-3], shape(key)[-3]
    are_grouped = isinstance(heads, int) and isinstance(key_heads, int) and heads % key_heads == 0
    return same_shape(shape(query)[:-3], shape(key)[:-3]) and (same_size(heads, key_heads) or are_grouped)


def _is_plain_mask(mask: Node) -> bool:
    return bool(shape(mask)) and (is_float(mask) or value_of(mask).dtype == torch.bool)


def _causal_bias(editor: Editor, query: Node, key: Node) -> Node:
    """Every row keeps the first column, so there is no guard."""

    def positions(tensor: Node) -> Node:
        size = shape(tensor)[-2]
        if not isinstance(size, int):
            size = editor.call(aten.sym_size.int, tensor, len(shape(tensor)) - 2)
        return editor.call(aten.arange.default, size)

    rows, columns = positions(query), positions(key)
    is_visible = editor.call(aten.ge.Tensor, editor.call(aten.unsqueeze.default, rows, 1), columns)
    return _choose(editor, is_visible, 0, -math.inf)


def _bias_and_guard(editor: Editor, mask: Node) -> tuple[Node, Node | None]:
    """Return what to add to the scores, and a factor that zeroes wholly masked rows (None if there are none)."""
    while mask.target == aten.expand.default and shape(operands(mask)[0]):
        mask = operands(mask)[0]
    is_bool = value_of(mask).dtype == torch.bool
    bias = _choose(editor, mask, 0, -math.inf) if is_bool else mask
    allowed = mask if is_bool else editor.call(aten.ne.Scalar, _without_finite_terms(editor, mask), -math.inf)
    has_any = editor.call(aten.any.dim, allowed, -1, True)
    if editor.is_constant(has_any) and editor.evaluate(has_any).all():
        return bias, None
    # A masked row is left unmasked, or its softmax would be NaN.
    bias = editor.call(aten.maximum.default, bias, _choose(editor, has_any, -math.inf, 0))
    return bias, _choose(editor, has_any, 1, 0)


def _without_finite_terms(editor: Editor, mask: Node) -> Node:
    """A stored bias for each head masks nothing, and is far larger than the mask that is added to it."""
    if mask.target == aten.add.Tensor and not mask.kwargs and is_float(*mask.args):
        for term, other in (operands(mask), operands(mask)[::-1]):
            if editor.is_constant(term) and shape(other) and editor.evaluate(term).abs().max() < _SMALL:
                return other
    return mask


def _choose(editor: Editor, condition: Node, if_true: float, if_false: float) -> Node:
    numbers = (editor.once(value, partial(editor.store, torch.tensor(float(value)))) for value in (if_true, if_false))
    return editor.call(aten.where.self, condition, *numbers)


REWRITE = Rewrite(
    name="attention",
    summary="attention's guard for wholly masked rows is computed once, from the mask",
    targets=[aten.scaled_dot_product_attention.default],
    replace=_replace,
    takes_any_node=True,
)
