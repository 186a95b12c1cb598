"""Which clock holds a method's work. Every analysis leads with that clock, and none decides it anew.

While a GPU or an NPU runs a delegate's kernels, the host's clock sees only a long wait.
"""

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.timings import Timings


class WorkClocks:
    """Each method's clocks, ranked by how much of the host's run each accounts for.

    A delegate's clock accounts for the calls whose kernels it times, and the host's for all the rest. The ranking is
    by the median over all timed runs, so that it is the same whichever runs an analysis counts.
    """

    def __init__(self, timings: Timings) -> None:
        self.are_several = any(site.clock != HOST_CLOCK and site.is_additive for site in timings.sites)
        self._weights = {
            method: _weights(timings, method) if self.are_several else {HOST_CLOCK: 1.0} for method in timings.methods
        }

    def of(self, method: str) -> list[str]:
        """Return the method's clocks, first the one that holds the work."""
        return list(self._weights.get(method, [HOST_CLOCK]))

    def leading(self, method: str) -> str:
        return self.of(method)[0]

    def weight(self, method: str, clock: str) -> float:
        """Return the part of the host's run that the clock accounts for."""
        return self._weights[method][clock]

    def rank(self, method: str, clock: str) -> int:
        """A clock with only totals and counters comes last."""
        clocks = self.of(method)
        return clocks.index(clock) if clock in clocks else len(clocks)

    def label(self, clock: str) -> str | None:
        """Return the clock's name for a table, or None if the capture has only one clock."""
        return clock if self.are_several else None


def _weights(timings: Timings, method: str) -> dict[str, float]:
    sites = {number: site for number, site in enumerate(timings.sites) if site.method == method and site.is_additive}
    clocks = list(dict.fromkeys([*(site.clock for site in sites.values() if site.clock != HOST_CLOCK), HOST_CLOCK]))
    # A column for the host's time that each clock accounts for, and then one for each clock's own time.
    column_of_site = np.full(len(timings.sites), -1)
    for number, site in sites.items():
        if site.clock == HOST_CLOCK:
            column_of_site[number] = clocks.index(site.inner_clock or HOST_CLOCK)
        elif site.inner_clock:
            column_of_site[number] = len(clocks) + clocks.index(site.clock)
    runs = np.flatnonzero(timings.timed & (timings.method_of_run == timings.methods.index(method)))
    by_run = timings.per_run(runs, column_of_site, 2 * len(clocks))
    on_host = np.median(by_run[:, : len(clocks)], axis=0).clip(min=0) if len(runs) else np.zeros(len(clocks))
    has_counted = by_run[:, len(clocks) :].any(axis=0)

    if not (timings.runs.times_instructions and on_host.any()):  # The host has nothing to say.
        on_host = has_counted.astype(float)
    accounted = np.where(has_counted, on_host, 0.0)
    accounted[-1] = on_host.sum() - accounted.sum()
    weights = dict(zip(clocks, (accounted / (accounted.sum() or 1)).tolist(), strict=True))
    # Of clocks that account for nothing, the host's comes first.
    return dict(sorted(weights.items(), key=lambda item: (-item[1], item[0] != HOST_CLOCK)))
