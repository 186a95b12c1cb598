"""Check inputs against a method's signature."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from etscope.errors import UsageError
from etscope.program.model import Method, Tensor
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch, torch_dtype


def flatten(values: Any) -> list[Any]:
    """Nested tensors and scalars as a flat list of torch's own."""

    def converted(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return torch.from_numpy(np.array(value, value.dtype.newbyteorder("=")))
        return to_torch(value) if isinstance(value, TensorData) else value

    return [converted(value) for value in pytree.tree_leaves(values)]


def from_saved(method: Method, indices: tuple[int, ...], saved: list[Any]) -> list[Any]:
    """Undo what .npz files do to values: a scalar becomes an array, and bfloat16 is widened."""
    values = flatten(saved)
    for position, (index, value) in enumerate(zip(indices, values, strict=False)):
        spec = method.values[index]
        if not isinstance(spec, Tensor) and isinstance(value, torch.Tensor) and value.numel() == 1:
            values[position] = value.item()
        elif (
            isinstance(spec, Tensor)
            and spec.dtype.is_float
            and spec.dtype.storage[-2] != "f"
            and isinstance(value, torch.Tensor)
        ):
            values[position] = value.to(torch_dtype(spec.dtype)) if value.is_floating_point() else value
    return values


def check_values(method: Method, indices: tuple[int, ...], given: list[Any], subject: str, what: str = "input") -> None:
    wanted = ", ".join(map(method.describe, indices))
    remedy = f"Its {what}s are ({wanted})" + ("; sizes marked * are upper bounds." if "*" in wanted else ".")
    if len(given) != len(indices):
        raise UsageError(subject, f"{method.name} has {len(indices)} {what}s, and {len(given)} were given", remedy)
    for position, (index, value) in enumerate(zip(indices, given, strict=True)):
        if not _fits(method.values[index], value, fixed=what == "input"):
            found = (
                f"{str(value.dtype).removeprefix('torch.')}[{','.join(map(str, value.shape))}]"
                if isinstance(value, torch.Tensor)
                else repr(value)[:40]
            )
            spec = method.values[index]
            must = (
                method.describe(index)
                if isinstance(spec, Tensor) or what != "input"
                else f"{spec!r}, as it was at export"
            )
            raise UsageError(subject, f"{what} {position} of {method.name} is {found}, and must be {must}", remedy)


def _fits(spec: Any, value: Any, fixed: bool) -> bool:
    if not isinstance(spec, Tensor):
        return type(value) is type(spec) and (not fixed or value == spec)
    if not isinstance(value, torch.Tensor) or value.dtype != torch_dtype(spec.dtype) or value.dim() != len(spec.shape):
        return False
    return all(
        size <= bound if spec.dynamic else size == bound for size, bound in zip(value.shape, spec.shape, strict=True)
    )


def placeholder_inputs(method: Method) -> list[Any]:
    """All ones, as `executor_runner` uses."""
    specs = [method.values[index] for index in method.inputs]
    return [
        torch.ones(spec.shape, dtype=torch_dtype(spec.dtype)) if isinstance(spec, Tensor) else spec for spec in specs
    ]
