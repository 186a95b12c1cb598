"""The kernels for `x @ weights.T`. Each prepares once, and returns a function of a float32 matrix."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from etscope.backends.lowbit.packing import codes_of, table_of, unpack
from etscope.backends.lowbit.payload import BITS, PackedWeights
from etscope.runtime.torch_internals import private_operator

Multiply = Callable[[torch.Tensor], torch.Tensor]

_BLOCK_ELEMENTS = 1 << 18  # The portable kernel holds 1 MiB of unpacked weights at a time.
_SIMD = frozenset(["AVX2", "AVX512", "NEON", "SVE256"])
# What torch's low-bit kernels demand.
_INT4_GROUP_SIZES = (32, 64, 128, 256)
_INT4_OUTPUTS_MULTIPLE = 16
_INT8_INPUTS_MULTIPLE = 16
_INT4_MIDDLE_CODE = 8


@dataclass(frozen=True, kw_only=True)
class KernelEntry:
    name: str
    formats: frozenset[str]
    prepare: Callable[[PackedWeights], Multiply]
    features: frozenset[str] = frozenset()  # The CPU needs one of these, if any are listed.
    objection: Callable[[PackedWeights], str | None] = lambda _: None  # Why it cannot run weights of this shape.


def _portable(weights: PackedWeights) -> Multiply:
    """Unpack a block of rows at a time, so the weights stay packed in memory."""
    rows = max(1, _BLOCK_ELEMENTS // weights.inputs)
    blocks = [slice(start, start + rows) for start in range(0, weights.outputs, rows)]
    return lambda x: torch.cat([x @ unpack(weights, block).T for block in blocks], 1)


def _dequantized(weights: PackedWeights) -> Multiply:
    matrix = unpack(weights).T
    return lambda x: x @ matrix


def _torch_int4(weights: PackedWeights) -> Multiply:
    """Torch computes `(code - 8) * step + middle`, and is fast only on bfloat16 inputs."""
    repack = private_operator("aten", "_convert_weight_to_int4pack_for_cpu")
    multiply = private_operator("aten", "_weight_int4pack_mm_for_cpu")
    packed = repack(codes_of(weights).int().contiguous(), 1)
    step, low = table_of(weights).unbind(2)
    middle = low + _INT4_MIDDLE_CODE * step
    table = torch.stack([step, middle], 2).transpose(0, 1).contiguous().bfloat16()
    return lambda x: multiply(x.bfloat16().contiguous(), packed, weights.group_size, table).float()


def _torch_int8(weights: PackedWeights) -> Multiply:
    """The kernel needs aligned rows, so the codes and each input are copied."""
    multiply = private_operator("aten", "_weight_int8pack_mm")
    codes = codes_of(weights).clone()
    steps = table_of(weights).flatten().bfloat16()

    def run(x: torch.Tensor) -> torch.Tensor:
        aligned = x.to(torch.bfloat16, memory_format=torch.contiguous_format, copy=True)
        return multiply(aligned, codes, steps).float()

    return run


def _int4_objection(weights: PackedWeights) -> str | None:
    if weights.group_size in _INT4_GROUP_SIZES and weights.outputs % _INT4_OUTPUTS_MULTIPLE == 0:
        return None
    return f"it needs groups of 32, 64, 128 or 256, and a multiple of {_INT4_OUTPUTS_MULTIPLE} outputs"


def _int8_objection(weights: PackedWeights) -> str | None:
    if weights.inputs % _INT8_INPUTS_MULTIPLE == 0 and weights.group_size == weights.inputs:
        return None
    return f"it needs a multiple of {_INT8_INPUTS_MULTIPLE} inputs"


KERNELS = (
    KernelEntry(name="portable", formats=frozenset(BITS), prepare=_portable),
    KernelEntry(name="dequantized", formats=frozenset(BITS), prepare=_dequantized),
    KernelEntry(
        name="torch_int4", formats=frozenset(["int4"]), prepare=_torch_int4, features=_SIMD, objection=_int4_objection
    ),
    KernelEntry(
        name="torch_int8", formats=frozenset(["int8"]), prepare=_torch_int8, features=_SIMD, objection=_int8_objection
    ),
)
