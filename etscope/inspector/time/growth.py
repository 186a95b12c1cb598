"""How much longer a decode step takes at each later position, where the runs show that."""

import math
from dataclasses import dataclass

import numpy as np

MIN_POINTS = 12  # The fewest among which one stall, wherever it falls, leaves the interval clear of zero.
_MAX_POINTS = 32  # More positions are pooled, since neighbouring runs share their noise.
_Z_99 = 2.576
# A machine that slows down once gives a slope too, but half of its pairs of runs are level.
_MIN_LOWER_BOUND = 1 / 3  # Of the slope.


@dataclass(frozen=True, kw_only=True)
class Slope:
    per_position: float
    low: float  # These two bound its 99% interval.
    high: float


def steady_growth(positions: np.ndarray, times: np.ndarray) -> Slope | None:
    """The median of the slopes between all pairs of points (Theil and Sen), if it is surely above zero."""
    distinct = np.unique(positions)
    if len(distinct) < MIN_POINTS:
        return None
    stretches = np.array_split(distinct, min(len(distinct), _MAX_POINTS))
    members = [(positions >= stretch[0]) & (positions <= stretch[-1]) for stretch in stretches]
    x = np.array([np.median(positions[each]) for each in members])
    y = np.array([np.median(times[each]) for each in members])

    count = len(x)
    earlier, later = np.triu_indices(count, 1)
    slopes = np.sort((y[later] - y[earlier]) / (x[later] - x[earlier]))
    spread_of_ranks = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)  # That of Kendall's statistic.
    outside = int((len(slopes) - _Z_99 * spread_of_ranks) / 2)
    slope = Slope(per_position=float(np.median(slopes)), low=float(slopes[outside]), high=float(slopes[-1 - outside]))
    return slope if slope.low > max(_MIN_LOWER_BOUND * slope.per_position, 0) else None
