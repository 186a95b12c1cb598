"""Each layer's time in each run, and the three figures that stand for it: its mean, typical and quiet time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import Part, part_label
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.stalls import (
    calm_runs,
    levelled_across_blocks,
    levelled_across_phases,
    means_without_stalls,
    medians,
)
from etscope.inspector.attribution.timings import Timings

_MIN_RUNS_FOR_MEDIAN = 3
_RUNS_TO_HIDE_A_COLD_ONE = 10  # With fewer, the first is left out.
_STALLED = 1.5  # With too few runs for a median, a site that takes this many times its least has stalled.
_OTHER_RUNS = 50  # Plenty for a median.
_QUIET = 0.02  # A quantile, since a minimum would fall with the number of runs.


@dataclass(frozen=True, eq=False, kw_only=True)
class LayerTimes:
    """The times of one method in one phase and on one clock, in its ticks. The sites add up to the whole."""

    method: str
    phase: str | None
    clock: str
    sites: list[Site]
    runs: np.ndarray
    by_run: np.ndarray  # [run, site]
    typical: dict[Site, float]  # What a site takes when nothing disturbs it. Every view that says "typical" has this.

    @property
    def label(self) -> str:
        return part_label(self.method, self.phase)

    @property
    def unit(self) -> str | None:
        """The clock's unit, or None for the trace's own ticks."""
        return None if self.clock == HOST_CLOCK else self.sites[0].unit

    @cached_property
    def typical_total(self) -> float:
        """A typical run's time. It is 1 if the clock stood still, so that shares are 0."""
        return sum(self.typical.values()) or 1.0

    def share(self, sites: list[Site]) -> float:
        """Return the sites' share of a typical run."""
        return sum(self.typical[site] for site in sites) / self.typical_total

    def at_its_quickest(self) -> "LayerTimes":
        """Return a copy with each site's quiet time as its typical one."""
        quiet = quiet_times(self.by_run, np.array(list(self.typical.values())))
        return replace(self, typical=dict(zip(self.sites, quiet.tolist(), strict=True)))


def typical_times(by_run: np.ndarray) -> np.ndarray:
    """Return each site's median, or its mean if that is 0, as in a rare branch or below the clock's step."""
    typical = medians(by_run)
    is_quick = typical <= 0
    typical[is_quick] = means_without_stalls(by_run[:, is_quick], calm_runs(by_run)).clip(min=0)
    return typical


def quiet_times(by_run: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Return each site's time when other work added least. A site that is 0 in some runs keeps its `typical` one."""
    least = np.quantile(by_run, _QUIET, axis=0, method="lower")
    return np.where(least > 0, least, typical)


def layer_times(timings: Timings, part: Part, clock: str) -> LayerTimes:
    sites = [site for site in timings.sites if (site.method, site.clock) == (part.method, clock) and site.is_additive]
    by_run = timings.per_site(part.runs, sites)
    warm = by_run[1:] if 1 < len(by_run) < _RUNS_TO_HIDE_A_COLD_ONE else by_run
    typical = typical_times(warm)
    if len(warm) < _MIN_RUNS_FOR_MEDIAN:  # One stall would move that median, so a far quicker run counts instead.
        quiet = quiet_times(by_run, typical)
        typical = np.where(typical > _STALLED * quiet, quiet, typical)
        if part.phase:
            typical = _levelled(timings, part, sites, typical)
    return LayerTimes(
        method=part.method,
        phase=part.phase,
        clock=clock,
        sites=sites,
        runs=part.runs,
        by_run=by_run,
        typical=dict(zip(sites, typical.tolist(), strict=True)),
    )


def _levelled(timings: Timings, part: Part, sites: list[Site], typical: np.ndarray) -> np.ndarray:
    """A lone prefill has no other runs of its own, but the model's other blocks and phases show its stalls."""
    typical = levelled_across_blocks(sites, typical)
    of_method = np.flatnonzero(timings.timed & (timings.method_of_run == timings.methods.index(part.method)))
    others = np.setdiff1d(of_method, part.runs)[:_OTHER_RUNS]
    if len(others) < _MIN_RUNS_FOR_MEDIAN:
        return typical
    return levelled_across_phases(sites, typical, timings.per_site(others, sites))
