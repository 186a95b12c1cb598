"""Estimates for a comparison. Everything is a logarithm of new over base.

Runs in one process share that process's luck (its core, its memory, its neighbours), so they are not independent.
With several processes a side, each is one observation. With one, the scatter among layers stands in for that luck.
"""

from dataclasses import dataclass

import numpy as np

_MAD_TO_SIGMA = 1.4826


@dataclass
class Estimate:
    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray | float
    gap: np.ndarray | float = 0.0  # Between the nearest processes of the two sides, less their own uncertainty.

    def sign(self, confidence: float) -> np.ndarray:
        """1 or -1 where the interval excludes no change, else 0."""
        low, high = self.interval(confidence)
        return (low > 0).astype(int) - (high < 0)

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
        from scipy.special import stdtrit

        reach = stdtrit(self.freedom, (1 + confidence) / 2) * self.error
        return self.value - reach, self.value + reach


@dataclass
class Side:
    """[process, row]"""

    time: np.ndarray
    error: np.ndarray


def difference(base: np.ndarray, new: np.ndarray, within: np.ndarray, runs: int) -> Estimate:
    """Between the means of two [process, row] arrays of logarithms, with a pooled variance."""
    value, freedom = new.mean(axis=0) - base.mean(axis=0), len(base) + len(new) - 2
    if freedom < 2:
        return Estimate(value, within, max(runs - 2, 1))
    variance = sum(((each - each.mean(axis=0)) ** 2).sum(axis=0) for each in (base, new)) / freedom
    above, below = (
        np.maximum(upper.min(axis=0) - lower.max(axis=0) - 2 * within, 0) for upper, lower in ((new, base), (base, new))
    )
    error = np.maximum(np.sqrt(variance * (1 / len(base) + 1 / len(new))), within)
    return Estimate(value, error, freedom, above - below)


def within_process(base: Side, new: Side, floor: np.ndarray) -> np.ndarray:
    """The standard error that run-to-run noise alone gives each row's ratio."""
    return np.sqrt(
        sum(((side.error / np.maximum(side.time, floor)) ** 2).mean(axis=0) / len(side.time) for side in (base, new))
    )


def scatter(values: np.ndarray) -> float:
    return float(_MAD_TO_SIGMA * np.median(np.abs(values - np.median(values))))
