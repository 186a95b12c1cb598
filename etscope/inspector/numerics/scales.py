"""Convert between a quantize node's integers and the real numbers that they stand for."""

from dataclasses import dataclass

import torch

from etscope.etrecord.graph import Graph, Node, Ref
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values


@dataclass(frozen=True)
class Affine:
    """A scale and a zero point, shaped to broadcast against the quantized tensor."""

    scale: torch.Tensor
    zero_point: torch.Tensor

    def to_real(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if tensor.is_floating_point() else (tensor.float() - self.zero_point) * self.scale

    def to_steps(self, tensor: torch.Tensor) -> torch.Tensor:
        return (tensor / self.scale + self.zero_point).round() if tensor.is_floating_point() else tensor


def affine_of(node: Node, values: Values, like: torch.Tensor) -> Affine:
    """Read the parameters of a quantize or dequantize node whose result is shaped `like` this."""
    scale = _parameter(node, values, like, "scale", "scales")
    return Affine(scale, _parameter(node, values, like, "zero_point", "zero_points"))


def is_quantizer(node: Node) -> bool:
    return node.operator in kinds.QUANTIZE


def quantizer_behind(graph: Graph, name: str) -> Node | None:
    """Return the node that made these integers, if they have only been moved since and share one fixed scale."""
    node = graph.producers.get(name)
    while node and node.operator in kinds.COPIES and node.inputs:
        node = graph.producers.get(node.inputs[0])
    return node if node and is_quantizer(node) and isinstance(node.argument("scale"), float) else None


def _parameter(node: Node, values: Values, like: torch.Tensor, *names: str) -> torch.Tensor:
    given = [node.argument(name) for name in names]
    value = next((argument for argument in given if argument is not None), 0)
    tensor = torch.as_tensor(values[value.name] if isinstance(value, Ref) else value).float()
    if tensor.numel() == 1:
        return tensor.reshape(())
    if node.op.endswith("per_tensor"):  # It has a scale for each row, as the reference runs it for XNNPACK.
        return tensor
    axis = node.argument("axis")
    if axis is not None:
        return tensor.reshape([-1 if dimension == axis % like.dim() else 1 for dimension in range(like.dim())])
    one_row = [*[1] * (like.dim() - 1), node.argument("group_size") or like.shape[-1]]
    blocks = [min(block, size) for block, size in zip(node.argument("block_size") or one_row, like.shape, strict=True)]
    tensor = tensor.reshape([size // block for size, block in zip(like.shape, blocks, strict=True)])
    for axis, block in enumerate(blocks):
        if tensor.shape[axis] > 1 and block > 1:
            tensor = tensor.repeat_interleave(block, axis)
    return tensor
