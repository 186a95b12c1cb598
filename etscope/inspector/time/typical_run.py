"""A method's typical run, in which one cold or disturbed run does not show."""

from dataclasses import dataclass

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings


@dataclass
class TypicalRun:
    """A method's typical run on the host's clock, in ticks."""

    method: str
    sites: list[Site]
    runs: np.ndarray
    by_run: np.ndarray  # [run, site], the first run included.
    time: dict[Site, float]
    total: float

    def share(self, sites: list[Site]) -> float:
        return sum(self.time[site] for site in sites) / self.total


def typical_runs(timings: Timings, selected: np.ndarray) -> list[TypicalRun]:
    """Medians, so that one cold or disturbed run does not pass for a slow layer."""
    found = []
    for number, method in enumerate(timings.methods):
        runs = np.flatnonzero(selected & (timings.method_of_run == number))
        own = [
            index
            for index, site in enumerate(timings.sites)
            if site.method == method and site.clock == HOST_CLOCK and site.is_additive
        ]
        if len(runs):
            column = np.full(len(timings.sites), -1)
            column[own] = np.arange(len(own))
            matrix, sites = timings.per_run(runs, column, len(own)), [timings.sites[index] for index in own]
            warm = matrix[len(runs) > 1 :]
            median = np.median(np.ascontiguousarray(warm.T), axis=1)
            typical = np.where(median > 0, median, warm.mean(axis=0)).clip(min=0)
            found.append(
                TypicalRun(
                    method,
                    sites,
                    runs,
                    matrix,
                    dict(zip(sites, typical.tolist(), strict=True)),
                    float(typical.sum()) or 1.0,
                )
            )
    return found
