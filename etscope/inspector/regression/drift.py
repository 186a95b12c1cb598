"""How much of each layer's change is the machine's.

A neighbour that takes memory bandwidth slows every matrix product and no scalar loop. So a layer is set against the
others that run the same kernel where there are enough of them, and otherwise against all.
"""

import math
from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.statistics import Estimate, Side, difference, scatter

_STEPS_TO_RESOLVE = 5  # A layer of fewer clock steps than this says nothing of the machine's speed.
_LAYERS, _LAYERS_OF_A_KIND = 5, 8
_CONFIDENCE = 0.97


@dataclass
class Drift:
    """Logarithms."""

    overall: float
    base: np.ndarray  # [process, layer]: how slow the machine was.
    new: np.ndarray
    scatter: np.ndarray  # [layer]: how far the layers that it is set against disagree.


def find_drift(
    base: Side, new: Side, floor: np.ndarray, kinds: np.ndarray, total: Estimate, noise: float, replicated: bool
) -> Drift | None:
    """None if too few layers can tell, or if what they share cannot be put down to the machine."""
    both, count, allowance = np.concatenate([base.time, new.time]), len(base.time), math.log1p(noise)
    usable = (both >= _STEPS_TO_RESOLVE * floor).all(axis=0)
    if usable.sum() < _LAYERS:
        return None
    logs = np.log(np.maximum(both, floor))
    logs -= logs[:count].mean(axis=0)

    def slowness(layers: np.ndarray) -> np.ndarray:
        return np.median(logs[:, layers], axis=1, keepdims=True)

    def shift(values: np.ndarray) -> Estimate:
        return difference(values[:count], values[count:], np.zeros(1), len(values))

    throughout = slowness(usable)
    overall = shift(throughout)
    # One kind of op swings up to twice as far as the total when a neighbour takes the cache, but no further.
    if abs(overall.value[0]) > allowance * (2 if abs(total.value[0]) <= allowance else 1):
        return None
    if replicated and overall.sign(_CONFIDENCE)[0] * total.sign(_CONFIDENCE)[0] > 0:
        return None
    ratios = logs[count:].mean(axis=0)
    machine = np.repeat(throughout, len(kinds), axis=1)
    scatters = np.full(len(kinds), scatter(ratios[usable]))
    names, sizes = np.unique(kinds[usable & (kinds != "")], return_counts=True)
    for members in (kinds == name for name in names[sizes >= _LAYERS_OF_A_KIND]):
        peers, others = members & usable, ~members & usable
        if others.sum() >= _LAYERS:
            apart = shift(slowness(peers) - slowness(others))
            if abs(apart.value[0]) > 2 * allowance or (replicated and apart.sign(_CONFIDENCE)[0]):
                peers = others  # The kernel itself changed.
        machine[:, members], scatters[members] = slowness(peers), scatter(ratios[peers])
    return Drift(float(overall.value[0]), machine[:count], machine[count:], scatters)
