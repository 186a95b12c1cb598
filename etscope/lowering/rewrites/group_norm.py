"""A group norm becomes means by channel, and then by group with a 1x1 convolution, so that it stays channels-last.

It is float32, with a fixed number of channels. It subtracts the mean before it squares, as torch's own does.
"""

import math

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .means import mean_of_channels
from .nodes import argument, aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    x, groups = operands(node)[:2]
    batch, channels, *space = shape(x)
    if not is_float(x) or not isinstance(channels, int) or not space:
        return None
    size = channels // groups
    averaging = editor.once((channels, size), lambda: editor.store(torch.full((channels, size, 1, 1), 1 / size)))

    def mean_of_groups(image: Node) -> Node:
        means = mean_of_channels(editor, image)
        if size == 1:
            return means
        return editor.call(aten.conv2d.default, means, averaging, None, [1, 1], [0, 0], [1, 1], groups)

    image = x if len(space) == 2 else editor.reshape(x, [batch, channels, math.prod(space), 1])
    centred = editor.call(aten.sub.Tensor, image, mean_of_groups(image))
    variance = mean_of_groups(editor.call(aten.mul.Tensor, centred, centred))
    scale = editor.call(aten.rsqrt.default, editor.call(aten.add.Tensor, variance, argument(node, "eps")))
    if (weight := argument(node, "weight")) is not None:
        scale = editor.call(aten.mul.Tensor, scale, _by_channel(editor, weight))
    image = editor.call(aten.mul.Tensor, centred, scale)
    if (bias := argument(node, "bias")) is not None:
        image = editor.call(aten.add.Tensor, image, _by_channel(editor, bias))
    return image if len(space) == 2 else editor.reshape(image, shape(x))


def _by_channel(editor: Editor, node: Node) -> Node:
    if editor.is_constant(node):
        return editor.store(editor.evaluate(node).reshape(1, -1, 1, 1), like=node)
    return editor.reshape(node, [1, *shape(node), 1, 1])


REWRITE = Rewrite(
    name="group-norm",
    summary="a group norm becomes means and products that stay channels-last",
    targets=[aten.group_norm.default],
    replace=_replace,
)
