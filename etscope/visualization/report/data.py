"""Gather the analyses' results into what the page's scripts read. Its size does not depend on the number of runs."""

from typing import Any

import numpy as np
import pandas as pd

from etscope.errors import EtscopeError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.inspector import Inspector
from etscope.inspector.memory.tables import memory_table
from etscope.inspector.regression.diff import diff
from etscope.inspector.time.graph import graph_table
from etscope.inspector.time.summary import summarise
from etscope.inspector.time.tables import event_table, time_table
from etscope.inspector.time.timeline import timeline_table
from etscope.inspector.triage.tables import triage
from etscope.support.frames import records
from etscope.support.results import plain
from etscope.visualization.comparisons import method_line
from etscope.visualization.module_tree import along_timeline, icicle
from etscope.visualization.numerics import numerics_headline

_LATENCY_POINTS, _MAX_TIMELINE_EVENTS, _MAX_TENSORS = 60, 30_000, 3000


def columns(table: pd.DataFrame | list[dict[str, Any]], names: str) -> dict[str, list[Any]]:
    """Column by column, which names each field once."""
    rows = records(table[names.split()]) if isinstance(table, pd.DataFrame) else table
    return {
        name: [float(f"{row[name]:.6g}") if isinstance(row[name], float) else row[name] for row in rows]
        for name in names.split()
    }


def report_data(profile: Profile, baseline: Any, warmup: int, values: bool) -> dict[str, Any]:
    capture, notes = profile.capture, profile.notes
    events, summary, findings = (
        event_table(profile, Selection(warmup=warmup)),
        summarise(profile, Selection(warmup=warmup)),
        triage(profile, Selection(warmup=warmup)).to_frame(),
    )
    stacks: dict[str, int] = {}
    events = events.assign(
        site=events.index,
        stack=[
            stacks.setdefault(profile.timings.sites[number].layer.stack_trace, len(stacks)) for number in events.index
        ],
    )
    modules = time_table(profile, "module", Selection(warmup=warmup)).to_frame()
    runs = time_table(profile, "run", Selection(warmup=warmup)).to_frame()
    data: dict[str, Any] = {
        "methods": [
            plain(each.latency)
            | {"shares": plain(each.shares), "backends": plain(each.backends)}
            | _of_method(profile, plain(each.latency)["method"], modules, runs, warmup)
            for each in summary.methods
        ],
        "events": columns(
            events,
            "site method instruction name kind backend op module source attribution calls self_time "
            "unit share p50 p90 clock fused role inputs outputs stack",
        ),
        "stacks": list(stacks),
        "findings": records(findings),
        "delegation": findings.attrs["delegation"],
    }
    if capture.program or any(model.graph for model in profile.models.values()):
        data["graph"] = columns(
            graph_table(profile, Selection(warmup=warmup)).to_frame(),
            "method node op module inputs outputs backend delegate constant self_time unit share values",
        )
    if capture.program:
        tensors = memory_table(profile, "tensor", None).to_frame()
        data["memory"] = {
            "tensors": columns(
                tensors.head(_MAX_TENSORS),
                "method arena offset bytes first_instruction last_instruction module at_peak op tensor role",
            ),
            "arenas": tensors.attrs["arenas"],
            "weights": records(memory_table(profile, "weights", None).to_frame()),
            "notes": tensors.attrs["notes"]
            + [f"Only the {_MAX_TENSORS:,} largest tensors are drawn."] * (len(tensors) > _MAX_TENSORS),
        }
    if capture.record and capture.debug_buffer and profile.timings.runs.trace.is_tensor().any():
        try:
            data["numerics"] = _numerics(profile, values)
        except EtscopeError as error:
            notes.append(f"Numerics are left out: {error}")
    if baseline is not None:
        result = diff(baseline, Inspector(profile), warmup=warmup or None)
        rows = columns(
            result.rows, "method module instruction name op base_time new_time unit ratio adjusted_ratio verdict change"
        )
        data["diff"] = {
            "verdict": result.verdict,
            "lines": [method_line(each) for each in result.rows.attrs["methods"]],
            "rows": rows,
            "notes": result.notes,
        }
    return data | {"notes": notes}


def _of_method(profile: Profile, method: str, modules: pd.DataFrame, runs: pd.DataFrame, warmup: int) -> dict[str, Any]:
    own, timeline = (
        modules[modules["method"] == method],
        timeline_table(profile, None, Selection(method=method, warmup=warmup)).rows,
    )
    clock = (
        own[own["module"].notna()]["clock"].value_counts().idxmax()
        if own["module"].notna().any()
        else own["clock"].iloc[0]
    )
    timeline = timeline[
        (timeline["clock"] == clock)
        & timeline["level"].isin(["instruction", "operator", "kernel"])
        & (timeline["name"].ne("OPERATOR_CALL") | timeline["instruction"].notna() & timeline["kind"].eq("operator"))
    ]
    timeline = timeline.assign(site=timeline.index).head(_MAX_TIMELINE_EVENTS)
    times = runs[runs["method"] == method]["total_time"].to_numpy()
    buckets = np.array_split(times, min(len(times), _LATENCY_POINTS))
    return {
        "latency": [
            [float(f"{each:.4g}") for each in (bucket.min(), np.median(bucket), bucket.max())] for bucket in buckets
        ],
        "modules": columns(own[own["clock"] == clock], "module self_time total_time total_share unit"),
        "icicle": columns(
            [span._asdict() for span in icicle(records(own[own["clock"] == clock]))], "module depth start width"
        ),
        "timeline": {
            "run": int(timeline["run"].iloc[0]) if len(timeline) else None,
            "unit": timeline["unit"].iloc[0] if len(timeline) else "",
            "events": columns(timeline, "site start duration level"),
            "modules": columns(
                [span._asdict() for span in along_timeline(records(timeline))], "module depth start width"
            ),
        },
    }


def _numerics(profile: Profile, values: bool) -> dict[str, Any]:
    from etscope.inspector.numerics.analysis import Request, numerics, sampled_values

    table = numerics(profile, Request()).to_frame()
    found = {"headline": numerics_headline(table), "verdict": table.attrs["verdict"], "notes": table.attrs["notes"]}
    found["rows"] = columns(table, "method instruction module op origin max_abs_error snr_db local_snr_db status node")
    if values:
        found["values"] = columns(sampled_values(profile, Request()).to_frame(), "reference runtime")
    return found
