"""A view's one dynamic size is written as -1, since XNNPACK takes no size that the program computes.

It is float32, and all its other sizes are fixed.
"""

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    x = operands(node)[0]
    if not is_float(x, node) or len(node.all_input_nodes) == 1:
        return None
    return editor.reshape(x, shape(node)) if sum(not isinstance(size, int) for size in shape(node)) <= 1 else None


REWRITE = Rewrite(
    name="dynamic-views",
    summary="a view's one dynamic size is written as -1",
    targets=(aten.view.default, aten._unsafe_view.default),
    replace=_replace,
)
