"""An indexed write to a fixed stretch, such as a whole cross-attention cache, becomes a concatenation.

It is float32, of fixed sizes. Its one index is constant and counts up by one, and it replaces and does not add.
"""

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, is_static, operands, shape, value_of


def _replace(editor: Editor, node: Node) -> Node | None:
    if node.target == aten.index_copy.default:
        old, axis, index, new = operands(node)
    else:
        old, indices, new = operands(node)[:3]
        axis, index = len(indices) - 1, indices[-1]
        if argument(node, "accumulate") or any(other is not None for other in indices[:-1]):
            return None
    if not is_float(old, new) or not is_static(old) or not is_static(new) or not editor.is_constant(index):
        return None
    if len(shape(index)) != 1 or shape(index) == [0] or value_of(index).dtype != torch.int64:
        return None
    places, sizes = editor.evaluate(index).tolist(), shape(old)
    start, end, axis = places[0], places[0] + len(places), axis % len(sizes)
    if start < 0 or places != list(range(start, end)) or shape(new) != [*sizes[:axis], len(places), *sizes[axis + 1 :]]:
        return None
    before = [editor.call(aten.slice.Tensor, old, axis, 0, start)] if start > 0 else []
    after = [editor.call(aten.slice.Tensor, old, axis, end, sizes[axis])] if end < sizes[axis] else []
    if not before and not after:
        return editor.call(aten.clone.default, new, memory_format=torch.contiguous_format)
    return editor.call(aten.cat.default, [*before, new, *after], axis)


REWRITE = Rewrite(
    name="overwrites",
    summary="an indexed write to a fixed stretch becomes a concatenation",
    targets=(aten.index_copy.default, aten.index_put.default),
    replace=_replace,
)
