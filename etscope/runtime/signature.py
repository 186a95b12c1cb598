"""A call's values as torch takes them."""

from typing import Any

import numpy as np
import torch

from etscope.program.model import Method, Tensor
from etscope.runtime.torch_internals import pytree
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch, torch_dtype


def flatten(values: Any) -> list[Any]:
    """Flatten nested values into a list of torch tensors and scalars."""
    return [_as_torch(value) for value in pytree.tree_leaves(values)]


def placeholder_inputs(method: Method) -> list[Any]:
    """Make inputs of all ones, as `executor_runner` does."""
    specs = [method.values[index] for index in method.inputs]
    return [
        torch.ones(spec.shape, dtype=torch_dtype(spec.dtype)) if isinstance(spec, Tensor) else spec for spec in specs
    ]


def _as_torch(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        in_native_byte_order = np.array(value, value.dtype.newbyteorder("="))
        return torch.from_numpy(in_native_byte_order)
    return to_torch(value) if isinstance(value, TensorData) else value
