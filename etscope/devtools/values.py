"""Stored values as the torch objects that scripts expect."""

from typing import Any

from etscope.tensors.data import TensorData


def as_torch(value: Any) -> Any:
    """Tensors are copied, so that a script may write to them."""
    if isinstance(value, TensorData):
        from etscope.tensors.torch_bridge import to_torch

        return to_torch(value).clone()
    if isinstance(value, dict):
        return {key: as_torch(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(as_torch, value))
    return value
