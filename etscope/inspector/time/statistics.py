"""Counts, sums and quantiles of many groups of times at once."""

from dataclasses import dataclass

import numpy as np

QUANTILES = {"p10": 0.1, "p50": 0.5, "p90": 0.9, "min": 0.0, "max": 1.0}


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
    counts = np.bincount(group, minlength=groups)
    starts = np.cumsum(counts) - counts
    ordered = _sorted_within_groups(group, values, starts, counts)
    quantiles = {}
    for name, quantile in QUANTILES.items():
        position = starts + (counts - 1) * quantile
        low = ordered.take(np.floor(position).astype(np.int64), mode="clip").astype(float)
        high = ordered.take(np.ceil(position).astype(np.int64), mode="clip").astype(float)
        quantiles[name] = low + (high - low) * (position % 1)
    return Statistics(counts=counts, sums=np.bincount(group, weights=values, minlength=groups), quantiles=quantiles)


def _sorted_within_groups(group: np.ndarray, values: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.zeros(1, np.int64)  # `take` needs something to clip to.
    if len(counts) <= np.iinfo(np.uint16).max:
        group = group.astype(np.uint16)  # numpy sorts 16-bit integers by radix, in linear time.
    ordered = values.take(np.argsort(group, kind="stable"))
    for start, count in zip(starts.tolist(), counts.tolist(), strict=True):
        ordered[start : start + count].sort()
    return ordered
