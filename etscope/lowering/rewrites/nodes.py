"""What rewrites ask of a node."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

aten = torch.ops.aten
_MOST_DIMENSIONS = 6  # Of a tensor in XNNPACK.


def value_of(node: Node) -> Any:
    """Return the node's fake tensor, which has its shape and type."""
    return node.meta.get("val")


def shape(node: Node) -> list[Any]:
    return list(getattr(value_of(node), "shape", ()))


def argument(node: Node, name: str) -> Any:
    schema = node.target._schema  # type: ignore[union-attr]
    place, declared = next(pair for pair in enumerate(schema.arguments) if pair[1].name == name)
    return node.args[place] if place < len(node.args) else node.kwargs.get(name, declared.default_value)


def operands(node: Node) -> tuple[Any, ...]:
    return node.args


def is_float(*nodes: Any) -> bool:
    """Whether all are float32, not empty, of sizes that no data decides, and of a rank that XNNPACK takes."""
    values = [value_of(node) if isinstance(node, Node) else None for node in nodes]
    return all(
        isinstance(value, torch.Tensor)
        and value.dtype == torch.float32
        and value.dim() <= _MOST_DIMENSIONS
        and all(size > 0 if isinstance(size, int) else size.node.hint is not None for size in value.shape)
        for value in values
    )


def is_static(node: Node) -> bool:
    tensors = filter(torch.is_tensor, pytree.tree_leaves(value_of(node)))
    return all(isinstance(size, int) for tensor in tensors for size in tensor.shape)


def same_size(first: Any, second: Any) -> bool:
    """Whether they are equal at every size that the program takes."""
    return bool(statically_known_true(first == second))


def same_shape(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return len(first) == len(second) and all(map(same_size, first, second))


def is_number(value: Any) -> bool:
    return type(value) in (int, float)
