"""Check inputs against a method's signature."""

from typing import Any

import numpy as np
import torch

from etscope.errors import UsageError
from etscope.ops import kinds
from etscope.program.model import KernelCall, Method, Tensor, Value
from etscope.program.state import mutable_buffers
from etscope.runtime.torch_internals import pytree
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch, torch_dtype

_POSITION_DTYPES = ("int32", "int64")
_SHOWN_CHARACTERS = 40  # Of a wrong value, which may be of any length.


def flatten(values: Any) -> list[Any]:
    """Nested tensors and scalars as a flat list of torch's own."""
    return [_as_torch(value) for value in pytree.tree_leaves(values)]


def from_saved(method: Method, indices: tuple[int, ...], saved: list[Any]) -> list[Any]:
    """Undo what .npz files do to values: a scalar becomes an array, and bfloat16 is widened."""
    values = flatten(saved)
    for position, (index, value) in enumerate(zip(indices, values, strict=False)):
        if isinstance(value, torch.Tensor):
            values[position] = _restored(method.values[index], value)
    return values


def check_values(method: Method, indices: tuple[int, ...], given: list[Any], subject: str, what: str = "input") -> None:
    """Raise UsageError unless `given` fits the method's values at `indices`, which `what` names."""
    if len(given) != len(indices):
        cause = f"{method.name} has {len(indices)} {what}s, and {len(given)} were given"
        raise UsageError(subject, cause, _signature(method, indices, what))
    for position, (index, value) in enumerate(zip(indices, given, strict=True)):
        spec = method.values[index]
        if isinstance(spec, Tensor):
            fits = _fits_tensor(spec, value)
        else:
            # Export builds a scalar input into the program, so no other value would have any effect.
            fits = type(value) is type(spec) and (what != "input" or value == spec)
        if not fits:
            wanted = _describe_wanted(method, index, what)
            cause = f"{what} {position} of {method.name} is {_describe_given(value)}, and must be {wanted}"
            raise UsageError(subject, cause, _signature(method, indices, what))


def placeholder_inputs(method: Method) -> list[Any]:
    """All ones, as `executor_runner` uses."""
    specs = [method.values[index] for index in method.inputs]
    return [
        torch.ones(spec.shape, dtype=torch_dtype(spec.dtype)) if isinstance(spec, Tensor) else spec for spec in specs
    ]


def runnable_inputs(method: Method) -> list[Any]:
    """As `placeholder_inputs`, but positions count from 0, where ones could overrun a cache."""
    inputs = placeholder_inputs(method)
    for place in position_inputs(method):
        ones = inputs[place]
        inputs[place] = torch.arange(ones.numel(), dtype=ones.dtype).reshape(ones.shape)
    return inputs


def position_inputs(method: Method) -> list[int]:
    """Which inputs of a decoder say where in its cache the tokens go: the integers that have no batch dimension."""
    specs = {place: method.values[index] for place, index in enumerate(method.inputs)}
    tensors = {place: spec for place, spec in specs.items() if isinstance(spec, Tensor)}
    operators = {each.operator for each in method.instructions if isinstance(each, KernelCall)}
    has_llm_kernels = any(op in kinds.CACHE_UPDATES or op in kinds.FUSED_ATTENTION for op in operators)
    grows_its_state = any(spec.dynamic for spec in tensors.values()) and bool(mutable_buffers(method))
    if not (has_llm_kernels or grows_its_state):
        return []
    return [place for place, spec in tensors.items() if spec.dtype.name in _POSITION_DTYPES and len(spec.shape) <= 1]


def _as_torch(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        in_native_byte_order = np.array(value, value.dtype.newbyteorder("="))
        return torch.from_numpy(in_native_byte_order)
    return to_torch(value) if isinstance(value, TensorData) else value


def _restored(spec: Value, saved: torch.Tensor) -> Any:
    if not isinstance(spec, Tensor):
        return saved.item() if saved.numel() == 1 else saved
    numpy_lacks_it = spec.dtype.is_float and np.dtype(spec.dtype.storage).kind != "f"
    if numpy_lacks_it and saved.is_floating_point():
        return saved.to(torch_dtype(spec.dtype))
    return saved


def _fits_tensor(spec: Tensor, value: Any) -> bool:
    if not isinstance(value, torch.Tensor) or value.dtype != torch_dtype(spec.dtype) or value.dim() != len(spec.shape):
        return False
    if spec.dynamic:
        return all(size <= bound for size, bound in zip(value.shape, spec.shape, strict=True))
    return tuple(value.shape) == tuple(spec.shape)


def _signature(method: Method, indices: tuple[int, ...], what: str) -> str:
    types = ", ".join(map(method.describe, indices))
    ending = "; sizes marked * are upper bounds." if "*" in types else "."
    return f"Its {what}s are ({types}){ending}"


def _describe_wanted(method: Method, index: int, what: str) -> str:
    spec = method.values[index]
    if what == "input" and not isinstance(spec, Tensor):
        return f"{spec!r}, as it was at export"
    return method.describe(index)


def _describe_given(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return repr(value)[:_SHOWN_CHARACTERS]
    dtype = str(value.dtype).removeprefix("torch.")
    return f"{dtype}[{','.join(map(str, value.shape))}]"
