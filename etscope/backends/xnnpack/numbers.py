"""XNNPACK's number formats. Every value is held as float32, rounded as its own format would round it."""

from collections.abc import Mapping
from math import prod

import torch

from etscope.backends.xnnpack.payload import PayloadValue, XnnpackPayload
from etscope.support.caller import hint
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
_INT4_OFFSET = 8  # A packed number is stored with this added.
_INT8 = torch.iinfo(torch.int8)


def read_constant(payload: XnnpackPayload, value: PayloadValue, named_data: Mapping[str, memoryview]) -> torch.Tensor:
    """Return a constant as floats, dequantized if need be."""
    data = _constant_data(payload, value.constant, named_data)
    if value.dtype in _PACKED:
        numbers = _unpacked(value, data)
    else:
        numbers = _elements(value, data, (_FLOATS | _INTEGERS)[value.dtype], prod(value.shape))
    numbers = numbers.float().reshape(value.shape)
    if value.scheme == "group":
        scales = _scales(payload, value, named_data, torch.bfloat16)
        return (numbers.reshape(len(scales), -1) * scales[:, None]).reshape(value.shape)
    if value.scheme == "channel":
        along_channels = [-1 if axis == value.quantization["axis"] else 1 for axis in range(numbers.dim())]
        return numbers * _scales(payload, value, named_data, torch.float32).reshape(along_channels)
    return from_stored(value, numbers)


def _constant_data(payload: XnnpackPayload, index: int, named_data: Mapping[str, memoryview]) -> memoryview:
    data = payload.constant(index, named_data)
    if data is None:
        raise ValueError("its weights are in a .ptd file" + hint(", which must be passed with {data}"))
    return data


def _elements(value: PayloadValue, data: memoryview, dtype: torch.dtype, count: int) -> torch.Tensor:
    size = count * dtype.itemsize
    if len(data) < size:
        raise ValueError(f"a {value.type} constant is cut short")
    return over_bytes(data[:size], dtype)


def _unpacked(value: PayloadValue, data: memoryview) -> torch.Tensor:
    """A byte holds two numbers, the first in the low half. Each row starts on a new byte."""
    rows = value.shape[0]
    columns = prod(value.shape[1:])
    bytes_per_row = (columns + 1) // 2
    pairs = _elements(value, data, torch.uint8, rows * bytes_per_row).reshape(rows, -1)
    halves = torch.stack([pairs & 0xF, pairs >> 4], -1).flatten(1)
    return halves[:, :columns].float() - _INT4_OFFSET


def _scales(
    payload: XnnpackPayload, value: PayloadValue, named_data: Mapping[str, memoryview], dtype: torch.dtype
) -> torch.Tensor:
    """The scales are a constant of their own, or else listed in the value's table."""
    parameters = value.quantization
    if not parameters["scale_constant"]:
        return torch.tensor(parameters["scales"]).to(dtype).float()
    data = _constant_data(payload, parameters["scale_constant"], named_data)
    return _elements(value, data, dtype, parameters["scale_count"]).float()


def from_stored(value: PayloadValue, tensor: torch.Tensor) -> torch.Tensor:
    """Return a constant or an input as the floats that it stands for."""
    if value.scheme == "tensor" and (value.constant or not tensor.is_floating_point()):
        return (tensor.float() - value.quantization["zero_point"]) * value.quantization["scale"]
    return tensor.float()


def to_stored(value: PayloadValue, tensor: torch.Tensor) -> torch.Tensor:
    """Return an output in its own format."""
    if value.scheme == "tensor":
        return (_steps(value, tensor) + value.quantization["zero_point"]).to(_INTEGERS[value.dtype])
    return tensor.to(_FLOATS.get(value.dtype, tensor.dtype)) if tensor.is_floating_point() else tensor


def rounded(value: PayloadValue, tensor: torch.Tensor) -> torch.Tensor:
    if value.scheme == "tensor":
        return _steps(value, tensor).mul_(value.quantization["scale"])
    if value.scheme == "dynamic":
        return rounded_by_row(tensor, value.quantization["row_dimensions"])
    return tensor.to(_FLOATS[value.dtype]).float() if value.dtype in ("fp16", "bf16") else tensor


def _steps(value: PayloadValue, tensor: torch.Tensor) -> torch.Tensor:
    """Return each element as a whole number of steps from the zero point."""
    limits = torch.iinfo(_INTEGERS[value.dtype])
    zero = value.quantization["zero_point"]
    steps_per_unit = 1 / torch.tensor(value.quantization["scale"])  # In float32.
    return (tensor * steps_per_unit).round_().clamp_(limits.min - zero, limits.max - zero)


def rounded_by_row(tensor: torch.Tensor, row_dimensions: int) -> torch.Tensor:
    """Each row's range, widened to include zero, is spread over all of int8."""
    within_row = list(range(-min(row_dimensions, tensor.dim()), 0))
    low = tensor.amin(within_row, keepdim=True).clamp(max=0)
    high = tensor.amax(within_row, keepdim=True).clamp(min=0)
    steps_per_unit = torch.where(high > low, (_INT8.max - _INT8.min) / (high - low), 1.0)
    zero = (_INT8.min - low * steps_per_unit).clamp(_INT8.min, _INT8.max).round()
    codes = ((tensor * steps_per_unit).round() + zero).clamp(_INT8.min, _INT8.max)
    return (codes - zero) / steps_per_unit
