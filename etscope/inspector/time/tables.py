"""The tables of `inspect`."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.etrecord.provenance import ancestors
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.runs import Role
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import NANOSECONDS, Units
from etscope.support.frames import REAL, TEXT, WHOLE, column, make_table, records
from etscope.support.garbage import gc_paused
from etscope.support.results import Table

_QUANTILES = {"p10": 0.1, "p50": 0.5, "p90": 0.9, "min": 0.0, "max": 1.0}


GROUPINGS = ("event", "op", "module", "source", "backend", "method", "run", "span")


@gc_paused()
def time_table(
    profile: Profile,
    by: str,
    selection: Selection,
    *,
    top: int | None = None,
    unit: str = "ms",
    group: str | Sequence[str] = (),
) -> Table:
    if by not in GROUPINGS:
        raise UsageError("--by", f"{by} is not a grouping", f"Choose one of {', '.join(GROUPINGS)}.")
    if top is not None and top < 1:
        raise UsageError("--top", f"{top} rows is too few", "Give 1 or more.")
    if group and by != "module":
        raise UsageError("--group", "it merges modules", "Use it with --by module.")
    arguments = profile.timings, profile.select(selection), replace(profile.units, wanted=unit)
    if by in ("method", "run", "span"):
        table = {"method": by_method, "run": by_run, "span": by_span}[by](*arguments)
        if top is not None:
            table = table.nlargest(top, "mean_time" if by == "span" else "total_time").reset_index(drop=True)
        return Table(rows=table, notes=profile.notes)
    table = event_table(profile, selection, unit)
    if by == "module":
        table = by_module(table, [group] if isinstance(group, str) else group)
    elif by != "event":
        table = by_column(table, by)
    return Table(rows=costliest_first(table, top), notes=profile.notes)


def event_table(profile: Profile, selection: Selection, unit: str = "ms") -> pd.DataFrame:
    """In program order, and indexed by site number. The last one is kept, since a report asks several times."""
    key = selection, unit
    if key not in profile.last_event_table:
        table = by_event(profile.timings, profile.select(selection), replace(profile.units, wanted=unit))
        profile.last_event_table.clear()
        profile.last_event_table[key] = table
        return table
    return profile.last_event_table[key]


def by_event(timings: Timings, selected: np.ndarray, units: Units) -> pd.DataFrame:
    """In program order, and indexed by site number."""
    events = timings.counted_events(selected)
    calls, sums, quantiles = _statistics(
        timings.event_site.take(events), timings.event_self.take(events), len(timings.sites)
    )
    numbers = np.flatnonzero(calls)
    sites = [timings.sites[number] for number in numbers]
    runs = dict(
        zip(timings.methods, np.bincount(timings.method_of_run[selected], minlength=len(timings.methods)), strict=True)
    )
    scales = [units.of(site.unit) for site in sites]
    divisor = np.array([scale for scale, _ in scales])
    mean = sums[numbers] / [runs[site.method] for site in sites] / divisor
    is_time = np.where([site.role != "counter" for site in sites], 1.0, np.nan)

    totals: dict[tuple[str, str], float] = {}
    for site, value in zip(sites, mean.tolist(), strict=True):
        totals[site.method, site.clock] = totals.get((site.method, site.clock), 0.0) + value * site.is_additive
    whole = np.array([totals[site.method, site.clock] * site.is_additive or np.nan for site in sites])

    def text(values: Any) -> pd.Series:
        return column(list(values), TEXT)

    table = pd.DataFrame(
        {
            "method": text(site.method for site in sites),
            "instruction": column([site.instruction for site in sites], WHOLE),
            "name": text(site.name for site in sites),
            "kind": text(site.kind for site in sites),
            "backend": text(site.backend for site in sites),
            "op": text(site.op for site in sites),
            "module": text(site.layer.module for site in sites),
            "source": text(site.layer.source for site in sites),
            "attribution": text(site.layer.attribution for site in sites),
            "calls": calls[numbers],
            "self_time": mean * is_time,
            "unit": text(name for _, name in scales),
            "share": mean / whole,
            **{name: values[numbers] / divisor * is_time for name, values in quantiles.items()},
            "clock": text(site.clock for site in sites),
            "fused": text(", ".join(site.fused) or None for site in sites),
            "role": text(site.role for site in sites),
            "inputs": text(", ".join(map(str, site.inputs)) or None for site in sites),
            "outputs": text(", ".join(map(str, site.outputs)) or None for site in sites),
        }
    )
    if np.isnan(is_time).any():
        table["value"] = np.where(np.isnan(is_time), mean, np.nan)
    for name in dict.fromkeys(name for site in sites for name in site.details if name not in table):
        table[name] = text(site.details.get(name) for site in sites)
    return table.set_axis(numbers)


def by_column(events: pd.DataFrame, name: str) -> pd.DataFrame:
    sums: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in additive_rows(events):
        blank = {key: row[key] for key in ("method", name, "unit", "clock")} | {
            "calls": 0,
            "self_time": 0.0,
            "share": 0.0,
        }
        total = sums.setdefault((row["method"], row["clock"], row[name]), blank)
        for key in ("calls", "self_time", "share"):
            total[key] += row[key] or 0
    columns = {
        "method": TEXT,
        name: TEXT,
        "calls": "int64",
        "self_time": REAL,
        "unit": TEXT,
        "share": REAL,
        "clock": TEXT,
    }
    return make_table(sums.values(), columns)


def by_module(events: pd.DataFrame, groups: Sequence[str] = ()) -> pd.DataFrame:
    """Time with no module has a row too, so that `self_time` still adds up."""
    sums: dict[tuple[Any, ...], dict[str, Any]] = {}
    rows = additive_rows(events)
    for pattern in groups:
        if not any(row["module"] is not None and match_module(row["module"], pattern) for row in rows):
            raise UsageError(
                "--group", f"{pattern} matches no module", "`--by module` lists them; * stands for one part of a name."
            )
    for row in rows:
        chain: Sequence[str | None] = [None] if row["module"] is None else ancestors(_grouped(row["module"], groups))
        for module in chain:
            key = row["method"], row["clock"], module
            if key not in sums:
                sums[key] = dict.fromkeys(("self_time", "total_time", "share", "total_share", "_largest"), 0.0)
                sums[key] |= {"method": row["method"], "module": module, "unit": row["unit"], "clock": row["clock"]}
            total = sums[key]
            total["total_time"] += row["self_time"]
            total["total_share"] += row["share"] or 0
        total["self_time"] += row["self_time"]
        total["share"] += row["share"] or 0
        if row["source"] and row["self_time"] >= total["_largest"]:
            total["_largest"], total["source"] = row["self_time"], row["source"]
    columns = {"method": TEXT, "module": TEXT, "self_time": REAL, "total_time": REAL, "unit": TEXT, "share": REAL}
    return make_table(sums.values(), columns | {"total_share": REAL, "source": TEXT, "clock": TEXT})


def by_method(timings: Timings, selected: np.ndarray, units: Units) -> pd.DataFrame:
    divisor, unit = units.of()
    calls, sums, quantiles = _statistics(timings.method_of_run[selected], timings.total[selected], len(timings.methods))
    per_second = divisor * 1e9 / NANOSECONDS[unit] if unit in NANOSECONDS else np.nan
    rows = [
        {"method": method, "runs": calls[number], "total_time": sums[number] / calls[number] / divisor, "unit": unit}
        | {"runs_per_second": per_second * calls[number] / sums[number] if sums[number] else None}
        | {"growth_per_run": _growth(timings, selected & (timings.method_of_run == number)) / divisor}
        | {"load_time": timings.load_time.get(method, np.nan) / divisor}
        | {name: values[number] / divisor for name, values in quantiles.items()}
        for number, method in enumerate(timings.methods)
        if calls[number]
    ]
    columns = {
        "method": TEXT,
        "runs": "int64",
        "load_time": REAL,
        "total_time": REAL,
        "p10": REAL,
        "p50": REAL,
        "p90": REAL,
    }
    return make_table(
        rows, columns | {"unit": TEXT, "min": REAL, "max": REAL, "runs_per_second": REAL, "growth_per_run": REAL}
    )


def _growth(timings: Timings, selected: np.ndarray) -> float:
    """The slope of latency against a run's place in its process, from the medians of the first and last thirds."""
    place, total = timings.ordinal()[selected], timings.total[selected]
    early, _, late = np.array_split(np.argsort(place, kind="stable"), 3)
    distance = np.median(place[late]) - np.median(place[early]) if len(late) >= 3 else 0
    return (np.median(total[late]) - np.median(total[early])) / distance if distance else np.nan


