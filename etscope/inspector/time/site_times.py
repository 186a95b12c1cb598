"""Each site's time over the selected runs. The tables by event and by layer, the summary and the graph start here."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.statistics import Statistics, statistics_by_group

# The one step that reads every event, kept because a report asks for the same runs several times.
# An entry is never changed, only replaced whole, so threads can share it; it goes when its profile does.
_last_statistics: WeakKeyDictionary[Profile, tuple[Selection, Statistics]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class SiteTime:
    site: Site
    calls: int
    self_time: float  # The mean per run.
    unit: str
    share: float  # Of its method's time on its clock; 0 if that clock counted nothing.


@dataclass(frozen=True, eq=False, kw_only=True)
class SiteTimes:
    """Columns over the sites that ran, in program order."""

    numbers: np.ndarray  # Their places in `Timings.sites`.
    sites: list[Site]
    calls: np.ndarray
    mean: np.ndarray  # Per run.
    units: list[str]
    share: np.ndarray  # NaN for totals and counters, and where a clock counted nothing.
    quantiles: dict[str, np.ndarray]  # Per call.

    def additive(self) -> list[SiteTime]:
        """Without totals and counters, so that the times add up."""
        shares = np.nan_to_num(self.share).tolist()
        columns = zip(self.sites, self.calls.tolist(), self.mean.tolist(), self.units, shares, strict=True)
        return [
            SiteTime(site=site, calls=calls, self_time=mean, unit=unit, share=share)
            for site, calls, mean, unit, share in columns
            if site.is_additive
        ]


@dataclass(frozen=True, kw_only=True)
class Total:
    self_time: float
    share: float


def total_of(times: Iterable[SiteTime]) -> Total:
    self_time = 0.0
    share = 0.0
    for time in times:
        self_time += time.self_time
        share += time.share
    return Total(self_time=self_time, share=share)


def site_times(profile: Profile, selection: Selection, unit: str = "ms") -> SiteTimes:
    timings = profile.timings
    selected = profile.select(selection)
    units = replace(profile.units, wanted=unit)
    statistics = _statistics(profile, selection, selected)
    numbers = np.flatnonzero(statistics.counts)
    sites = [timings.sites[number] for number in numbers.tolist()]

    run_counts = np.bincount(timings.method_of_run[selected], minlength=len(timings.methods))
    runs_of_method = dict(zip(timings.methods, run_counts.tolist(), strict=True))
    scales = [units.of(site.unit) for site in sites]
    divisors = np.array([divisor for divisor, _ in scales])
    mean = statistics.sums[numbers] / [runs_of_method[site.method] for site in sites] / divisors
    return SiteTimes(
        numbers=numbers,
        sites=sites,
        calls=statistics.counts[numbers],
        mean=mean,
        units=[name for _, name in scales],
        share=_shares(sites, mean),
        quantiles={name: values[numbers] / divisors for name, values in statistics.quantiles.items()},
    )


def _statistics(profile: Profile, selection: Selection, selected: np.ndarray) -> Statistics:
    """Of each site's calls, in its own unit."""
    last_selection, statistics = _last_statistics.get(profile, (None, None))
    if statistics is None or last_selection != selection:
        timings = profile.timings
        events = timings.counted_events(selected)
        site_of_event = timings.event_site.take(events)
        statistics = statistics_by_group(site_of_event, timings.event_self.take(events), len(timings.sites))
        _last_statistics[profile] = selection, statistics
    return statistics


def _shares(sites: list[Site], mean: np.ndarray) -> np.ndarray:
    totals: dict[tuple[str, str], float] = defaultdict(float)
    for site, time in zip(sites, mean.tolist(), strict=True):
        if site.is_additive:
            totals[site.method, site.clock] += time
    whole = np.array([totals[site.method, site.clock] if site.is_additive else np.nan for site in sites])
    whole[whole == 0] = np.nan
    return mean / whole
