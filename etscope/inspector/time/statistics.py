"""Counts, sums and quantiles of many groups of times at once."""

from dataclasses import dataclass

import numpy as np

QUANTILES = {"p10": 0.1, "p50": 0.5, "p90": 0.9, "min": 0.0, "max": 1.0}
_BITS = 64


@dataclass(frozen=True, eq=False, kw_only=True)
class Statistics:
    """Arrays by group. The quantiles of an empty group mean nothing."""

    counts: np.ndarray
    sums: np.ndarray
    quantiles: dict[str, np.ndarray]

    def quantiles_of(self, group: int, divisor: float) -> dict[str, float]:
        return {name: float(values[group] / divisor) for name, values in self.quantiles.items()}


def statistics_by_group(group: np.ndarray, values: np.ndarray, groups: int) -> Statistics:
    """`group` gives each value's group, from 0 up to `groups`. Quantiles are interpolated, as numpy's are."""
    group = group.astype(np.int64)  # A copy, which the sort may use up.
    counts = np.bincount(group, minlength=groups)
    starts = np.cumsum(counts) - counts
    ordered = _sorted_within_groups(group, values)
    quantiles = {}
    for name, quantile in QUANTILES.items():
        position = starts + (counts - 1) * quantile
        low = ordered.take(np.floor(position).astype(np.int64), mode="clip").astype(float)
        high = ordered.take(np.ceil(position).astype(np.int64), mode="clip").astype(float)
        quantiles[name] = low + (high - low) * (position % 1)
    sums = np.zeros(groups)
    sums[counts > 0] = np.add.reduceat(ordered, starts[counts > 0], dtype=float)
    return Statistics(counts=counts, sums=sums, quantiles=quantiles)


def _sorted_within_groups(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`values` are whole numbers of ticks. It overwrites `group`."""
    if not len(values):
        return np.zeros(1, np.int64)  # `take` needs something to clip to.
    least = int(values.min())
    bits = (int(values.max()) - least).bit_length()
    if bits + int(group.max()).bit_length() >= _BITS:
        return values.take(np.lexsort((values, group)))
    # With the group in each value's high bits, one plain sort does it, many times as fast.
    packed = np.left_shift(group, bits, out=group)
    packed += values
    packed -= least
    packed.sort()
    packed &= (1 << bits) - 1
    packed += least
    return packed
