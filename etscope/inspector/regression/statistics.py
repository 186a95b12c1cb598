"""Estimates for a comparison. Everything is a logarithm of new over base.

Runs in one process share that process's luck (its core, its memory, its neighbours), so they are not independent.
With several processes a side, each is one observation. With one, the scatter among layers stands in for that luck.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

_MAD_TO_SIGMA = 1.4826
_STEPS_TO_RESOLVE = 5  # A layer of fewer clock steps than this says nothing of the machine's speed.
_LAYERS_FOR_DRIFT = 5


@dataclass
class Estimate:
    value: np.ndarray
    error: np.ndarray
    freedom: np.ndarray | float

    def interval(self, confidence: float) -> tuple[np.ndarray, np.ndarray]:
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
    return Estimate(value, np.maximum(np.sqrt(variance * (1 / len(base) + 1 / len(new))), within), freedom)


def within_process(base: Side, new: Side, floor: np.ndarray) -> np.ndarray:
    """The standard error that run-to-run noise alone gives each row's ratio."""
    return np.sqrt(
        sum(((side.error / np.maximum(side.time, floor)) ** 2).mean(axis=0) / len(side.time) for side in (base, new))
    )


def speeds(base: Side, new: Side, resolution: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """How slow each process was, as the median over layers; and which layers were used. None if they are too few."""
    both = np.concatenate([base.time, new.time])
    usable = (both >= _STEPS_TO_RESOLVE * resolution).all(axis=0)
    if usable.sum() < _LAYERS_FOR_DRIFT:
        return None
    logs = np.log(both[:, usable])
    slowness = np.median(logs - logs[: len(base.time)].mean(axis=0), axis=1)
    return slowness[: len(base.time)], slowness[len(base.time) :], usable


def scatter(values: np.ndarray) -> float:
    return float(_MAD_TO_SIGMA * np.median(np.abs(values - np.median(values))))
