"""Where a series of positive values moved to another level, and stayed."""

import math
from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.statistics import scatter

_SURE = 6.0  # A step's size in standard errors. Far more than a normal law asks, since timings have long tails.
_FEWEST_FOR_A_STEP = 4  # Two on each side: one odd value is an outlier.


@dataclass(frozen=True, kw_only=True)
class LevelShift:
    index: int  # Of the first value at the new level.
    before: float
    after: float


def exact_steps(values: np.ndarray, threshold: float) -> list[LevelShift]:
    """Find the steps in values that have no noise."""
    lower, higher = np.minimum(values[:-1], values[1:]), np.maximum(values[:-1], values[1:])
    places = np.flatnonzero(higher > lower * (1 + threshold)).tolist()
    return [
        LevelShift(index=place + 1, before=float(values[place]), after=float(values[place + 1])) for place in places
    ]


def noisy_steps(values: np.ndarray, threshold: float) -> list[LevelShift]:
    from ruptures import KernelCPD
    from scipy.ndimage import median_filter

    least = math.log1p(threshold)
    logs = np.log(values)
    # A median of three drops a lone outlier, and leaves an edge where it is.
    smooth = median_filter(logs, size=3, mode="mirror")
    if len(values) < _FEWEST_FOR_A_STEP or np.ptp(smooth) < least:
        return []
    noise = max(scatter(np.diff(logs)) / math.sqrt(2), least / _SURE)
    ends = KernelCPD(kernel="linear", min_size=2).fit(smooth).predict(pen=(_SURE * noise) ** 2)
    edges = [0, *map(int, ends)]
    while len(edges) > 2:
        levels = np.array([np.median(logs[start:end]) for start, end in zip(edges, edges[1:], strict=False)])
        rises = np.abs(np.diff(levels))
        if rises.min() > least:
            return [
                LevelShift(index=edge, before=math.exp(before), after=math.exp(after))
                for edge, before, after in zip(edges[1:-1], levels, levels[1:], strict=False)
            ]
        del edges[int(rises.argmin()) + 1]
    return []
