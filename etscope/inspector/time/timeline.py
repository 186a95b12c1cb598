"""One run laid out in time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import Part
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.runs import WRAP, EventRole, Key
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units
from etscope.inspector.attribution.work_clock import WorkClocks
from etscope.inspector.time.labels import held_layers
from etscope.support.frames import TEXT, WHOLE, column
from etscope.support.results import Table

_LEVEL_OF_ROLE = {
    EventRole.WHOLE: "run",
    EventRole.CALL: "instruction",
    EventRole.NATIVE: "operator",
    EventRole.KERNEL: "kernel",
    EventRole.SPAN: "span",
    EventRole.LOAD: "span",
}
_DEPTH_OF_LEVEL = {"run": 0, "instruction": 1, "operator": 2, "kernel": 3, "span": 4}


def timeline_table(profile: Profile, run: int | None, selection: Selection, *, unit: str = "ms") -> Table:
    """List every event of a run, parents first, indexed by site number (-1 for a span).

    The clock with the work comes first. `start` counts from the run's start, or on another clock from its first event.
    """
    timings = profile.timings
    if run is None:
        run = median_run(timings, profile.parts(selection))
    units = replace(profile.units, wanted=unit)
    timings.require_run(run)
    table = _timeline(timings, run, units, profile.clocks)
    if phase := profile.phases.of(run):
        table.insert(2, "phase", column([phase] * len(table), TEXT).set_axis(table.index))
    return Table(rows=table, notes=profile.origin_notes)


def median_run(timings: Timings, parts: list[Part]) -> int:
    """Return the median run of the part that takes the most time in all."""
    runs = max(parts, key=lambda part: timings.total[part.runs].clip(min=1).sum()).runs
    fastest_first = runs[np.argsort(timings.total[runs])]
    return int(fastest_first[(len(runs) - 1) // 2])


def _timeline(timings: Timings, run: int, units: Units, ranking: WorkClocks) -> pd.DataFrame:
    events = _events_with_a_place(timings, run)
    site_numbers = timings.event_site[events]
    sites = [timings.sites[number] if number >= 0 else None for number in site_numbers.tolist()]
    keys = [timings.runs.keys[number] for number in timings.runs.event_key[events].tolist()]
    clocks = np.array([site.clock if site else HOST_CLOCK for site in sites], object)
    levels = [_LEVEL_OF_ROLE[key.role] for key in keys]
    start, duration = _lay_out(timings, run, events, clocks)
    scales = [units.of(site.unit if site else None) for site in sites]
    divisors = np.array([divisor for divisor, _ in scales])
    table = pd.DataFrame(
        {
            "run": run,
            "method": column([timings.method_of(run)] * len(events), TEXT),
            "start": start / divisors,
            "duration": duration / divisors,
            "instruction": column([_instruction(key) for key in keys], WHOLE),
            "level": column(levels, TEXT),
            "name": column(list(map(_name, keys, sites)), TEXT),
            "kind": column([site and site.kind for site in sites], TEXT),
            "backend": column([site and site.backend for site in sites], TEXT),
            "op": column([site and site.op for site in sites], TEXT),
            "module": column([site and site.layer.module for site in sites], TEXT),
            "source": column([site and site.layer.source for site in sites], TEXT),
            "unit": column([name for _, name in scales], TEXT),
            "clock": column(clocks.tolist(), TEXT),
        }
    )
    if any(site and site.holds for site in sites):
        table["holds"] = column([site and held_layers(site) for site in sites], TEXT)
    # By clock, then by start. Of events that start together, empty ones come first, then outer ones.
    rank_of_clock = {clock: ranking.rank(timings.method_of(run), clock) for clock in set(clocks)}
    rank = np.array([rank_of_clock[clock] for clock in clocks])
    depth = np.array([_DEPTH_OF_LEVEL[level] for level in levels])
    order = np.lexsort((depth, duration > 0, start, rank))
    return table.set_axis(site_numbers).iloc[order]


def _events_with_a_place(timings: Timings, run: int) -> np.ndarray:
    """Return all of a run's events but a delegate's totals and counters."""
    events = np.array(timings.runs.events(run))
    has_place = np.array([*(site.is_additive for site in timings.sites), True])  # The last is for spans.
    return events[has_place[timings.event_site[events]]]


def _lay_out(timings: Timings, run: int, events: np.ndarray, clocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each event's start and duration, in its own unit."""
    runs = timings.runs
    stamps = runs.trace.profile.start[events]
    start = stamps - runs.trace.profile.start[runs.whole[run]]
    duration = runs.event_duration[events]
    if runs.host_clock_wraps:
        start %= WRAP
        if timings.total[run] >= WRAP:
            start = _with_lost_turns(start, duration, is_call=runs.event_role[events] == EventRole.CALL)
            is_whole = events == runs.whole[run]
            start[is_whole] = 0
            duration[is_whole] = timings.total[run]
    for clock in set(clocks) - {HOST_CLOCK}:
        on_clock = np.flatnonzero(clocks == clock)
        if stamps[on_clock].any():
            start[on_clock] = stamps[on_clock] - stamps[on_clock].min()
        else:  # Only durations were logged, so they are laid end to end.
            duration[on_clock] = timings.event_self[events[on_clock]]
            start[on_clock] = np.cumsum(duration[on_clock]) - duration[on_clock]
    return start, duration


def _with_lost_turns(start: np.ndarray, duration: np.ndarray, *, is_call: np.ndarray) -> np.ndarray:
    """Correct the starts in a run that outlasts a 32-bit clock. An event ends within a turn of the call before it."""
    end = start + duration
    call_ends = np.cumsum(np.diff(end[is_call], prepend=0) % WRAP)
    calls_before = np.cumsum(is_call) - is_call
    previous_end = np.append(0, call_ends)[calls_before]
    return previous_end + (end - previous_end) % WRAP - duration


def _instruction(key: Key) -> int | None:
    """A whole run and a span carry an instruction's number, but are not that instruction."""
    return None if key.role in (EventRole.WHOLE, EventRole.SPAN) else key.instruction


def _name(key: Key, site: Site | None) -> str:
    """A kernel goes by the name that its backend made of the event's."""
    return site.name if site and key.role is EventRole.KERNEL else key.name
