"""Between a quantize node's integers and the real numbers that they stand for."""

import torch

from etscope.etrecord.graph import Node, Ref
from etscope.runtime.graph_runner import Values


def affine_of(node: Node, values: Values, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The scale and zero point of a quantize node, shaped to broadcast against its result `like`."""

    def parameter(*names: str) -> torch.Tensor:
        value = next((found for name in names if (found := node.argument(name)) is not None), 0)
        tensor = torch.as_tensor(values[value.name] if isinstance(value, Ref) else value).float()
        if tensor.numel() == 1:
            return tensor.reshape(())
        if (axis := node.argument("axis")) is not None:
            return tensor.reshape([-1 if each == axis % like.dim() else 1 for each in range(like.dim())])
        blocks = node.argument("block_size") or [*[1] * (like.dim() - 1), like.shape[-1]]
        tensor = tensor.reshape([size // block for size, block in zip(like.shape, blocks, strict=True)])
        for axis, block in enumerate(blocks):
            tensor = tensor.repeat_interleave(block, axis) if tensor.shape[axis] > 1 and block > 1 else tensor
        return tensor

    return parameter("scale", "scales"), parameter("zero_point", "zero_points")


def is_quantizer(node: Node) -> bool:
    return node.op.startswith("quantize_")
