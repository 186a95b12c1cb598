"""ExecuTorch's and torchao's quantization operators. Parameters are named and ordered as in their schemas."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etscope.tensors.dtypes import from_code
from etscope.tensors.torch_bridge import torch_dtype

_DTypeLike = torch.dtype | int | None  # Programs store a dtype as its number.
_LEAST_ROW_SCALE = 1e-30  # It only keeps a row of zeros from dividing by zero.
_FLOAT_EPSILON = torch.finfo(torch.float32).eps
_INT8 = torch.iinfo(torch.int8)
# Where each code lies in a byte of a packed embedding, by its width. Only with 4 bits is the first in the high half.
_EMBEDDING_SHIFTS = {4: (4, 0), 2: (0, 2, 4, 6)}


def _dtype(dtype: _DTypeLike, default: torch.dtype = torch.float32) -> torch.dtype:
    if dtype is None:
        return default
    return torch_dtype(from_code(dtype)) if isinstance(dtype, int) else dtype


def _as_float(value: Any) -> Any:
    """Convert a scale or a zero point, which may be a tensor, a number or absent."""
    if value is None:
        return 0
    return value.float() if isinstance(value, Tensor) else value


def _along(values: Tensor | None, axis: int, rank: int) -> Tensor | None:
    """Shape one value per channel to broadcast along `axis`."""
    if values is None:
        return None
    return values.reshape([-1 if dim == axis % rank else 1 for dim in range(rank)])


def quantize_per_tensor(
    input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int, dtype: _DTypeLike
) -> Tensor:
    rounded = (input.float() * (1.0 / _as_float(scale))).round_()
    return rounded.add_(_as_float(zero_point)).clamp_(quant_min, quant_max).to(_dtype(dtype))


def dequantize_per_tensor(
    input: Tensor,
    scale: Any,
    zero_point: Any,
    quant_min: int = 0,
    quant_max: int = 0,
    dtype: _DTypeLike = None,
    out_dtype: _DTypeLike = None,
) -> Tensor:
    return (input.float() - _as_float(zero_point)).mul_(_as_float(scale)).to(_dtype(out_dtype))


def quantize_per_channel(
    input: Tensor, scales: Tensor, zero_points: Tensor, axis: int, quant_min: int, quant_max: int, dtype: _DTypeLike
) -> Tensor:
    scale = _along(scales, axis, input.dim())
    zero_point = _along(zero_points, axis, input.dim())
    return quantize_per_tensor(input, scale, zero_point, quant_min, quant_max, dtype)


def dequantize_per_channel(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    axis: int,
    quant_min: int,
    quant_max: int,
    dtype: _DTypeLike,
    out_dtype: _DTypeLike = None,
) -> Tensor:
    scale = _along(scales, axis, input.dim())
    zero_point = _along(zero_points, axis, input.dim())
    return dequantize_per_tensor(input, scale, zero_point, out_dtype=out_dtype)


def quantize_per_token(
    input: Tensor, scales: Tensor, zero_points: Tensor, quant_min: int, quant_max: int, dtype: _DTypeLike
) -> Tensor:
    rows = (*input.shape[:-1], 1)
    return quantize_per_tensor(input, scales.reshape(rows), zero_points.reshape(rows), quant_min, quant_max, dtype)


def dequantize_per_token(
    input: Tensor,
    scales: Tensor,
    zero_points: Tensor,
    quant_min: int,
    quant_max: int,
    dtype: _DTypeLike,
    output_dtype: _DTypeLike = None,
) -> Tensor:
    rows = (*input.shape[:-1], 1)
    return dequantize_per_tensor(input, scales.reshape(rows), zero_points.reshape(rows), out_dtype=output_dtype)


def dequantize_per_channel_group(
    w_int8: Tensor,
    scales: Tensor,
    zero_points: Tensor | None,
    quant_min: int,
    quant_max: int,
    dtype: _DTypeLike,
    group_size: int = 128,
    output_dtype: _DTypeLike = None,
) -> Tensor:
    block_size = [1, min(group_size, w_int8.shape[-1])]
    return dequantize_affine(w_int8, block_size, scales, zero_points, output_dtype=output_dtype)


def _asymmetric(low: Tensor, high: Tensor, quant_min: int, quant_max: int, eps: float) -> tuple[Tensor, Tensor]:
    """Return the scale and zero point that spread a range, widened to include zero, over all the steps."""
    low = low.float().clamp(max=0)
    high = high.float().clamp(min=0)
    scale = ((high - low) / (quant_max - quant_min)).clamp(min=eps)
    return scale, (quant_min - (low / scale).round()).clamp(quant_min, quant_max)


def choose_qparams(
    input: Tensor, quant_min: int, quant_max: int, eps: float, dtype: _DTypeLike
) -> tuple[Tensor, Tensor]:
    scale, zero_point = _asymmetric(input.min(), input.max(), quant_min, quant_max, eps)
    return scale.double().reshape(1), zero_point.long().reshape(1)


def choose_qparams_by_row(input: Tensor, row_dimensions: int) -> tuple[Tensor, Tensor]:
    """Choose as XNNPACK does for dynamic int8. The last `row_dimensions` share a scale, which may be very small."""
    within_row = list(range(-row_dimensions, 0))
    low, high = input.amin(within_row, keepdim=True), input.amax(within_row, keepdim=True)
    scale, zero_point = _asymmetric(low, high, _INT8.min, _INT8.max, _LEAST_ROW_SCALE)
    return scale.double(), zero_point.long()


def choose_qparams_per_token_asymmetric(input: Tensor, dtype: _DTypeLike) -> tuple[Tensor, Tensor]:
    low = input.amin(-1, keepdim=True)
    high = input.amax(-1, keepdim=True)
    scale, zero_point = _asymmetric(low, high, _INT8.min, _INT8.max, _FLOAT_EPSILON)
    return scale.double(), zero_point.long()


def _in_blocks(input: Tensor, block_size: Sequence[int]) -> Tensor:
    """Split each dimension in two: the number of blocks, then the size of a block."""
    shape = []
    for size, block in zip(input.shape, block_size, strict=True):
        shape += [size // block, block]
    return input.reshape(shape)


def _per_block(values: Tensor | None, blocked: Tensor) -> Tensor | None:
    """Shape one value per block to broadcast over what `_in_blocks` made."""
    if values is None:
        return None
    shape = []
    for count in blocked.shape[::2]:
        shape += [count, 1]
    return values.reshape(shape)


def _range(dtype: _DTypeLike, quant_min: int | None, quant_max: int | None) -> tuple[int, int]:
    limits = torch.iinfo(_dtype(dtype))
    low = limits.min if quant_min is None else quant_min
    high = limits.max if quant_max is None else quant_max
    return low, high


def quantize_affine(
    input: Tensor,
    block_size: Sequence[int],
    scale: Tensor,
    zero_point: Tensor | None,
    output_dtype: _DTypeLike,
    quant_min: int | None = None,
    quant_max: int | None = None,
) -> Tensor:
    blocked = _in_blocks(input, block_size)
    scales = _per_block(scale, blocked)
    zero_points = _per_block(zero_point, blocked)
    low, high = _range(output_dtype, quant_min, quant_max)
    return quantize_per_tensor(blocked, scales, zero_points, low, high, output_dtype).reshape(input.shape)


def dequantize_affine(
    input: Tensor,
    block_size: Sequence[int],
    scale: Tensor,
    zero_point: Tensor | None,
    input_dtype: _DTypeLike = None,
    quant_min: int | None = None,
    quant_max: int | None = None,
    output_dtype: _DTypeLike = None,
) -> Tensor:
    blocked = _in_blocks(input, block_size)
    scales = _per_block(scale, blocked)
    zero_points = _per_block(zero_point, blocked)
    return dequantize_per_tensor(blocked, scales, zero_points, out_dtype=output_dtype).reshape(input.shape)


def choose_qparams_affine(
    input: Tensor,
    mapping_type: str,
    block_size: Sequence[int],
    target_dtype: _DTypeLike,
    quant_min: int | None = None,
    quant_max: int | None = None,
    eps: float | None = None,
    scale_dtype: _DTypeLike = None,
    zero_point_dtype: _DTypeLike = None,
    keepdim: bool = False,
) -> tuple[Tensor, Tensor]:
    blocked = _in_blocks(input, block_size)
    within_blocks = list(range(1, blocked.dim(), 2))
    low = blocked.amin(within_blocks)
    high = blocked.amax(within_blocks)
    if not keepdim:  # Drop each dimension that was reduced whole.
        dimensions = zip(low.shape, input.shape, block_size, strict=True)
        kept = [count for count, size, block in dimensions if block == 1 or block != size]
        low = low.reshape(kept)
        high = high.reshape(kept)
    quant_min, quant_max = _range(target_dtype, quant_min, quant_max)
    if eps is None:
        eps = torch.finfo(input.dtype).smallest_normal
    if mapping_type == "ASYMMETRIC":
        scale, zero_point = _asymmetric(low, high, quant_min, quant_max, eps)
    else:
        if mapping_type == "SYMMETRIC_NO_CLIPPING_ERR":  # Each end of the range must fit its own side's steps.
            scale = torch.maximum(low.clamp(max=0) / quant_min, high.clamp(min=0) / quant_max)
        else:
            scale = torch.maximum(-low, high) / ((quant_max - quant_min) / 2)
        scale = scale.clamp(min=eps)
        zero_point = torch.full_like(scale, (quant_max + quant_min + 1) // 2)
    return scale.to(_dtype(scale_dtype, input.dtype)), zero_point.to(_dtype(zero_point_dtype, torch.int32))


def _by_row_groups(weight: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    """Dequantize a matrix whose rows are cut into equal groups, one for each scale."""
    group_size = weight.numel() // max(scales.numel(), 1)
    return dequantize_affine(weight, [1, group_size], scales, zero_points)


def _unpacked(packed: Tensor, bits: int) -> Tensor:
    """Codes are stored unsigned, with half their range added."""
    levels = 1 << bits
    codes = [(packed >> shift) & (levels - 1) for shift in _EMBEDDING_SHIFTS[bits]]
    return torch.stack(codes, -1).flatten(1).to(torch.int8) - levels // 2


def embedding(
    bits: int,
    weight: Tensor,
    weight_scales: Tensor,
    weight_zero_points: Tensor | None,
    weight_quant_min: int,
    weight_quant_max: int,
    indices: Tensor,
    dtype: _DTypeLike = None,
) -> Tensor:
    rows = indices.reshape(-1)
    outside = rows[(rows < 0) | (rows >= len(weight))]
    if len(outside):
        raise ValueError(f"row {outside[0]} is not in a table of {len(weight)} rows")
    codes = weight[rows]
    if bits in _EMBEDDING_SHIFTS:
        codes = _unpacked(codes, bits)
    zero_points = None if weight_zero_points is None else weight_zero_points[rows]
    values = _by_row_groups(codes, weight_scales[rows], zero_points)
    # With no dtype, an export gives a packed table's rows as float32, whatever its scales are.
    default_dtype = torch.float32 if bits in _EMBEDDING_SHIFTS else weight_scales.dtype
    return values.reshape(*indices.shape, -1).to(_dtype(dtype, default_dtype))


def mixed_linear(
    input: Tensor, weight: Tensor, weight_scales: Tensor, weight_zero_points: Tensor | None, dtype: _DTypeLike = None
) -> Tensor:
    return (input.float() @ _by_row_groups(weight, weight_scales, weight_zero_points).T).to(_dtype(dtype, input.dtype))


def mixed_mm(input: Tensor, weight: Tensor, weight_scales: Tensor, weight_zero_points: Tensor | None) -> Tensor:
    return (input.float() @ _by_row_groups(weight, weight_scales, weight_zero_points)).to(input.dtype)


def add(
    a: Tensor,
    a_scale: float,
    a_zero_point: int,
    a_quant_min: int,
    a_quant_max: int,
    b: Tensor,
    b_scale: float,
    b_zero_point: int,
    b_quant_min: int,
    b_quant_max: int,
    out_scale: float,
    out_zero_point: int,
    out_quant_min: int,
    out_quant_max: int,
) -> Tensor:
    total = dequantize_per_tensor(a, a_scale, a_zero_point) + dequantize_per_tensor(b, b_scale, b_zero_point)
    return quantize_per_tensor(total, out_scale, out_zero_point, out_quant_min, out_quant_max, a.dtype)


_DECOMPOSED: list[Callable[..., Any]] = [
    quantize_per_tensor, dequantize_per_tensor, quantize_per_channel, dequantize_per_channel, quantize_per_token,
    dequantize_per_token, dequantize_per_channel_group, choose_qparams, choose_qparams_per_token_asymmetric,
    mixed_linear, mixed_mm, add,
]  # fmt: skip
_AFFINE: list[Callable[..., Any]] = [quantize_affine, dequantize_affine, choose_qparams_affine]
OPERATORS: dict[str, Callable[..., Any]] = {
    **{f"quantized_decomposed::{function.__name__}": function for function in _DECOMPOSED},
    "quantized_decomposed::embedding_byte": partial(embedding, 8),
    "quantized_decomposed::embedding_4bit": partial(embedding, 4),
    "quantized_decomposed::embedding_2bit": partial(embedding, 2),
    **{f"{namespace}::{function.__name__}": function for function in _AFFINE for namespace in ("torchao", "quant")},
}
