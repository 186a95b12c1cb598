"""Runs laid out in time."""

from dataclasses import replace

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.runs import WRAP, Role
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units
from etscope.support.frames import TEXT, WHOLE, column
from etscope.support.results import Table

_LEVELS = {
    Role.WHOLE: "run",
    Role.CALL: "instruction",
    Role.NATIVE: "operator",
    Role.KERNEL: "kernel",
    Role.SPAN: "span",
    Role.LOAD: "span",
}


def typical_run(timings: Timings, selected: np.ndarray) -> int:
    """The median run of the method that takes the most time in all."""
    method = np.bincount(timings.method_of_run[selected], timings.total[selected].clip(min=1)).argmax()
    runs = np.flatnonzero(selected & (timings.method_of_run == method))
    return int(runs[np.argsort(timings.total[runs])[(len(runs) - 1) // 2]])


def timeline_table(profile: Profile, run: int | None, selection: Selection, *, unit: str = "ms") -> Table:
    """Indexed by site number."""
    chosen = typical_run(profile.timings, profile.select(selection)) if run is None else run
    return Table(rows=_timeline(profile.timings, chosen, replace(profile.units, wanted=unit)))


def _timeline(timings: Timings, run: int, units: Units) -> pd.DataFrame:
    """Every event of a run, parents first.

    `start` counts from the run's start, or on another clock from its first event.
    """
    runs = timings.runs
    if not 0 <= run < len(runs):
        raise UsageError(timings.capture.name, f"there is no run {run}", f"Its runs are 0 to {len(runs) - 1}.")
    events = np.array(
        [
            event
            for event in runs.events(run)
            if timings.event_site[event] < 0 or timings.sites[timings.event_site[event]].is_additive
        ]
    )
    sites = [timings.sites[number] if number >= 0 else None for number in timings.event_site[events].tolist()]
    keys, stamps = [runs.keys[number] for number in runs.event_key[events].tolist()], runs.trace.profile.start
    start, duration = stamps[events] - stamps[runs.whole[run]], runs.event_duration[events].copy()
    start = start % WRAP if runs.wraps else start
    clocks = np.array([site.clock if site else HOST_CLOCK for site in sites], object)
    for clock in set(clocks) - {HOST_CLOCK}:
        own = np.flatnonzero(clocks == clock)
        if stamps[events[own]].any():
            start[own] = stamps[events[own]] - stamps[events[own]].min()
        else:  # Only durations were logged, so they are laid end to end.
            duration[own] = timings.event_self[events[own]]
            start[own] = np.cumsum(duration[own]) - duration[own]
    scales = [units.of(site.unit if site else None) for site in sites]
    divisor = np.array([scale for scale, _ in scales])
    texts = {
        "level": [_LEVELS[key.role] for key in keys],
        "name": [
            site.name if site and key.role is Role.KERNEL else key.name for site, key in zip(sites, keys, strict=True)
        ],
        "kind": [site and site.kind for site in sites],
        "backend": [site and site.backend for site in sites],
        "op": [site and site.op for site in sites],
        "module": [site and site.layer.module for site in sites],
        "source": [site and site.layer.source for site in sites],
        "unit": [name for _, name in scales],
        "clock": clocks.tolist(),
    }
    table = pd.DataFrame(
        {
            "run": run,
            "method": column([timings.methods[timings.method_of_run[run]]] * len(keys), TEXT),
            "start": start / divisor,
            "duration": duration / divisor,
        }
        | {
            "instruction": column(
                [None if key.role in (Role.WHOLE, Role.SPAN) else key.instruction for key in keys], WHOLE
            )
        }
        | {name: column(values, TEXT) for name, values in texts.items()},
    ).set_axis(timings.event_site[events])
    depth = np.array([key.role if key.role is not Role.SPAN else Role.LOAD for key in keys])
    return table.iloc[np.lexsort((np.arange(len(keys)), depth, (duration > 0), start, clocks != HOST_CLOCK))]
