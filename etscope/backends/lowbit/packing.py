"""Pack float matrices into low-bit weights, and unpack them."""

import math

import numpy as np
import torch

from etscope.backends.lowbit.payload import BITS, PackedWeights
from etscope.tensors.torch_bridge import from_torch, over_bytes

_CLUSTERING_ROUNDS = 6  # A fixed number, so that all the groups can be clustered at once.
_LEAST_STEP = 1e-12  # A group of equal weights would otherwise be divided by zero.
_HIGHEST_INT8_CODE = 127
_HIGHEST_INT4_CODE = 15


def pack(weight: torch.Tensor, format: str, group_size: int) -> PackedWeights:
    """`weight` is [outputs, inputs]. A group size that does not divide a row shrinks to one that does."""
    outputs, inputs = weight.shape
    bits = BITS[format]
    group_size = inputs if format == "int8" else math.gcd(group_size, inputs)
    groups = weight.float().reshape(-1, group_size)
    if format == "int8":
        table, codes = _symmetric_int8(groups)
    elif format == "int4":
        table, codes = _asymmetric_int4(groups)
    else:
        table, codes = _clustered(groups, levels=1 << bits)
    single_bits = np.unpackbits(codes.reshape(outputs, inputs, 1).numpy(), axis=2, count=bits, bitorder="little")
    packed = np.packbits(single_bits.reshape(outputs, -1), axis=1, bitorder="little")
    return PackedWeights(
        format=format,
        outputs=outputs,
        inputs=inputs,
        group_size=group_size,
        table=from_torch(table).data,
        codes=packed.reshape(-1).data,
    )


def _symmetric_int8(groups: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    step = (groups.abs().amax(1, keepdim=True) / _HIGHEST_INT8_CODE).clamp(min=_LEAST_STEP)
    codes = (groups / step).round().to(torch.int8)
    return step, codes.view(torch.uint8)


def _asymmetric_int4(groups: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    low = groups.amin(1, keepdim=True)
    step = ((groups.amax(1, keepdim=True) - low) / _HIGHEST_INT4_CODE).clamp(min=_LEAST_STEP)
    codes = ((groups - low) / step).round().to(torch.uint8)
    return torch.cat([step, low], 1), codes


def _clustered(groups: torch.Tensor, levels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Run one-dimensional k-means in every group, starting from evenly spaced levels."""
    low = groups.amin(1, keepdim=True)
    high = groups.amax(1, keepdim=True)
    table = low + (high - low) * (torch.arange(levels) + 0.5) / levels
    for _ in range(_CLUSTERING_ROUNDS):
        boundaries = (table[:, 1:] + table[:, :-1]) / 2
        codes = torch.searchsorted(boundaries, groups)
        sums = torch.zeros_like(table).scatter_add_(1, codes, groups)
        counts = torch.zeros_like(table).scatter_add_(1, codes, torch.ones_like(groups))
        table = torch.where(counts > 0, sums / counts, table)
    return table, codes.to(torch.uint8)


def table_of(weights: PackedWeights) -> torch.Tensor:
    """Return the table as [outputs, groups, entries]."""
    return over_bytes(weights.table, torch.float32).reshape(weights.outputs, weights.inputs // weights.group_size, -1)


def codes_of(weights: PackedWeights, rows: slice = slice(None)) -> torch.Tensor:
    """Return the codes as [rows, inputs]."""
    packed = over_bytes(weights.codes, torch.uint8).reshape(weights.outputs, -1)[rows]
    bits = BITS[weights.format]
    if bits == 8:
        return packed.view(torch.int8)
    if bits == 3:  # Codes straddle bytes, so go through single bits.
        single = _split_bytes(packed, 1)[:, : 3 * weights.inputs]
        return single[:, 0::3] | (single[:, 1::3] << 1) | (single[:, 2::3] << 2)
    return _split_bytes(packed, bits)[:, : weights.inputs]


def _split_bytes(packed: torch.Tensor, bits: int) -> torch.Tensor:
    """Cut each row's bytes into numbers of this many bits, lowest first."""
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    mask = (1 << bits) - 1
    return ((packed[..., None] >> shifts) & mask).flatten(1)


def unpack(weights: PackedWeights, rows: slice = slice(None)) -> torch.Tensor:
    """Return the float32 weights as [rows, inputs]."""
    table = table_of(weights)[rows]
    codes = codes_of(weights, rows).unflatten(1, (-1, weights.group_size))
    if weights.format == "int8":
        groups = codes * table
    elif weights.format == "int4":
        step, low = table.split(1, dim=2)
        groups = codes * step + low
    else:
        groups = table.gather(2, codes.long())
    return groups.flatten(1)
