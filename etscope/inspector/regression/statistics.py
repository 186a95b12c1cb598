"""Estimates for a comparison. Each is a logarithm of new over base.

Runs in one process share that process's luck (its core, its memory, its neighbours), so they are not independent.
With several processes a side, each is one observation. With one, the caller allows for that luck.
"""

from dataclasses import dataclass

import numpy as np

MAD_TO_SIGMA = 1.4826  # A normal distribution's standard deviation, over its median absolute deviation.
NEARLY_ZERO = 1e-300  # Stands in for a time of 0 in a logarithm or a divisor.
_LEAST_FREEDOM = 2  # With fewer degrees of freedom, the variance between processes is not estimated.
_TRIMMED = 0.2
_SHOWN_CONFIDENCE = 0.95
_LARGEST_LOG = 50  # Keeps the ends of an interval finite.


@dataclass(frozen=True, kw_only=True)
class Times:
    """Arrays of [process, layer]; a method's total counts as one layer."""

    time: np.ndarray
    error: np.ndarray  # The standard error, from the process's own runs.


@dataclass(frozen=True, kw_only=True)
class Estimate:
    value: np.ndarray
    error: np.ndarray
    freedom: int  # Of Student's t distribution.

    def sign(self, confidence: float) -> np.ndarray:
        """Return 1 or -1 where the interval lies wholly above or below 0, and 0 elsewhere."""
        low, high = self.interval(confidence)
        return np.select([low > 0, high < 0], [1, -1], 0)

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import stdtrit

        reach = stdtrit(self.freedom, (1 + confidence) / 2) * self.error
        return self.value - reach, self.value + reach

    def ratios(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of the 95% interval that tables show."""
        low, high = np.exp(np.clip(self.interval(_SHOWN_CONFIDENCE), -_LARGEST_LOG, _LARGEST_LOG))
        return low, high


def difference(base: np.ndarray, new: np.ndarray, *, least_error: np.ndarray, runs: int) -> Estimate:
    """Estimate the difference of the means of two [process, layer] arrays of logarithms, with a pooled variance.

    With too few processes for that, the error is `least_error`, as estimated from `runs` runs in all.
    """
    value = new.mean(axis=0) - base.mean(axis=0)
    freedom = len(base) + len(new) - 2
    if freedom < _LEAST_FREEDOM:
        return Estimate(value=value, error=least_error, freedom=max(runs - 2, 1))
    variance = (_squared_deviations(base) + _squared_deviations(new)) / freedom
    error = np.maximum(np.sqrt(variance * (1 / len(base) + 1 / len(new))), least_error)
    return Estimate(value=value, error=error, freedom=freedom)


def trimmed_mean(values: np.ndarray) -> Estimate:
    """Average [observation, layer] without each layer's highest and lowest fifth, with Yuen's standard error."""
    count = len(values)
    cut = int(_TRIMMED * count)
    kept = np.sort(values, axis=0)[cut : count - cut]
    winsorized = np.clip(values, kept[0], kept[-1])
    freedom = max(len(kept) - 1, 1)
    error = np.sqrt(_squared_deviations(winsorized) / (len(kept) * freedom))
    return Estimate(value=kept.mean(axis=0), error=error, freedom=freedom)


def run_to_run_error(base: Times, new: Times, resolution: np.ndarray) -> np.ndarray:
    """Return the standard error that noise within the processes alone gives each layer's ratio."""

    def variance(side: Times) -> np.ndarray:
        relative_error = side.error / np.maximum(side.time, resolution)
        return (relative_error**2).mean(axis=0) / len(side.time)

    return np.sqrt(variance(base) + variance(new))


def scatter(values: np.ndarray) -> float:
    """Return a standard deviation that a few outliers do not move."""
    return float(MAD_TO_SIGMA * np.median(np.abs(values - np.median(values))))


def _squared_deviations(values: np.ndarray) -> np.ndarray:
    return ((values - values.mean(axis=0)) ** 2).sum(axis=0)
