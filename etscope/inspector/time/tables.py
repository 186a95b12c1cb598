"""The tables of `inspect`: time by event, and summed by op, module, source or backend."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pandas as pd

from etscope.errors import UsageError
from etscope.etrecord.provenance import ancestors
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.work_clock import WorkClocks
from etscope.inspector.time import labels
from etscope.inspector.time.generation import with_generation
from etscope.inspector.time.latency import (
    MethodTime,
    PhaseTime,
    SpanTime,
    by_method,
    by_phase,
    by_run,
    by_span,
    with_work_times,
)
from etscope.inspector.time.modules import inside_pattern, match_module
from etscope.inspector.time.site_times import SiteTime, site_times, total_of
from etscope.support.caller import hint, option
from etscope.support.frames import TEXT, WHOLE, column
from etscope.support.garbage import gc_paused
from etscope.support.results import WHERE_USED, Table, table_of

LATENCY_GROUPINGS = ("method", "phase", "run", "span")  # Their rows are whole, and timed by the trace's own clock.
GROUPINGS = ("event", "op", "module", "source", "backend", *LATENCY_GROUPINGS)

_RowKey = tuple[str, str | None, str, str | None]  # A method, a phase, a clock, and what the table is by.

_GROUP_OF_SITE: Mapping[str, Callable[[Site], str | None]] = {
    "op": labels.op_label,
    "source": labels.source_label,
    "backend": lambda site: site.backend,
}


@dataclass(frozen=True, kw_only=True)
class GroupTime:
    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    group: str | None  # An op, a source line or a backend; the column takes that name.
    calls: int
    self_time: float
    unit: str
    share: float
    typical_time: float
    typical_share: float
    clock: str
    holds: str | None = field(default=None, metadata=WHERE_USED)


@dataclass(frozen=True, kw_only=True)
class ModuleTime:
    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    module: str | None
    self_time: float
    total_time: float  # With the modules inside it.
    unit: str
    share: float
    total_share: float
    typical_time: float
    typical_share: float
    typical_total_time: float
    source: str | None  # Of its own costliest event.
    clock: str
    holds: str | None = field(default=None, metadata=WHERE_USED)


@dataclass(frozen=True, eq=False, kw_only=True)
class EventTable(Table):
    minor_columns = (
        "instruction backend attribution calls typical_share p10 p50 p90 min max role inputs outputs".split()
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupTable(Table):
    minor_columns = ("typical_share", "typical_total_time")


def check_grouping(by: str) -> None:
    if by not in GROUPINGS:
        raise UsageError(option("by"), f"{by} is not a grouping", f"Choose one of {', '.join(GROUPINGS)}.")


@gc_paused()
def time_table(
    profile: Profile,
    by: str,
    selection: Selection,
    *,
    module: str | None = None,
    top: int | None = None,
    unit: str = "ms",
    group: str | Sequence[str] = (),
) -> Table:
    """The arguments are those of `Inspector.table`."""
    check_grouping(by)
    if top is not None and top < 1:
        raise UsageError(option("top"), f"{top} rows is too few", "Give 1 or more.")
    if group and by != "module":
        raise UsageError(option("group"), "it merges modules", hint("Use it with {by=module}."))
    if module is not None and by in LATENCY_GROUPINGS:
        raise UsageError(option("module"), f"a row by {by} is of no one module", hint("Use it with {by=module}."))
    if by in ("method", "run"):  # They list all that ran.
        selection = replace(selection, constants=True)
    if by in LATENCY_GROUPINGS:
        table = _latency_table(profile, by, selection, unit, top)
    else:
        patterns = [group] if isinstance(group, str) else group
        table = _costliest_first(_self_time_table(profile, by, selection, unit, patterns, module), profile.clocks, top)
    result = (EventTable if by == "event" else GroupTable)(rows=table, notes=profile.notes_on(selection))
    return with_generation(result, profile, selection, unit) if by == "phase" else result


def _latency_table(profile: Profile, by: str, selection: Selection, unit: str, top: int | None) -> pd.DataFrame:
    timings = profile.timings
    selected = profile.select(selection)
    parts = profile.phases.parts(selected)
    units = replace(profile.units, wanted=unit)
    if by == "method":
        table = with_work_times(table_of(MethodTime, by_method(timings, parts, units)), profile, selected, units)
    elif by == "phase":
        table = with_work_times(table_of(PhaseTime, by_phase(profile, parts, units)), profile, selected, units)
    elif by == "run":
        table = with_work_times(by_run(profile, selected, units), profile, selected, units)
    else:
        table = table_of(SpanTime, by_span(profile, selected, units))
    if top is None:
        return table
    return table.nlargest(top, "mean_time" if by == "span" else "total_time").reset_index(drop=True)


def _self_time_table(
    profile: Profile, by: str, selection: Selection, unit: str, patterns: Sequence[str], module: str | None
) -> pd.DataFrame:
    if by == "event":
        table = event_table(profile, selection, unit)
    else:
        times = site_times(profile, selection, unit).additive()
        if by != "module":
            if module is not None:
                times = list(compress(times, inside_pattern((time.site.layer.module for time in times), module)))
            return table_of(GroupTime, by_group(times, _GROUP_OF_SITE[by])).rename(columns={"group": by})
        table = table_of(ModuleTime, by_module(times, patterns))
    return table if module is None else table[inside_pattern(table["module"], module)]


def _costliest_first(table: pd.DataFrame, clocks: WorkClocks, top: int | None) -> pd.DataFrame:
    """Parts keep their order, and the clock with the work comes first. `top` counts within each part and clock."""
    part_names = table["method"]
    if "phase" in table:
        part_names = part_names + "\n" + table["phase"].fillna("")
    part, _ = pd.factorize(part_names)
    part_and_clock, _ = pd.factorize(part_names + "\n" + table["clock"])
    _, first_rows = np.unique(part_and_clock, return_index=True)
    ranks = [clocks.rank(table["method"].iloc[row], table["clock"].iloc[row]) for row in first_rows]
    rank = np.array(ranks, int)[part_and_clock]
    cost = table["self_time"].fillna(-np.inf)
    order = np.lexsort((-cost, part_and_clock, rank, part))  # The last key is compared first.
    ordered = table.iloc[order]
    if top is not None:
        ordered = ordered.groupby(part_and_clock[order]).head(top)
    return ordered.reset_index(drop=True)


def event_table(profile: Profile, selection: Selection, unit: str = "ms") -> pd.DataFrame:
    """List the sites in program order, indexed by site number. A counter has a `value` in place of times."""
    times = site_times(profile, selection, unit)
    sites = times.sites
    is_counter = np.array([site.role == "counter" for site in sites], bool)
    columns = {
        "method": _text(site.method for site in sites),
        **({"phase": _text(times.phases)} if any(times.phases) else {}),
        "instruction": column([site.instruction for site in sites], WHOLE),
        "name": _text(site.name for site in sites),
        "kind": _text(site.kind for site in sites),
        "backend": _text(site.backend for site in sites),
        "op": _text(site.op for site in sites),
        "module": _text(site.layer.module for site in sites),
        "source": _text(site.layer.source for site in sites),
        "attribution": _text(site.layer.attribution for site in sites),
        "calls": times.calls,
        "self_time": np.where(is_counter, np.nan, times.mean),
        "unit": _text(times.units),
        "share": times.share,
        "typical_time": times.typical,
        "typical_share": times.typical_share,
        **{name: np.where(is_counter, np.nan, values) for name, values in times.quantiles.items()},
        "clock": _text(site.clock for site in sites),
        "fused": _text(_listed(site.fused) for site in sites),
        "role": _text(site.role for site in sites),
        "inputs": _text(_listed(site.inputs) for site in sites),
        "outputs": _text(_listed(site.outputs) for site in sites),
    }
    if any(site.holds for site in sites):
        columns["holds"] = _text(map(labels.held_layers, sites))
    if is_counter.any():
        columns["value"] = np.where(is_counter, times.mean, np.nan)
    for name in dict.fromkeys(name for site in sites for name in site.details):
        if name not in columns:
            columns[name] = _text(site.details.get(name) for site in sites)
    return pd.DataFrame(columns).set_axis(times.numbers)


def _text(values: Iterable[str | None]) -> pd.Series:
    return column(list(values), TEXT)


def _listed(values: Iterable[object]) -> str | None:
    return ", ".join(map(str, values)) or None


def by_group(times: list[SiteTime], group_of: Callable[[Site], str | None]) -> list[GroupTime]:
    members: dict[_RowKey, list[SiteTime]] = defaultdict(list)
    for time in times:
        members[time.site.method, time.phase, time.site.clock, group_of(time.site)].append(time)
    rows = []
    for (method, phase, clock, group), group_times in members.items():
        total = total_of(group_times)
        row = GroupTime(
            method=method,
            phase=phase,
            group=group,
            calls=sum(time.calls for time in group_times),
            self_time=total.self_time,
            unit=group_times[0].unit,
            share=total.share,
            typical_time=total.typical_time,
            typical_share=total.typical_share,
            clock=clock,
            holds=_held_by_lone_call(group_times),
        )
        rows.append(row)
    return rows


def by_module(times: list[SiteTime], patterns: Sequence[str] = ()) -> list[ModuleTime]:
    """Modules that fit one of `patterns` are merged. Time with no module has a row too, so that `self_time` adds up."""
    for pattern in patterns:
        inside_pattern((time.site.layer.module for time in times), pattern, "group")
    own_times: dict[_RowKey, list[SiteTime]] = defaultdict(list)
    times_within: dict[_RowKey, list[SiteTime]] = defaultdict(list)
    root = [""] if any(time.site.layer.module is not None for time in times) else []  # It holds every delegate call.
    for time in times:
        site = time.site
        lineage = _lineage(site.layer.module, patterns)
        if label := labels.own_label(site):
            parents = [module for module in lineage if module is not None] or root
            lineage = [*parents, labels.inside(lineage[-1], label)]
        own_times[site.method, time.phase, site.clock, lineage[-1]].append(time)
        for module in lineage:
            times_within[site.method, time.phase, site.clock, module].append(time)
    rows = []
    for (method, phase, clock, module), within in times_within.items():
        direct = own_times[method, phase, clock, module]
        own_total = total_of(direct)
        total = total_of(within)
        row = ModuleTime(
            method=method,
            phase=phase,
            module=module,
            self_time=own_total.self_time,
            total_time=total.self_time,
            unit=within[0].unit,
            share=own_total.share,
            total_share=total.share,
            typical_time=own_total.typical_time,
            typical_share=own_total.typical_share,
            typical_total_time=total.typical_time,
            source=_costliest_source(direct),
            clock=clock,
            holds=_held_by_lone_call(direct),
        )
        rows.append(row)
    return rows


def _held_by_lone_call(times: list[SiteTime]) -> str | None:
    return labels.held_layers(times[0].site) if len(times) == 1 else None


def _lineage(module: str | None, patterns: Sequence[str]) -> Sequence[str | None]:
    """List the modules from the root to this one, with the first pattern that fits in place of what it matched."""
    if module is None:
        return [None]
    for pattern in patterns:
        if pattern and match_module(module, pattern):
            inner_parts = module.split(".")[len(pattern.split(".")) :]
            return ancestors(".".join([pattern, *inner_parts]))
    return ancestors(module)


def _costliest_source(times: list[SiteTime]) -> str | None:
    located = [time for time in reversed(times) if time.site.layer.source and time.self_time >= 0]
    return max(located, key=lambda time: time.self_time).site.layer.source if located else None
