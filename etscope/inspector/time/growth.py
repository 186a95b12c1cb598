"""How much longer a run takes at each later position: the one estimate of growth."""

import math
from dataclasses import dataclass

import numpy as np

MIN_POINTS = 12  # The fewest among which one stall, wherever it falls, leaves the interval clear of zero.
_MIN_POINTS_FOR_A_SLOPE = 9
_MAX_POINTS = 32  # More positions are pooled, since neighbouring runs share their noise.
_Z_99 = 2.576
# A machine that slows down once gives a slope too, but half of its pairs of runs are level.
_MIN_LOWER_BOUND = 1 / 3  # Of the slope.


@dataclass(frozen=True, kw_only=True)
class Slope:
    per_position: float
    low: float  # These two bound its 99% interval.
    high: float
    is_steady_rise: bool


def growth(positions: np.ndarray, times: np.ndarray) -> Slope | None:
    """Return the median slope between all pairs of points (Theil and Sen), or None if there are too few."""
    distinct = np.unique(positions)
    if len(distinct) < _MIN_POINTS_FOR_A_SLOPE:
        return None
    stretches = np.array_split(distinct, min(len(distinct), _MAX_POINTS))
    members = [(positions >= stretch[0]) & (positions <= stretch[-1]) for stretch in stretches]
    x = np.array([np.median(positions[member]) for member in members])
    y = np.array([np.median(times[member]) for member in members])

    count = len(x)
    earlier, later = np.triu_indices(count, 1)
    slopes = np.sort((y[later] - y[earlier]) / (x[later] - x[earlier]))
    spread_of_ranks = math.sqrt(count * (count - 1) * (2 * count + 5) / 18)  # That of Kendall's statistic.
    outside = int((len(slopes) - _Z_99 * spread_of_ranks) / 2)
    median, low, high = float(np.median(slopes)), float(slopes[outside]), float(slopes[-1 - outside])
    is_steady_rise = count >= MIN_POINTS and low > max(_MIN_LOWER_BOUND * median, 0)
    return Slope(per_position=median, low=low, high=high, is_steady_rise=is_steady_rise)


def steady_growth(positions: np.ndarray, times: np.ndarray) -> Slope | None:
    """Return the slope, if the times surely rise throughout."""
    slope = growth(positions, times)
    return slope if slope and slope.is_steady_rise else None
