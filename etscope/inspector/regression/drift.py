"""How much of each layer's change is the machine's.

A neighbour that takes memory bandwidth slows every matrix product and no scalar loop. So a layer is set against the
others that run the same kernel where there are enough of them, and otherwise against all.
"""

from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.aligned import MIXED_KERNELS, AlignedTracks
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.statistics import Estimate, Times, difference, scatter

_STEPS_TO_RESOLVE = 5  # A layer of fewer clock steps than this says nothing of the machine's speed.
# The least number of layers whose median is taken for the machine's speed.
_ENOUGH_LAYERS = 5
_ENOUGH_LAYERS_OF_A_KERNEL = 8
# One kind of op swings up to twice as far as the total when a neighbour takes the cache, but no further.
_KERNEL_SWING = 2
_CONFIDENCE = 0.97


@dataclass(frozen=True, kw_only=True)
class Drift:
    """Logarithms of how slow the machine was."""

    overall: float  # New over base.
    base: np.ndarray  # [process, layer]
    new: np.ndarray
    scatter: np.ndarray  # [layer]: how far the layers that it is set against disagree.


def find_drift(base: Times, new: Times, total: Estimate, aligned: AlignedTracks, limits: Limits) -> Drift | None:
    """None if too few layers can tell, or if what they share cannot be put down to the machine."""
    times = np.concatenate([base.time, new.time])
    resolved = (times >= _STEPS_TO_RESOLVE * aligned.resolution).all(axis=0)
    if resolved.sum() < _ENOUGH_LAYERS:
        return None
    base_count = len(base.time)
    # [process, layer], the base's processes first: each time over the layer's mean in the base.
    logs = np.log(np.maximum(times, aligned.resolution))
    logs -= logs[:base_count].mean(axis=0)

    def slowness(layers: np.ndarray) -> np.ndarray:
        """[process, 1]"""
        return np.median(logs[:, layers], axis=1, keepdims=True)

    def shift(values: np.ndarray) -> Estimate:
        return difference(values[:base_count], values[base_count:], least_error=np.zeros(1), runs=len(values))

    throughout = slowness(resolved)
    overall = shift(throughout)
    if _program_changed(overall, total, aligned, limits):
        return None

    ratios = logs[base_count:].mean(axis=0)
    machine = np.repeat(throughout, len(aligned.pairs), axis=1)
    scatters = np.full(len(aligned.pairs), scatter(ratios[resolved]))
    for kernel in _common_kernels(aligned.kernels[resolved]):
        members = aligned.kernels == kernel
        peers = members & resolved
        others = ~members & resolved
        if others.sum() >= _ENOUGH_LAYERS:
            apart = shift(slowness(peers) - slowness(others))
            if _kernel_changed(apart, aligned, limits):
                peers = others
        machine[:, members] = slowness(peers)
        scatters[members] = scatter(ratios[peers])
    return Drift(overall=float(overall.value[0]), base=machine[:base_count], new=machine[base_count:], scatter=scatters)


def _program_changed(overall: Estimate, total: Estimate, aligned: AlignedTracks, limits: Limits) -> bool:
    """Whether the shift that most layers share is too large, or too steady across processes, to be the machine's."""
    allowed = limits.log_noise
    if abs(total.value[0]) <= limits.log_noise:
        allowed *= _KERNEL_SWING
    if abs(overall.value[0]) > allowed:
        return True
    if not aligned.replicated:
        return False
    direction = overall.sign(_CONFIDENCE)[0]
    return direction != 0 and direction == total.sign(_CONFIDENCE)[0]


def _kernel_changed(apart: Estimate, aligned: AlignedTracks, limits: Limits) -> bool:
    """The same, for how far one kernel's layers moved apart from the others."""
    if abs(apart.value[0]) > _KERNEL_SWING * limits.log_noise:
        return True
    return aligned.replicated and apart.sign(_CONFIDENCE)[0] != 0


def _common_kernels(kernels: np.ndarray) -> np.ndarray:
    names, counts = np.unique(kernels[kernels != MIXED_KERNELS], return_counts=True)
    return names[counts >= _ENOUGH_LAYERS_OF_A_KERNEL]
