"""The kernels for `x @ weights.T`. Each prepares once, and returns a function of a float32 matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from etscope.backends.lowbit.packing import codes_of, table_of, unpack
from etscope.backends.lowbit.payload import BITS, PackedWeights

Multiply = Callable[[torch.Tensor], torch.Tensor]
_BLOCK_ELEMENTS = 1 << 18
_SIMD = frozenset(["AVX2", "AVX512", "NEON", "SVE256"])


@dataclass(frozen=True)
class KernelEntry:
    name: str
    formats: frozenset[str]
    prepare: Callable[[PackedWeights], Multiply]
    features: frozenset[str] = frozenset()  # The CPU needs one of these; none if empty.
    objection: Callable[[PackedWeights], str | None] = lambda _: None


def _portable(weights: PackedWeights) -> Multiply:
    """Unpacks a block of rows at a time, so the weights stay packed in memory."""
    block = max(1, _BLOCK_ELEMENTS // weights.inputs)
    return lambda x: torch.cat(
        [x @ unpack(weights, slice(row, row + block)).T for row in range(0, weights.outputs, block)], 1
    )


def _dequantized(weights: PackedWeights) -> Multiply:
    matrix = unpack(weights).T
    return lambda x: x @ matrix


def _torch_int4(weights: PackedWeights) -> Multiply:
    """Torch computes `(code - 8) * step + middle`, and is fast only on bfloat16 inputs."""
    packed = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes_of(weights).int().contiguous(), 1)
    step, low = table_of(weights).unbind(2)
    table = torch.stack([step, low + 8 * step], 2).transpose(0, 1).contiguous().bfloat16()
    return lambda x: torch.ops.aten._weight_int4pack_mm_for_cpu(
        x.bfloat16().contiguous(), packed, weights.group_size, table
    ).float()


def _torch_int8(weights: PackedWeights) -> Multiply:
    codes, steps = codes_of(weights).clone(), table_of(weights).flatten().bfloat16()  # The kernel needs aligned rows.
    return lambda x: torch.ops.aten._weight_int8pack_mm(
        x.to(torch.bfloat16, memory_format=torch.contiguous_format, copy=True), codes, steps
    ).float()


def _int4_objection(weights: PackedWeights) -> str | None:
    fits = weights.group_size in (32, 64, 128, 256) and weights.outputs % 16 == 0
    return None if fits else "it needs groups of 32, 64, 128 or 256, and a multiple of 16 outputs"


def _int8_objection(weights: PackedWeights) -> str | None:
    return (
        None
        if weights.inputs % 16 == 0 and weights.group_size == weights.inputs
        else "it needs a multiple of 16 inputs"
    )


KERNELS = (
    KernelEntry("portable", frozenset(BITS), _portable),
    KernelEntry("dequantized", frozenset(BITS), _dequantized),
    KernelEntry("torch_int4", frozenset(["int4"]), _torch_int4, _SIMD, _int4_objection),
    KernelEntry("torch_int8", frozenset(["int8"]), _torch_int8, _SIMD, _int8_objection),
)
