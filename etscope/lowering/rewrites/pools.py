"""An average pool that counts its padding becomes a pad and a pool with none.

It is float32, on a batch of images, with no `ceil_mode` and no divisor of its own.
"""

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    x, kernel, padding = operands(node)[0], argument(node, "kernel_size"), argument(node, "padding")
    if not is_float(x) or len(shape(x)) != 4 or not any(padding) or not argument(node, "count_include_pad"):
        return None
    if argument(node, "ceil_mode") or argument(node, "divisor_override"):
        return None
    padded = editor.call(aten.constant_pad_nd.default, x, [padding[-1]] * 2 + [padding[0]] * 2, 0.0)
    return editor.call(aten.avg_pool2d.default, padded, kernel, argument(node, "stride") or kernel)


REWRITE = Rewrite(
    name="pools", summary="an average pool's padding becomes a pad", targets=[aten.avg_pool2d.default], replace=_replace
)
