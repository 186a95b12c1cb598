"""Keep a stall, which strikes whichever layer happens to be running, from counting as that layer's cost."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from etscope.inspector.attribution.sites import Site
from etscope.ops import kinds

_STALLED_RUN = 2  # Times the median run.
_STALLED_LAYER = 4  # Times the same layer in the other blocks, which do the same work.
_NUMBER = re.compile(r"(?<![^.#])\d+(?![^.])")  # A block's in a module's name, or a kernel's after its #.


def medians(by_run: np.ndarray) -> np.ndarray:
    """Return the median over the runs. A plain sort is several times as fast as `np.median`."""
    ordered = by_run.T.copy()
    ordered.sort()
    return (ordered[..., (len(by_run) - 1) // 2] + ordered[..., len(by_run) // 2]) / 2


def calm_runs(by_run: np.ndarray) -> np.ndarray:
    """Mask the rows of [run, site] that took about as long as most."""
    totals = by_run.sum(axis=1)
    return totals <= _STALLED_RUN * medians(totals)


def means_without_stalls(times: np.ndarray, calm: np.ndarray) -> np.ndarray:
    """One stall would decide a quick site's mean, so a run that is not calm counts as the calm ones' median."""
    if calm.all() or not calm.any():
        return times.mean(axis=0)
    return np.where(calm[:, None], times, medians(times[calm])).mean(axis=0)


def levelled_across_blocks(sites: Sequence[Site], times: np.ndarray) -> np.ndarray:
    """With too few runs for a median, give a site far slower than its twins in the repeated blocks their time."""
    twins: dict[Hashable, list[int]] = defaultdict(list)
    for column, site in enumerate(sites):
        if site.op and site.layer.module is not None:
            module, name = _NUMBER.sub("*", site.layer.module), _NUMBER.sub("*", site.name)
            twins[module, name, site.op, site.inputs, site.outputs].append(column)
    levelled = times.copy()
    for columns in twins.values():
        usual = np.quantile(times[columns], 0.5, method="lower")
        levelled[columns] = np.where(times[columns] > _STALLED_LAYER * usual, usual, times[columns])
    return levelled


def levelled_across_phases(sites: Sequence[Site], times: np.ndarray, in_other_runs: np.ndarray) -> np.ndarray:
    """Give a stalled site whose work does not depend on the tokens its median time in the method's other runs."""
    usual = np.median(in_other_runs, axis=0)
    is_fixed = np.array([_does_fixed_work(site) for site in sites], bool)
    return np.where(is_fixed & (usual > 0) & (times > _STALLED_LAYER * usual), usual, times)


def _does_fixed_work(site: Site) -> bool:
    if site.kind == "framework":
        return True
    is_static = bool(site.outputs) and not any(tensor.dynamic for tensor in site.inputs + site.outputs)
    return site.kind == "operator" and is_static and site.operator in kinds.COPIES
