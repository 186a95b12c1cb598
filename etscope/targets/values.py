"""A call's inputs and outputs. Values that come from files stay plain data, so a run on a device imports no torch."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from etscope.files.blob import Blob
from etscope.program.model import Method, Tensor, Value
from etscope.program.signature import cache_position
from etscope.tensors.data import TensorData, type_of
from etscope.tensors.dtypes import DType


@dataclass(frozen=True, kw_only=True)
class NextToken:
    """Stands among a call's inputs for the best token of the call before it."""

    dtype: DType
    rank: int

    def holding(self, token: int) -> TensorData:
        return TensorData.from_numpy(np.full([1] * self.rank, token, self.dtype.storage))


_PLAIN = TensorData | NextToken | Blob | int | float | str | None


def best_token(first_output: Any) -> int:
    """Return the best token at the last position of logits, or the token itself if the method returns that."""
    (data,) = as_data(first_output)
    array = data.numpy() if isinstance(data, TensorData) else np.asarray(data)
    if array.dtype.kind != "f":
        return int(array.flat[-1])
    return int(array.reshape(-1, array.shape[-1])[-1].argmax())


def leaves(values: Any) -> list[Any]:
    """Flatten nested values into a list. A tensor is TensorData, or torch's own."""
    if isinstance(values, _PLAIN):
        return [values]
    if type(values) in (list, tuple):
        return [leaf for value in values for leaf in leaves(value)]
    if type(values) is dict:
        return leaves(list(values.values()))
    from etscope.runtime.signature import flatten

    return flatten(values)


def as_data(values: Any) -> list[Any]:
    """Flatten values as `leaves` does, and make every tensor contiguous TensorData."""
    return [_as_data(value) if type_of(value) else value for value in leaves(values)]


def from_saved(method: Method, indices: tuple[int, ...], saved: list[Any]) -> list[Any]:
    """Undo what .npz files do to values: a scalar becomes an array, and bfloat16 is widened."""
    values = leaves(saved)
    for position, (index, value) in enumerate(zip(indices, values, strict=False)):
        values[position] = _restored(method.values[index], value)
    return values


def made_up_inputs(method: Method) -> list[Any]:
    """Return ones, as `executor_runner` does. Positions count from 0, since ones could overrun a cache."""
    position = cache_position(method)
    inputs: list[Any] = []
    for place, index in enumerate(method.inputs):
        spec = method.values[index]
        if isinstance(spec, Tensor):
            numbers = np.arange(spec.type.numel) if place == position else np.ones(spec.type.numel, np.float32)
            inputs.append(tensor_of(numbers.reshape(spec.shape), spec.dtype))
        else:
            inputs.append(spec)
    return inputs


def tensor_of(numbers: np.ndarray, dtype: DType) -> TensorData:
    if not _numpy_lacks(dtype):
        return TensorData.from_numpy(numbers.astype(dtype.storage), dtype)
    from etscope.tensors.torch_bridge import from_torch, to_torch, torch_dtype

    return from_torch(to_torch(TensorData.from_numpy(numbers)).to(torch_dtype(dtype)))


def _numpy_lacks(dtype: DType) -> bool:
    return dtype.is_float and np.dtype(dtype.storage).kind != "f"


def _as_data(tensor: Any) -> TensorData:
    if isinstance(tensor, TensorData):
        return TensorData.from_numpy(tensor.bits(), tensor.dtype)
    from etscope.tensors.torch_bridge import from_torch

    return from_torch(tensor)


def _restored(spec: Value, saved: Any) -> Any:
    given = type_of(saved)
    if given is None:
        return saved
    if not isinstance(spec, Tensor):
        return _as_data(saved).numpy().item() if given.numel == 1 else saved
    if _numpy_lacks(spec.dtype) and "float" in given.dtype and given.dtype != spec.dtype.name:
        return tensor_of(_as_data(saved).numpy(), spec.dtype)
    return saved
