"""Selects, splits, rolls and squeezes become slices and reshapes, which XNNPACK takes.

It is float32. A slice needs fixed sizes, and a reshape at most one that is dynamic.
"""

import math
from collections.abc import Sequence

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, is_static, operands, shape, value_of

_SPLITS = (aten.split.Tensor, aten.split_with_sizes.default, aten.unbind.int)
_RESHAPES = (aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims, aten.unsqueeze.default)


def _replace(editor: Editor, node: Node) -> Node | Sequence[Node] | None:
    x = operands(node)[0]
    if not is_float(x) or not shape(x):
        return None
    if node.target in _RESHAPES:
        suits = shape(node) and is_float(node) and sum(not isinstance(size, int) for size in shape(node)) <= 1
        return editor.reshape(x, shape(node)) if suits else None
    if not is_static(x) or len(node.all_input_nodes) > 1:
        return None
    if node.target == aten.roll.default:
        return _rolled(editor, x, argument(node, "shifts"), argument(node, "dims"))
    axis = argument(node, "dim") % len(shape(x))
    if node.target in _SPLITS:
        return _pieces(editor, x, axis, [list(piece.shape) for piece in value_of(node)])
    start = argument(node, "index") % shape(x)[axis]
    return editor.reshape(_slice(editor, x, axis, start, start + 1), shape(node)) if shape(node) else None


def _pieces(editor: Editor, x: Node, axis: int, shapes: list[list[int]]) -> list[Node] | None:
    if not all(sizes and math.prod(sizes) for sizes in shapes):
        return None
    pieces, start = [], 0
    for sizes in shapes:
        keeps_axis = len(sizes) == len(shape(x))
        end = start + (sizes[axis] if keeps_axis else 1)
        piece = _slice(editor, x, axis, start, end)
        pieces.append(piece if keeps_axis else editor.reshape(piece, sizes))
        start = end
    return pieces


def _rolled(editor: Editor, x: Node, shifts: Sequence[int], axes: Sequence[int]) -> Node | None:
    for shift, axis in zip(shifts, axes, strict=False):
        size = shape(x)[axis]
        if cut := -shift % size:
            swapped = [_slice(editor, x, axis, cut, size), _slice(editor, x, axis, 0, cut)]
            x = editor.call(aten.cat.default, swapped, axis % len(shape(x)))
    return x if axes else None


def _slice(editor: Editor, x: Node, axis: int, start: int, end: int) -> Node:
    return x if end - start == shape(x)[axis] else editor.call(aten.slice.Tensor, x, axis % len(shape(x)), start, end)


REWRITE = Rewrite(
    name="slices",
    summary="selects, splits, rolls and squeezes become slices and reshapes",
    targets=(aten.select.int, aten.roll.default, *_SPLITS, *_RESHAPES),
    replace=_replace,
)
