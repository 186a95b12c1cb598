"""How much of each layer's change is the machine's."""

import numpy as np

from etscope.inspector.regression.aligned import MIXED_KERNELS, AlignedTracks

_STEPS_TO_RESOLVE = 5  # A layer of fewer clock steps than this says nothing of the machine's speed.
_ENOUGH_PEERS = 5


def machine_slowness(times: np.ndarray, aligned: AlignedTracks, limit: float) -> np.ndarray:
    """Return the logarithm of how slow the machine was, for `times` as [process, layer] with the base's first.

    A layer's peers show that by their median. A shift between the sides of more than `limit` is not the machine's.
    """
    base_count = aligned.base.process_count
    is_resolved = (times >= _STEPS_TO_RESOLVE * aligned.resolution).all(axis=0)
    logs = np.log(np.maximum(times, aligned.resolution))
    logs -= logs[:base_count].mean(axis=0)

    slowness = np.zeros_like(logs)
    if aligned.exact or not is_resolved.any():
        return slowness
    slowness[:] = np.median(logs[:, is_resolved], axis=1, keepdims=True)
    # A neighbour that takes memory bandwidth slows every matrix product and no scalar loop. So a layer's peers are
    # those of its own kernel, unless there are enough processes to show that the kernel itself changed.
    for kernel in () if aligned.replicated else set(aligned.kernels) - {MIXED_KERNELS}:
        members = aligned.kernels == kernel
        if (members & is_resolved).sum() >= _ENOUGH_PEERS:
            slowness[:, members] = np.median(logs[:, members & is_resolved], axis=1, keepdims=True)

    drift = slowness[base_count:].mean(axis=0) - slowness[:base_count].mean(axis=0)
    return np.where(np.abs(drift) <= limit, slowness, 0)
