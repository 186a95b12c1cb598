"""ExecuTorch's and torchao's quantization operators. Parameters are named and ordered as in their schemas."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from etscope.tensors.dtypes import from_code
from etscope.tensors.torch_bridge import torch_dtype

_DTypeLike = torch.dtype | int | None  # Programs store a dtype as its number.
_FLOAT_EPSILON = torch.finfo(torch.float32).eps


def _dtype(dtype: _DTypeLike, default: torch.dtype = torch.float32) -> torch.dtype:
    return default if dtype is None else torch_dtype(from_code(dtype)) if isinstance(dtype, int) else dtype


def _as_float(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) else 0 if value is None else value


def _along(values: Tensor | None, axis: int, rank: int) -> Tensor | None:
    return None if values is None else values.reshape([-1 if each == axis % rank else 1 for each in range(rank)])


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
    return quantize_per_tensor(
        input, _along(scales, axis, input.dim()), _along(zero_points, axis, input.dim()), quant_min, quant_max, dtype
    )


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
    return dequantize_per_tensor(
        input, _along(scales, axis, input.dim()), _along(zero_points, axis, input.dim()), out_dtype=out_dtype
    )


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
    return dequantize_affine(
        w_int8, [1, min(group_size, w_int8.shape[-1])], scales, zero_points, output_dtype=output_dtype
    )


def _asymmetric(low: Tensor, high: Tensor, quant_min: int, quant_max: int, eps: float) -> tuple[Tensor, Tensor]:
    low, high = low.float().clamp(max=0), high.float().clamp(min=0)
    scale = ((high - low) / (quant_max - quant_min)).clamp(min=eps)
    return scale, (quant_min - (low / scale).round()).clamp(quant_min, quant_max)


def choose_qparams(
    input: Tensor, quant_min: int, quant_max: int, eps: float, dtype: _DTypeLike
) -> tuple[Tensor, Tensor]:
    scale, zero_point = _asymmetric(input.min(), input.max(), quant_min, quant_max, eps)
    return scale.double().reshape(1), zero_point.long().reshape(1)


def choose_qparams_per_token_asymmetric(input: Tensor, dtype: _DTypeLike) -> tuple[Tensor, Tensor]:
    scale, zero_point = _asymmetric(
        input.amin(-1, keepdim=True), input.amax(-1, keepdim=True), -128, 127, _FLOAT_EPSILON
    )
    return scale.double(), zero_point.long()


def _in_blocks(input: Tensor, block_size: Sequence[int], *parameters: Tensor | None) -> list[Any]:
    """`input` as [blocks, block, blocks, block, ...], and per-block parameters shaped to match."""
    counts = [size // block for size, block in zip(input.shape, block_size, strict=True)]
    blocked = input.reshape([each for pair in zip(counts, block_size, strict=True) for each in pair])
    return [
        blocked,
        *(None if each is None else each.reshape([n for count in counts for n in (count, 1)]) for each in parameters),
    ]


def _range(dtype: _DTypeLike, quant_min: int | None, quant_max: int | None) -> tuple[int, int]:
    limits = torch.iinfo(_dtype(dtype))
    return limits.min if quant_min is None else quant_min, limits.max if quant_max is None else quant_max


def quantize_affine(
    input: Tensor,
    block_size: Sequence[int],
    scale: Tensor,
    zero_point: Tensor | None,
    output_dtype: _DTypeLike,
    quant_min: int | None = None,
    quant_max: int | None = None,
) -> Tensor:
    blocked, scales, zero_points = _in_blocks(input, block_size, scale, zero_point)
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
    blocked, scales, zero_points = _in_blocks(input, block_size, scale, zero_point)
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
    blocked, inner = _in_blocks(input, block_size)[0], list(range(1, 2 * input.dim(), 2))
    low, high = blocked.amin(inner), blocked.amax(inner)
    if not keepdim:
        kept = [
            count
            for count, size, block in zip(low.shape, input.shape, block_size, strict=True)
            if block == 1 or block != size
        ]
        low, high = low.reshape(kept), high.reshape(kept)
    (quant_min, quant_max), eps = _range(target_dtype, quant_min, quant_max), eps or _FLOAT_EPSILON
    if mapping_type == "ASYMMETRIC":
        scale, zero_point = _asymmetric(low, high, quant_min, quant_max, eps)
    else:
        scale = (torch.maximum(-low, high) / ((quant_max - quant_min) / 2)).clamp(min=eps)
        zero_point = torch.full_like(scale, (quant_max + quant_min + 1) // 2)
    return scale.to(_dtype(scale_dtype, input.dtype)), zero_point.to(_dtype(zero_point_dtype, torch.int32))


def _by_row_groups(weight: Tensor, scales: Tensor, zero_points: Tensor | None) -> Tensor:
    return dequantize_affine(weight, [1, weight.numel() // max(scales.numel(), 1)], scales, zero_points)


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
    codes = weight[rows]
    if bits < 8:
        shifts = (4, 0) if bits == 4 else (0, 2, 4, 6)
        codes = torch.stack([codes >> shift & (1 << bits) - 1 for shift in shifts], -1).flatten(1).to(torch.int8) - (
            1 << bits - 1
        )
    values = _by_row_groups(
        codes, weight_scales[rows], None if weight_zero_points is None else weight_zero_points[rows]
    )
    return values.reshape(*indices.shape, -1).to(_dtype(dtype, weight_scales.dtype))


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
    **{
        f"quantized_decomposed::embedding_{name}": partial(embedding, bits)
        for name, bits in (("byte", 8), ("4bit", 4), ("2bit", 2))
    },
    **{f"{namespace}::{function.__name__}": function for function in _AFFINE for namespace in ("torchao", "quant")},
}
