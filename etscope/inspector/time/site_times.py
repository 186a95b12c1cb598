"""Each site's time over the selected runs. The tables by event and by layer, the summary and the graph start here."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

import numpy as np

from etscope.inspector.attribution.phases import Part
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.statistics import Statistics, statistics_by_group

# The one step that reads every event, kept because a report asks for the same runs several times.
# An entry is never changed, only replaced whole, so threads can share it; it goes when its profile does.
_last_statistics: WeakKeyDictionary[Profile, tuple[Selection, Statistics]] = WeakKeyDictionary()


@dataclass(frozen=True, kw_only=True)
class SiteTime:
    site: Site
    phase: str | None = None
    calls: int
    self_time: float  # The mean per run.
    typical_time: float
    typical_share: float
    unit: str
    share: float  # Of its method's time in that phase on its clock; 0 if that clock counted nothing.


@dataclass(frozen=True, eq=False, kw_only=True)
class SiteTimes:
    """Columns over the sites that ran, in program order. A site comes once for each of its method's phases."""

    numbers: np.ndarray  # Their places in `Timings.sites`.
    sites: list[Site]
    phases: list[str | None]
    calls: np.ndarray
    mean: np.ndarray  # Per run.
    units: list[str]
    share: np.ndarray  # NaN for totals and counters, and where a clock counted nothing.
    typical: np.ndarray  # NaN for totals and counters, like the next.
    typical_share: np.ndarray
    quantiles: dict[str, np.ndarray]  # Per call.

    def additive(self) -> list[SiteTime]:
        """Return the rows without totals and counters, so that the times add up."""
        columns = (self.mean, self.share, self.typical, self.typical_share)
        figures = zip(*(np.nan_to_num(column).tolist() for column in columns), strict=True)
        return [
            SiteTime(
                site=site,
                phase=phase,
                calls=calls,
                unit=unit,
                self_time=mean,
                share=share,
                typical_time=typical,
                typical_share=typical_share,
            )
            for site, phase, calls, unit, (mean, share, typical, typical_share) in zip(
                self.sites, self.phases, self.calls.tolist(), self.units, figures, strict=True
            )
            if site.is_additive
        ]


@dataclass(frozen=True, kw_only=True)
class TimeTotal:
    self_time: float
    share: float
    typical_time: float
    typical_share: float


def total_of(times: Iterable[SiteTime]) -> TimeTotal:
    self_time = share = typical_time = typical_share = 0.0
    for time in times:
        self_time += time.self_time
        share += time.share
        typical_time += time.typical_time
        typical_share += time.typical_share
    return TimeTotal(self_time=self_time, share=share, typical_time=typical_time, typical_share=typical_share)


def site_times(profile: Profile, selection: Selection, unit: str = "ms") -> SiteTimes:
    timings = profile.timings
    parts = profile.parts(selection)
    units = replace(profile.units, wanted=unit)
    statistics = _statistics(profile, selection, parts)
    groups = np.flatnonzero(statistics.counts)
    part_numbers, numbers = np.divmod(groups, len(timings.sites))
    sites = [timings.sites[number] for number in numbers.tolist()]

    run_counts = np.array([len(part.runs) for part in parts])
    scales = [units.of(site.unit) for site in sites]
    divisors = np.array([divisor for divisor, _ in scales])
    mean = statistics.sums[groups] / run_counts[part_numbers] / divisors
    phases = [parts[number].phase for number in part_numbers.tolist()]
    typical = {
        (times.phase, site): (ticks, ticks / times.typical_total)
        for times in profile.layer_times(profile.select(selection))
        for site, ticks in times.typical.items()
    }
    unknown = np.nan, np.nan
    ticks, shares = np.reshape([typical.get(key, unknown) for key in zip(phases, sites, strict=True)], (-1, 2)).T
    return SiteTimes(
        numbers=numbers,
        sites=sites,
        phases=phases,
        typical=ticks / divisors,
        typical_share=shares,
        calls=statistics.counts[groups],
        mean=mean,
        units=[name for _, name in scales],
        share=_shares(sites, part_numbers.tolist(), mean),
        quantiles={name: values[groups] / divisors for name, values in statistics.quantiles.items()},
    )


def _statistics(profile: Profile, selection: Selection, parts: list[Part]) -> Statistics:
    """Summarise each site's calls in its own unit: all the sites for the first part, then all for the next."""
    last_selection, statistics = _last_statistics.get(profile, (None, None))
    if statistics is None or last_selection != selection:
        timings = profile.timings
        part_of_run = np.full(len(timings.runs), -1, np.int32)
        for number, part in enumerate(parts):
            part_of_run[part.runs] = number
        events = timings.counted_events(part_of_run >= 0)
        group = timings.event_site[events]
        if len(parts) > 1:
            group = group + part_of_run.take(timings.runs.event_run[events]) * len(timings.sites)
        statistics = statistics_by_group(group, timings.event_self[events], len(parts) * len(timings.sites))
        _last_statistics[profile] = selection, statistics
    return statistics


def _shares(sites: list[Site], parts: list[int], mean: np.ndarray) -> np.ndarray:
    totals: dict[tuple[int, str], float] = defaultdict(float)
    for site, part, time in zip(sites, parts, mean.tolist(), strict=True):
        if site.is_additive:
            totals[part, site.clock] += time
    whole = np.array(
        [totals[part, site.clock] if site.is_additive else np.nan for site, part in zip(sites, parts, strict=True)]
    )
    whole[whole == 0] = np.nan
    return mean / whole
