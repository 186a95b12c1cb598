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
    median_call: float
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
    quantiles: dict[str, np.ndarray]  # Per call.

    def additive(self) -> list[SiteTime]:
        """Without totals and counters, so that the times add up."""
        shares = np.nan_to_num(self.share).tolist()
        times = self.calls.tolist(), self.mean.tolist(), self.quantiles["p50"].tolist()
        columns = zip(self.sites, self.phases, *times, self.units, shares, strict=True)
        return [
            SiteTime(site=site, phase=phase, calls=calls, self_time=mean, median_call=median, unit=unit, share=share)
            for site, phase, calls, mean, median, unit, share in columns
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
    return SiteTimes(
        numbers=numbers,
        sites=sites,
        phases=[parts[number].phase for number in part_numbers.tolist()],
        calls=statistics.counts[groups],
        mean=mean,
        units=[name for _, name in scales],
        share=_shares(sites, part_numbers.tolist(), mean),
        quantiles={name: values[groups] / divisors for name, values in statistics.quantiles.items()},
    )


def _statistics(profile: Profile, selection: Selection, parts: list[Part]) -> Statistics:
    """Of each site's calls, in its own unit: all the sites for the first part, then all for the next."""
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
