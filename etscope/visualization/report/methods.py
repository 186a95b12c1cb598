"""What changes on the page with the chosen method and phase: its summary, latency, modules and timeline."""

from typing import Any

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.phases import part_label
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.time.latency import by_phase
from etscope.inspector.time.summary import ClockSummary, Summary
from etscope.inspector.time.tables import time_table
from etscope.inspector.time.timeline import median_run, timeline_table
from etscope.support.frames import records
from etscope.support.results import plain
from etscope.visualization.module_tree import along_timeline, icicle
from etscope.visualization.report.columns import columns, columns_of_rows, shortened
from etscope.visualization.text import clock_name

# These keep the page's size from growing with the runs, or with a loop inside one.
_LATENCY_POINTS = 60
_MAX_TIMELINE_EVENTS = 30_000
_LATENCY_DIGITS = 4  # They are only drawn.

_MODULE_COLUMNS = "module typical_time typical_total_time unit".split()
_SPAN_COLUMNS = "module depth start width".split()
_TIMELINE_COLUMNS = "site start duration level".split()


def methods_data(profile: Profile, selection: Selection, whole: Summary) -> list[dict[str, Any]]:
    all_modules = time_table(profile, "module", selection).to_frame()
    all_runs = time_table(profile, "run", selection).to_frame()
    parts = {(part.method, part.phase): part for part in profile.parts(selection)}
    speeds = {(row.method, row.phase): row for row in by_phase(profile, list(parts.values()), profile.units)}
    methods = []
    for summary in whole.methods:
        latency = plain(summary.latency)
        method, phase = summary.latency.method, summary.latency.phase
        modules = _of_part(all_modules, method, phase)
        runs = _of_part(all_runs, method, phase)
        run = median_run(profile.timings, [parts[method, phase]])
        timeline = timeline_table(profile, run, selection).to_frame()
        methods.append(
            {
                **latency,
                "label": part_label(method, phase),
                "tokens_per_second": shortened(speeds[method, phase].tokens_per_second),
                "shares": plain(summary.shares),
                "backends": plain(summary.backends),
                "latency": _latency_points(runs["total_time"].to_numpy()),
                "work_p50": shortened(runs["work_time"].median()) if summary.clocks[0].clock != HOST_CLOCK else None,
                "clocks": [_on_clock(clock, modules, timeline) for clock in summary.clocks],
            }
        )
    return methods


def _of_part(table: pd.DataFrame, method: str, phase: str | None) -> pd.DataFrame:
    rows = table[table["method"] == method]
    return rows if phase is None else rows[rows["phase"] == phase]


def _on_clock(summary: ClockSummary, modules: pd.DataFrame, timeline: pd.DataFrame) -> dict[str, Any]:
    modules = modules[modules["clock"] == summary.clock]
    widths = {row["module"]: row["typical_total_time"] for row in records(modules) if row["module"] is not None}
    return {
        "typical_total": shortened(modules["typical_time"].sum()),
        "clock": summary.clock,
        "name": clock_name(summary.clock),
        "unit": summary.unit,
        "modules": columns(modules, _MODULE_COLUMNS),
        "icicle": columns_of_rows(icicle(widths), _SPAN_COLUMNS),
        "timeline": _timeline(timeline, summary.clock),
    }


def _latency_points(times: np.ndarray) -> list[list[float]]:
    """Return the least, median and greatest time of each stretch of runs."""
    points = []
    for stretch in np.array_split(times, min(len(times), _LATENCY_POINTS)):
        spread = [stretch.min(), np.median(stretch), stretch.max()]
        points.append([shortened(time, _LATENCY_DIGITS) for time in spread])
    return points


def _timeline(run: pd.DataFrame, clock: str) -> dict[str, Any]:
    events = run[(run["clock"] == clock) & _is_drawn(run)].head(_MAX_TIMELINE_EVENTS)
    return {
        "run": None if events.empty else int(events["run"].iloc[0]),
        "unit": "" if events.empty else events["unit"].iloc[0],
        "events": columns(events.assign(site=events.index), _TIMELINE_COLUMNS),
        "modules": columns_of_rows(along_timeline(records(events)), _SPAN_COLUMNS),
    }


def _is_drawn(events: pd.DataFrame) -> pd.Series:
    """An OPERATOR_CALL that only wraps its operator's own event would be drawn in the same place."""
    is_work = events["level"].isin(["instruction", "operator", "kernel"])
    is_an_operator = events["instruction"].notna() & events["kind"].eq("operator")
    return is_work & (events["name"].ne("OPERATOR_CALL") | is_an_operator)