def by_run(timings: Timings, selected: np.ndarray, units: Units) -> pd.DataFrame:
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


def by_span(timings: Timings, selected: np.ndarray, units: Units) -> pd.DataFrame:
    """Spans that the application or a kernel logged. They overlap the other tables' rows."""
    runs, (divisor, unit) = timings.runs, units.of()
    events = np.flatnonzero((runs.event_role == Role.SPAN) & np.append(selected, True)[runs.event_run])
    names, name_of_key = np.unique([key.name for key in runs.keys], return_inverse=True)
    calls, sums, quantiles = _statistics(name_of_key[runs.event_key[events]], runs.event_duration[events], len(names))
    rows = [
        {
            "name": str(names[number]),
            "calls": calls[number],
            "mean_time": sums[number] / calls[number] / divisor,
            "unit": unit,
        }
        | {name: values[number] / divisor for name, values in quantiles.items()}
        for number in np.flatnonzero(calls)
    ]
    return make_table(
        rows, {"name": TEXT, "calls": "int64", "mean_time": REAL, "unit": TEXT} | dict.fromkeys(_QUANTILES, REAL)
    )


def costliest_first(table: pd.DataFrame, top: int | None) -> pd.DataFrame:
    """Methods keep their order, and the host's clock comes first. `top` counts within each method and clock."""
    groups = pd.factorize(table["method"] + "\0" + table["clock"])[0]
    keys = (-table["self_time"].fillna(-np.inf), groups, table["clock"] != HOST_CLOCK, pd.factorize(table["method"])[0])
    order = np.lexsort(keys)
    ordered = table.iloc[order]
    return (ordered if top is None else ordered.groupby(groups[order]).head(top)).reset_index(drop=True)


