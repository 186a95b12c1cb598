"""Times of whole things: methods, phases, runs, and the spans that an application logs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import Basis, Part
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.runs import EventRole
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.token_counts import UNKNOWN
from etscope.inspector.attribution.units import NANOSECONDS, Units
from etscope.inspector.time.growth import growth
from etscope.inspector.time.statistics import statistics_by_group
from etscope.support.frames import TEXT, WHOLE, column
from etscope.support.results import WHERE_USED

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, kw_only=True)
class MethodTime:
    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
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
    untraced_time: float | None = field(default=None, metadata=WHERE_USED)  # The median, like `p50`.


@dataclass(frozen=True, kw_only=True)
class PhaseTime:
    method: str
    phase: str | None
    runs: int
    tokens: int | None  # In all of its runs.
    total_time: float  # The mean.
    p50: float
    p90: float
    tokens_per_second: float | None
    unit: str
    attribution: Basis | None


@dataclass(frozen=True, kw_only=True)
class SpanTime:
    name: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    calls: int
    mean_time: float
    unit: str
    p10: float
    p50: float
    p90: float
    min: float
    max: float


def by_method(timings: Timings, parts: list[Part], units: Units) -> list[MethodTime]:
    divisor, unit = units.of()
    place_in_process = timings.ordinal()
    rows = []
    for part in parts:
        runs = len(part.runs)
        statistics = statistics_by_group(np.zeros(runs, int), timings.total[part.runs], 1)
        ticks = float(statistics.sums[0])
        load_time = timings.load_time.get(part.method)
        slope = growth(place_in_process[part.runs], timings.total[part.runs])
        runs_per_second = None
        if ticks and unit in NANOSECONDS:
            ticks_per_second = divisor * NANOSECONDS["s"] / NANOSECONDS[unit]
            runs_per_second = ticks_per_second * runs / ticks
        row = MethodTime(
            method=part.method,
            phase=part.phase,
            runs=runs,
            load_time=None if load_time is None else load_time / divisor,
            total_time=ticks / runs / divisor,
            unit=unit,
            runs_per_second=runs_per_second,
            growth_per_run=slope.per_position / divisor if slope else None,
            untraced_time=_untraced_time(timings, part.runs, unit),
            **statistics.quantiles_of(0, divisor),
        )
        rows.append(row)
    return rows


def by_phase(profile: Profile, parts: list[Part], units: Units) -> list[PhaseTime]:
    """Tokens per second are all of a part's tokens over all of its time, stalls included."""
    rows = []
    for part, latency in zip(parts, by_method(profile.timings, parts, units), strict=True):
        counts = profile.phases.tokens[part.runs]
        tokens = None if (counts == UNKNOWN).any() else int(counts.sum())
        speed = None
        if tokens is not None and latency.runs_per_second is not None:
            speed = latency.runs_per_second * tokens / latency.runs
        row = PhaseTime(
            method=part.method,
            phase=part.phase,
            runs=latency.runs,
            tokens=tokens,
            total_time=latency.total_time,
            p50=latency.p50,
            p90=latency.p90,
            tokens_per_second=speed,
            unit=latency.unit,
            attribution=profile.phases.basis.get(part.method),
        )
        rows.append(row)
    return rows


def _untraced_time(timings: Timings, runs: np.ndarray, unit: str) -> float | None:
    """Return the median time of the same calls without the tracer, if etscope made them."""
    seconds = timings.capture.manifest.untraced_seconds if timings.capture.manifest else []
    if unit not in NANOSECONDS or len(seconds) != timings.timed.sum() or not timings.timed[runs].all():
        return None
    place_among_timed = np.cumsum(timings.timed) - 1
    return float(np.median(np.take(seconds, place_among_timed[runs]))) * NANOSECONDS["s"] / NANOSECONDS[unit]


def by_run(profile: Profile, selected: np.ndarray, units: Units) -> pd.DataFrame:
    """Build the table by column, since there can be very many runs."""
    import pandas as pd

    divisor, unit = units.of()
    timings = profile.timings
    runs = np.flatnonzero(selected)
    table = pd.DataFrame(
        {
            "run": runs,
            "method": column([timings.methods[number] for number in timings.method_of_run[runs].tolist()], TEXT),
            "total_time": timings.total[runs] / divisor,
            "unit": column([unit] * len(runs), TEXT),
            "process": timings.process[runs],
        }
    )
    phases = profile.phases
    if (phases.of_run[runs] >= 0).any():
        table.insert(2, "phase", column([phases.of(run) for run in runs.tolist()], TEXT))
        for name, values in (("tokens", phases.tokens), ("position", phases.position)):
            table[name] = column([None if value == UNKNOWN else value for value in values[runs].tolist()], WHOLE)
    return table


def with_work_times(table: pd.DataFrame, profile: Profile, selected: np.ndarray, units: Units) -> pd.DataFrame:
    """Add to a table by part or by run each row's time on a delegate's clock, if one holds a method's work."""
    if not profile.clocks.are_several:
        return table
    all_times = profile.layer_times(selected)
    work_time = np.full(len(table), np.nan)
    work_unit = np.full(len(table), None, object)
    work_clock = np.full(len(table), None, object)
    for number, part in enumerate(profile.phases.parts(selected)):
        clock = profile.clocks.leading(part.method)
        if clock == HOST_CLOCK:
            continue
        work = next(times for times in all_times if (times.method, times.phase) == (part.method, part.phase))
        divisor, unit = units.of(work.unit)
        times = work.by_run.sum(axis=1) / divisor
        if "run" in table:
            rows = table["run"].isin(part.runs).to_numpy()
            work_time[rows] = times
        else:
            rows = np.arange(len(table)) == number
            work_time[rows] = times.mean()
        work_unit[rows] = unit
        work_clock[rows] = clock
    if np.isnan(work_time).all():
        return table
    return table.assign(
        work_time=work_time, work_unit=column(work_unit.tolist(), TEXT), work_clock=column(work_clock.tolist(), TEXT)
    )


def by_span(profile: Profile, selected: np.ndarray, units: Units) -> list[SpanTime]:
    """Time the spans that the application or a kernel logged, in each phase. They overlap the other tables' rows."""
    runs = profile.timings.runs
    divisor, unit = units.of()
    wanted = np.append(selected, True)[runs.event_run]  # Those outside any run always count.
    events = np.flatnonzero((runs.event_role == EventRole.SPAN) & wanted)
    names, name_of_key = np.unique([key.name for key in runs.keys], return_inverse=True)
    phases = [None, *profile.phases.names]
    phase_of_event = np.append(profile.phases.of_run, -1)[runs.event_run[events]] + 1
    group = phase_of_event * len(names) + name_of_key[runs.event_key[events]]
    statistics = statistics_by_group(group, runs.event_duration[events], len(phases) * len(names))
    return [
        SpanTime(
            name=str(names[number % len(names)]),
            phase=phases[number // len(names)],
            calls=int(statistics.counts[number]),
            mean_time=float(statistics.sums[number] / statistics.counts[number] / divisor),
            unit=unit,
            **statistics.quantiles_of(number, divisor),
        )
        for number in np.flatnonzero(statistics.counts).tolist()
    ]
