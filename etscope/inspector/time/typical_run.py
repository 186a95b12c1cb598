"""A method's typical run, in which one cold or disturbed run does not show."""

from dataclasses import dataclass, replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import Part, part_label
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.time.stalls import levelled_across_blocks, levelled_across_phases, without_stalls_in_quick_sites

_MIN_RUNS_FOR_MEDIAN = 3
_STALLED = 1.5  # With too few runs for a median, a site that takes this many times its least has stalled.
_OTHER_RUNS = 50  # Plenty for a median.


@dataclass(frozen=True, eq=False, kw_only=True)
class TypicalRun:
    """A method's typical run in one phase and on one clock, in that clock's ticks."""

    method: str
    phase: str | None
    clock: str
    sites: list[Site]
    runs: np.ndarray
    by_run: np.ndarray  # [run, site], the first run included.
    time: dict[Site, float]
    total: float  # 1 if the clock stood still, so that shares are 0.

    @property
    def label(self) -> str:
        return part_label(self.method, self.phase)

    @property
    def unit(self) -> str | None:
        """None for the trace's own ticks."""
        return None if self.clock == HOST_CLOCK else self.sites[0].unit

    def at_its_quickest(self) -> "TypicalRun":
        """With each site's least time. A site that is 0 in some runs keeps its typical one."""
        least = self.by_run.min(axis=0)
        times = np.where(least > 0, least, list(self.time.values()))
        return replace(self, time=dict(zip(self.sites, times.tolist(), strict=True)), total=float(times.sum()) or 1.0)

    def share(self, sites: list[Site]) -> float:
        return sum(self.time[site] for site in sites) / self.total


def typical_runs(profile: Profile, selected: np.ndarray) -> list[TypicalRun]:
    """One for each clock of each part that has a selected run. The clock that holds a method's work is its first."""
    return [
        _typical_run(profile.timings, part, clock)
        for part in profile.phases.parts(selected)
        for clock in profile.clocks.of(part.method)
    ]


def _typical_run(timings: Timings, part: Part, clock: str) -> TypicalRun:
    method, runs = part.method, part.runs
    sites: list[Site] = []
    column_of_site = np.full(len(timings.sites), -1)
    for number, site in enumerate(timings.sites):
        if site.method == method and site.clock == clock and site.is_additive:
            column_of_site[number] = len(sites)
            sites.append(site)
    by_run = timings.per_run(runs, column_of_site, len(sites))

    warm = without_stalls_in_quick_sites(by_run[1:] if len(runs) > 1 else by_run)
    median = np.median(np.ascontiguousarray(warm.T), axis=1)  # Each site's times lie side by side, for speed.
    # A site in a rare branch, or one that is quicker than the clock's step, has a median of 0.
    typical = np.where(median > 0, median, warm.mean(axis=0)).clip(min=0)
    if len(warm) < _MIN_RUNS_FOR_MEDIAN:  # One stall would move that median, so a far quicker run counts instead.
        least = by_run.min(axis=0)
        typical = np.where((least > 0) & (typical > _STALLED * least), least, typical)
    if part.phase and len(warm) < _MIN_RUNS_FOR_MEDIAN:
        typical = levelled_across_blocks(sites, typical)
        of_method = np.flatnonzero(timings.timed & (timings.method_of_run == timings.methods.index(method)))
        others = np.setdiff1d(of_method, runs)[:_OTHER_RUNS]
        if len(others) >= _MIN_RUNS_FOR_MEDIAN:
            typical = levelled_across_phases(sites, typical, timings.per_run(others, column_of_site, len(sites)))
    return TypicalRun(
        method=method,
        phase=part.phase,
        clock=clock,
        sites=sites,
        runs=runs,
        by_run=by_run,
        time=dict(zip(sites, typical.tolist(), strict=True)),
        total=float(typical.sum()) or 1.0,
    )
