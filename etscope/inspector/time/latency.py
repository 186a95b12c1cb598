"""Times of whole things: methods, runs, and the spans that an application logs."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.runs import Role
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import NANOSECONDS, Units
from etscope.inspector.time.statistics import statistics_by_group
from etscope.support.frames import TEXT, column

_MIN_RUNS_IN_A_THIRD = 3  # The fewest whose median one disturbed run cannot carry away.


@dataclass(frozen=True, kw_only=True)
class MethodTime:
    method: str
    runs: int
    load_time: float | None
    total_time: float  # The mean.
    p10: float
    p50: float
    p90: float
    unit: str
    min: float
    max: float
    runs_per_second: float | None
    growth_per_run: float | None


@dataclass(frozen=True, kw_only=True)
class SpanTime:
    name: str
    calls: int
    mean_time: float
    unit: str
    p10: float
    p50: float
    p90: float
    min: float
    max: float


def by_method(timings: Timings, selected: np.ndarray, units: Units) -> list[MethodTime]:
    divisor, unit = units.of()
    statistics = statistics_by_group(timings.method_of_run[selected], timings.total[selected], len(timings.methods))
    rows = []
    for number in np.flatnonzero(statistics.counts).tolist():
        method = timings.methods[number]
        runs = int(statistics.counts[number])
        ticks = float(statistics.sums[number])
        load_time = timings.load_time.get(method)
        growth = _growth(timings, selected & (timings.method_of_run == number))
        runs_per_second = None
        if ticks and unit in NANOSECONDS:
            ticks_per_second = divisor * NANOSECONDS["s"] / NANOSECONDS[unit]
            runs_per_second = ticks_per_second * runs / ticks
        row = MethodTime(
            method=method,
            runs=runs,
            load_time=None if load_time is None else load_time / divisor,
            total_time=ticks / runs / divisor,
            unit=unit,
            runs_per_second=runs_per_second,
            growth_per_run=None if growth is None else growth / divisor,
            **statistics.quantiles_of(number, divisor),
        )
        rows.append(row)
    return rows


def _growth(timings: Timings, selected: np.ndarray) -> float | None:
    """The slope of latency against a run's place in its process, from the medians of the first and last thirds."""
    place = timings.ordinal()[selected]
    total = timings.total[selected]
    early, _, late = np.array_split(np.argsort(place, kind="stable"), 3)
    if len(late) < _MIN_RUNS_IN_A_THIRD:
        return None
    distance = np.median(place[late]) - np.median(place[early])
    if not distance:
        return None
    return float((np.median(total[late]) - np.median(total[early])) / distance)


def by_run(timings: Timings, selected: np.ndarray, units: Units) -> pd.DataFrame:
    """Built by column, since there can be very many runs."""
    divisor, unit = units.of()
    runs = np.flatnonzero(selected)
    return pd.DataFrame(
        {
            "run": runs,
            "method": column([timings.methods[number] for number in timings.method_of_run[runs].tolist()], TEXT),
            "total_time": timings.total[runs] / divisor,
            "unit": column([unit] * len(runs), TEXT),
            "process": timings.process[runs],
        }
    )


def with_work_times(table: pd.DataFrame, profile: Profile, selected: np.ndarray, units: Units) -> pd.DataFrame:
    """A table by method or by run, with each row's time on a delegate's clock, if one holds a method's work."""
    timings = profile.timings
    work_time = np.full(len(table), np.nan)
    work_unit = np.full(len(table), None, object)
    work_clock = np.full(len(table), None, object)
    for number, method in enumerate(timings.methods):
        clock = profile.clocks.leading(method)
        runs = np.flatnonzero(selected & (timings.method_of_run == number))
        if clock == HOST_CLOCK or not len(runs):
            continue
        is_work = [site.method == method and site.clock == clock and site.is_additive for site in timings.sites]
        divisor, unit = units.of(timings.sites[is_work.index(True)].unit)
        times = timings.per_run(runs, np.where(is_work, 0, -1), 1)[:, 0] / divisor
        rows = (table["method"] == method).to_numpy()
        work_time[rows] = times if "run" in table else times.mean()
        work_unit[rows] = unit
        work_clock[rows] = clock
    if np.isnan(work_time).all():
        return table
    return table.assign(
        work_time=work_time, work_unit=column(work_unit.tolist(), TEXT), work_clock=column(work_clock.tolist(), TEXT)
    )


def by_span(timings: Timings, selected: np.ndarray, units: Units) -> list[SpanTime]:
    """Spans that the application or a kernel logged. They overlap the other tables' rows."""
    runs = timings.runs
    divisor, unit = units.of()
    wanted = np.append(selected, True)[runs.event_run]  # Those outside any run always count.
    events = np.flatnonzero((runs.event_role == Role.SPAN) & wanted)
    names, name_of_key = np.unique([key.name for key in runs.keys], return_inverse=True)
    statistics = statistics_by_group(name_of_key[runs.event_key[events]], runs.event_duration[events], len(names))
    return [
        SpanTime(
            name=str(names[number]),
            calls=int(statistics.counts[number]),
            mean_time=float(statistics.sums[number] / statistics.counts[number] / divisor),
            unit=unit,
            **statistics.quantiles_of(number, divisor),
        )
        for number in np.flatnonzero(statistics.counts).tolist()
    ]
