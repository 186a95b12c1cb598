"""Tell a decoder's runs over many tokens from its runs over one, by their times alone.

More tokens slow most of a run's operators, and none of its bookkeeping. A stall slows a few operators, and a cold or
busy machine slows the bookkeeping too. So a run's total says nothing, and is not used.
"""

import numpy as np

from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings

_MIN_WORKING_SITES = 8  # Their median must be beyond the reach of a few stalls.
_MIN_STEPS = 2  # Runs over one token, for the others to stand out from.
_QUIET = 0.25  # The quantile of a site's times that stands for one token on an idle machine.
_BASELINE_RUNS = 200  # Bounds the cost of finding it.
# A run's lead is its operators' slowdown over its bookkeeping's. This maps the bookkeeping's to a prefill's least lead.
# Five tokens give a tiny model a lead of 1.4 on a calm machine, and a step on a busy one can reach 1.5.
_LEAD_BY_DISTURBANCE = {1.25: 1.3, 1.8: 1.7}
_MIN_SLOWDOWN = 1.35  # Of a prefill's operators, whatever their lead.
_LEAD_OF_FIRST_RUN = 1.2  # It is sure to start a prompt, and a cold start by itself gives less than 1.


def infer_prefills(timings: Timings, runs: np.ndarray) -> np.ndarray | None:
    """Mask the prefills among one method's `runs`. Return None unless each process clearly begins with a prompt."""
    method = timings.method_of(int(runs[0]))
    sites = [site for site in timings.sites if site.method == method and site.is_additive]
    times = timings.per_site(runs, sites)
    spread_out = times[:: max(len(runs) // _BASELINE_RUNS, 1)]
    quiet = np.quantile(spread_out, _QUIET, axis=0, method="lower")

    is_work = np.array([_is_work(site) for site in sites]) & (quiet > 0)
    is_bookkeeping = np.array([_is_bookkeeping(site) for site in sites]) & (quiet > 0)
    if is_work.sum() < _MIN_WORKING_SITES or not is_bookkeeping.any():
        return None
    work = np.median(times[:, is_work] / quiet[is_work], axis=1)
    bookkeeping = np.median(times[:, is_bookkeeping] / quiet[is_bookkeeping], axis=1).clip(min=1)

    is_first = np.diff(timings.process[runs], prepend=-1) != 0
    lead = np.interp(bookkeeping, list(_LEAD_BY_DISTURBANCE), list(_LEAD_BY_DISTURBANCE.values()))
    lead[is_first] = _LEAD_OF_FIRST_RUN
    is_prefill = (work >= lead * bookkeeping) & (work >= _MIN_SLOWDOWN)
    if not is_prefill[is_first].all() or (~is_prefill).sum() < _MIN_STEPS:
        return None
    return is_prefill


def _is_work(site: Site) -> bool:
    return site.kind == "kernel" or site.is_opaque or (site.kind == "operator" and site.op is not None)


def _is_bookkeeping(site: Site) -> bool:
    """With no program, the primitive ops are those that have no name."""
    return site.kind == "framework" or (site.kind == "operator" and site.op is None)