def additive_rows(events: pd.DataFrame) -> list[dict[str, Any]]:
    return records(events[~events["role"].isin(["total", "counter"])])


def match_module(module: str, pattern: str) -> bool:
    """Whether `module` is, or lies inside, one that fits `pattern`, where `*` stands for one part of a name."""
    parts, wanted = module.split("."), pattern.split(".")
    return not pattern or (
        len(parts) >= len(wanted) and all(a == b or fnmatchcase(a, b) for a, b in zip(parts, wanted, strict=False))
    )


def _grouped(module: str, patterns: Sequence[str]) -> str:
    pattern = next((pattern for pattern in patterns if pattern and match_module(module, pattern)), None)
    return module if pattern is None else ".".join([pattern, *module.split(".")[pattern.count(".") + 1 :]])


def _statistics(
    group: np.ndarray, values: np.ndarray, groups: int
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Count, sum and quantiles of `values` within each group."""
    counts = np.bincount(group, minlength=groups)
    ordered = values.take(np.argsort(group.astype(np.uint16) if groups <= 1 << 16 else group, kind="stable"))
    ends = np.cumsum(counts)
    for start, end in zip((ends - counts).tolist(), ends.tolist(), strict=True):
        ordered[start:end].sort()
    ordered = ordered if len(ordered) else np.zeros(1, np.int64)
    quantiles = {}
    for name, quantile in _QUANTILES.items():
        position = ends - counts + (counts - 1) * quantile
        low, high = (
            ordered.take(edge(position).astype(np.int64), mode="clip").astype(float) for edge in (np.floor, np.ceil)
        )
        quantiles[name] = low + (high - low) * (position % 1)
    return counts, np.bincount(group, values, groups), quantiles
