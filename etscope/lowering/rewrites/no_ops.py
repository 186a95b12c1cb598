"""Drop an op that returns its input as it is, which lowering would turn into a copy.

The result has the input's shape and type at every size. A clone stays if it changes the layout, or shields state.
"""

import operator

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, operands, same_shape, same_size, shape, value_of

_KEEP_VALUES = (
    aten.expand.default,
    aten.alias.default,
    aten.detach.default,
    aten.slice.Tensor,
    aten.repeat.default,
    aten.type_as.default,
)
_COPIES = (aten.clone.default, aten._to_copy.default)
_PADS = (aten.pad.default, aten.constant_pad_nd.default)


def _replace(editor: Editor, node: Node) -> Node | None:
    source = operands(node)[0]
    if node.target == aten.cat.default:
        filled = [piece for piece in source if not any(same_size(size, 0) for size in shape(piece))]
        source = filled[0] if len(filled) == 1 else None
    if source is None or not same_shape(shape(source), shape(node)) or value_of(source).dtype != value_of(node).dtype:
        return None
    if node.target in _PADS and not all(type(width) is int and width == 0 for width in operands(node)[1]):
        return None
    if node.target in _COPIES and not same_shape(value_of(source).stride(), value_of(node).stride()):
        return None
    return None if _is_view_of_state(editor, source) else source


def _is_view_of_state(editor: Editor, node: Node) -> bool:
    while getattr(node.target, "is_view", False) or node.target is operator.getitem:
        node = operands(node)[0]
    signature = editor.program.graph_signature
    name = signature.inputs_to_buffers.get(node.name, node.name)
    return name in (*signature.buffers_to_mutate.values(), *signature.user_inputs_to_mutate.values())


REWRITE = Rewrite(
    name="no-ops",
    summary="expands, clones, slices and pads that change nothing are dropped",
    targets=(*_KEEP_VALUES, *_COPIES, *_PADS, aten.cat.default),
    replace=_replace,
)
