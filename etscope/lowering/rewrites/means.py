"""A mean or a sum becomes the mean of each channel of an image, the only one that XNNPACK takes.

It is float32, over neighbouring dimensions of fixed sizes.
"""

import math

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import argument, aten, is_float, operands, shape


def _replace(editor: Editor, node: Node) -> Node | None:
    x = operands(node)[0]
    sizes = shape(x)
    if not is_float(x, node) or not shape(node) or not argument(node, "dim"):
        return None
    axes = sorted(axis % len(sizes) for axis in argument(node, "dim"))
    count, is_mean = math.prod(sizes[axis] for axis in axes), node.target == aten.mean.dim
    if axes != list(range(axes[0], axes[-1] + 1)) or not isinstance(count, int):
        return None
    if len(sizes) == 4 and axes == [2, 3]:
        if is_mean and argument(node, "keepdim"):
            return None
        image = x
    else:
        # What follows the reduced dimensions becomes the channels, which XNNPACK keeps last too.
        image = editor.reshape(x, [math.prod(sizes[: axes[0]]), count, 1, math.prod(sizes[axes[-1] + 1 :])])
        image = editor.call(aten.permute.default, image, [0, 3, 1, 2])
    result = editor.reshape(mean_of_channels(editor, image), shape(node))
    return result if is_mean else editor.call(aten.mul.Tensor, result, float(count))


def mean_of_channels(editor: Editor, image: Node) -> Node:
    return editor.call(aten.mean.dim, image, [2, 3], True)


REWRITE = Rewrite(
    name="means",
    summary="means and sums take the form of an average pool",
    targets=(aten.mean.dim, aten.sum.dim_IntList),
    replace=_replace,
)
