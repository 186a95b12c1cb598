"""XNNPACK's number formats. Every value is held as float32, rounded as its own format would round it."""

from collections.abc import Mapping
from math import prod

import torch

from etscope.backends.xnnpack.payload import Payload, Value
from etscope.tensors.torch_bridge import over_bytes

_FLOATS = {"fp32": torch.float32, "pfp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
_INTEGERS = {
    "qint8": torch.int8,
    "quint8": torch.uint8,
    "qcint8": torch.int8,
    "qint32": torch.int32,
    "qcint32": torch.int32,
    "int32": torch.int32,
}
_PACKED = ("qcint4", "qbint4")
DTYPES = frozenset([*_FLOATS, *_INTEGERS, *_PACKED, "qdint8", "qpint8"])


def read_constant(payload: Payload, value: Value, named_data: Mapping[str, memoryview]) -> torch.Tensor:
    def stored(index: int, dtype: torch.dtype, count: int) -> torch.Tensor:
        data = payload.constant(index, named_data)
        if data is None:
            raise ValueError("its weights are in a .ptd file, which must be passed with --data")
        if len(data) < count * dtype.itemsize:
            raise ValueError(f"a {value.type} constant is cut short")
        return over_bytes(data[: count * dtype.itemsize], dtype)

    if value.dtype in _PACKED:  # Two to a byte, the first in the low half, each plus 8.
        rows, columns = value.shape[0], prod(value.shape[1:])
        pairs = stored(value.constant, torch.uint8, rows * -(-columns // 2)).reshape(rows, -1)
        numbers = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)[:, :columns].float() - 8
    else:
        numbers = stored(value.constant, (_FLOATS | _INTEGERS)[value.dtype], prod(value.shape)).float()
    numbers, parameters = numbers.reshape(value.shape), value.quantization
    if value.scheme not in ("channel", "group"):
        return from_stored(value, numbers)
    if parameters["scale_constant"]:
        scales = stored(
            parameters["scale_constant"],
            torch.bfloat16 if value.scheme == "group" else torch.float32,
            parameters["scale_count"],
        )
    else:
        scales = torch.tensor(parameters["scales"]).to(torch.bfloat16 if value.scheme == "group" else torch.float32)
    if value.scheme == "group":
        return (numbers.reshape(len(scales), -1) * scales.float()[:, None]).reshape(value.shape)
    return numbers * scales.reshape([-1 if axis == parameters["axis"] else 1 for axis in range(numbers.dim())])


def from_stored(value: Value, tensor: torch.Tensor) -> torch.Tensor:
    if value.scheme == "tensor" and (value.constant or not tensor.is_floating_point()):
        return (tensor.float() - value.quantization["zero_point"]) * value.quantization["scale"]
    return tensor.float()


def to_stored(value: Value, tensor: torch.Tensor) -> torch.Tensor:
    if value.scheme == "tensor":
        return (_steps(value, tensor) + value.quantization["zero_point"]).to(_INTEGERS[value.dtype])
    return tensor.to(_FLOATS.get(value.dtype, tensor.dtype)) if tensor.is_floating_point() else tensor


def rounded(value: Value, tensor: torch.Tensor) -> torch.Tensor:
    if value.scheme == "tensor":
        return _steps(value, tensor).mul_(value.quantization["scale"])
    if value.scheme == "dynamic":
        return _rounded_by_row(tensor, value.quantization["row_dimensions"])
    return tensor.to(_FLOATS[value.dtype]).float() if value.dtype in ("fp16", "bf16") else tensor


def _steps(value: Value, tensor: torch.Tensor) -> torch.Tensor:
    limits, zero = torch.iinfo(_INTEGERS[value.dtype]), value.quantization["zero_point"]
    return (
        (tensor * (1 / torch.tensor(value.quantization["scale"]))).round_().clamp_(limits.min - zero, limits.max - zero)
    )


def _rounded_by_row(tensor: torch.Tensor, row_dimensions: int) -> torch.Tensor:
    """Each row is spread over 255 steps that include zero."""
    within = list(range(-min(row_dimensions, tensor.dim()), 0))
    low, high = tensor.amin(within, keepdim=True).clamp(max=0), tensor.amax(within, keepdim=True).clamp(min=0)
    steps_per_unit = torch.where(high > low, 255 / (high - low), 1.0)
    zero = (-128 - low * steps_per_unit).clamp(-128, 127).round()
    return (((tensor * steps_per_unit).round() + zero).clamp(-128, 127) - zero) / steps_per_unit
