"""Nearest upsampling becomes a product with ones, in the channels-last order that XNNPACK's convolutions use.

It is float32, by whole factors, on images of a fixed size.
"""

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    x = operands(node)[0]
    (batch, channels, height, width), (high, wide) = shape(x), shape(node)[2:]
    if not is_float(x) or not all(isinstance(size, int) for size in (channels, height, width, high, wide)):
        return None
    if high % height or wide % width or any(factor != int(factor) for factor in argument(node, "scale_factors") or ()):
        return None
    pixels = editor.reshape(editor.call(aten.permute.default, x, [0, 2, 3, 1]), [batch * height, 1, width, 1, channels])
    pixels = editor.call(aten.mul.Tensor, pixels, editor.store(torch.ones(1, high // height, 1, wide // width, 1)))
    return editor.call(aten.permute.default, editor.reshape(pixels, [batch, high, wide, channels]), [0, 3, 1, 2])


REWRITE = Rewrite(
    name="upsampling",
    summary="nearest upsampling becomes a product with ones",
    targets=[aten.upsample_nearest2d.vec],
    replace=_replace,
)
