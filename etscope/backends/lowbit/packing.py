"""Float matrices to packed weights and back."""

import math

import numpy as np
import torch

from etscope.backends.lowbit.payload import BITS, PackedWeights
from etscope.tensors.torch_bridge import from_torch, over_bytes

_LLOYD_STEPS = 6


def pack(weight: torch.Tensor, format: str, group_size: int) -> PackedWeights:
    """`weight` is [outputs, inputs]. A group size that does not divide a row shrinks to one that does."""
    outputs, inputs = weight.shape
    group_size = inputs if format == "int8" else math.gcd(group_size, inputs)
    groups, bits = weight.float().reshape(-1, group_size), BITS[format]
    if format == "int8":
        table = (groups.abs().amax(1, keepdim=True) / 127).clamp(min=1e-12)
        codes = (groups / table).round().to(torch.int8).view(torch.uint8)
    elif format == "int4":
        low = groups.amin(1, keepdim=True)
        step = ((groups.amax(1, keepdim=True) - low) / 15).clamp(min=1e-12)
        table, codes = torch.cat([step, low], 1), ((groups - low) / step).round().to(torch.uint8)
    else:
        table, codes = _cluster(groups, 1 << bits)
    planes = np.unpackbits(codes.reshape(outputs, inputs, 1).numpy(), axis=2, count=bits, bitorder="little")
    packed = np.packbits(planes.reshape(outputs, -1), axis=1, bitorder="little")
    return PackedWeights(format, outputs, inputs, group_size, from_torch(table).data, packed.reshape(-1).data)


def _cluster(groups: torch.Tensor, levels: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One-dimensional k-means in every group at once."""
    low, high = groups.amin(1, keepdim=True), groups.amax(1, keepdim=True)
    table = low + (high - low) * (torch.arange(levels) + 0.5) / levels
    for _ in range(_LLOYD_STEPS):
        codes = torch.searchsorted((table[:, 1:] + table[:, :-1]) / 2, groups)
        sums, counts = (
            torch.zeros_like(table).scatter_add_(1, codes, each) for each in (groups, torch.ones_like(groups))
        )
        table = torch.where(counts > 0, sums / counts, table)
    return table, codes.to(torch.uint8)


def table_of(weights: PackedWeights) -> torch.Tensor:
    """[outputs, groups, entries]"""
    return over_bytes(weights.table, torch.float32).reshape(weights.outputs, weights.inputs // weights.group_size, -1)


def codes_of(weights: PackedWeights, rows: slice = slice(None)) -> torch.Tensor:
    packed, bits = over_bytes(weights.codes, torch.uint8).reshape(weights.outputs, -1)[rows], BITS[weights.format]
    if bits == 8:
        return packed.view(torch.int8)
    if bits == 3:  # Codes straddle bytes, so go through single bits.
        planes = (packed[..., None] >> torch.arange(8, dtype=torch.uint8) & 1).flatten(1)[:, : 3 * weights.inputs]
        return planes[:, 0::3] | planes[:, 1::3] << 1 | planes[:, 2::3] << 2
    return (packed[..., None] >> torch.arange(0, 8, bits, dtype=torch.uint8) & (1 << bits) - 1).flatten(1)[
        :, : weights.inputs
    ]


def unpack(weights: PackedWeights, rows: slice = slice(None)) -> torch.Tensor:
    table, codes = table_of(weights)[rows], codes_of(weights, rows).unflatten(1, (-1, weights.group_size))
    if weights.format.startswith("lut"):
        return table.gather(2, codes.long()).flatten(1)
    scaled = codes * table[..., :1]
    return (scaled + table[..., 1:] if weights.format == "int4" else scaled).flatten(1)
