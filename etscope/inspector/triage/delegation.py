"""How often each op runs inside and outside delegates, and for how long."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time import labels
from etscope.inspector.triage.context import is_meant_for_the_cpu
from etscope.inspector.triage.reasons import delegates_backend, reason_for
from etscope.support.results import WHERE_USED


@dataclass(frozen=True, kw_only=True)
class DelegationRow:
    """One op on one clock. An op that was fused into a kernel counts as delegated, with no time of its own."""

    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    op: str
    delegated: int
    undelegated: int
    delegated_time: float | None
    undelegated_time: float | None
    unit: str
    share: float
    clock: str | None = field(default=None, metadata=WHERE_USED)
    holds: str | None = field(default=None, metadata=WHERE_USED)
    reason: str | None = None  # Why the costliest of them was not delegated.


@dataclass
class _Tally:
    count: int = 0
    time: float | None = None  # None if it was always fused, or inside an opaque call.
    holds: str | None = None
    costliest: Site | None = None


def delegation_rows(profile: Profile, all_times: list[LayerTimes]) -> list[DelegationRow]:
    """List the rows phase by phase, first those on the clock that holds the work."""
    phases = [*profile.phases.names, None]
    ranked = [
        ((phases.index(layer_times.phase), profile.clocks.rank(layer_times.method, layer_times.clock)), row)
        for layer_times in all_times
        for row in _rows_on_clock(profile, layer_times)
    ]
    return [row for _, row in sorted(ranked, key=lambda pair: (pair[0], -pair[1].share))]


def first_on_each_clock(rows: Sequence[DelegationRow], top: int | None) -> list[DelegationRow]:
    counts: Counter[tuple[str | None, str | None]] = Counter()
    kept = []
    for row in rows:
        counts[row.phase, row.clock] += 1
        if top is None or counts[row.phase, row.clock] <= top:
            kept.append(row)
    return kept


def _rows_on_clock(profile: Profile, layer_times: LayerTimes) -> Iterator[DelegationRow]:
    divisor, unit = profile.units.of(layer_times.unit)
    tallies = _tally_ops(profile, layer_times, divisor)
    backend = delegates_backend(layer_times.sites)
    for op in dict.fromkeys(op for op, _ in tallies):
        inside = tallies.get((op, True), _Tally())
        outside = tallies.get((op, False), _Tally())
        yield DelegationRow(
            method=layer_times.method,
            phase=layer_times.phase,
            op=op,
            delegated=inside.count,
            undelegated=outside.count,
            delegated_time=inside.time,
            undelegated_time=outside.time,
            unit=unit,
            share=((inside.time or 0) + (outside.time or 0)) * divisor / layer_times.typical_total,
            clock=profile.clocks.label(layer_times.clock),
            holds=inside.holds,
            reason=_reason(profile, outside.costliest, backend),
        )


def _reason(profile: Profile, site: Site | None, backend: str | None) -> str | None:
    if site is None or backend is None:
        return None
    return "it is meant to run outside" if is_meant_for_the_cpu(site) else reason_for(profile, site, backend).briefly


def _tally_ops(profile: Profile, layer_times: LayerTimes, divisor: float) -> dict[tuple[str, bool], _Tally]:
    """Tally the sites by op, and by whether it is delegated."""
    sites = [site for site in profile.timings.sites if site.method == layer_times.method]
    calls_that_name_ops = {site.instruction for site in sites if site.kind == "kernel" and site.op}
    with_a_site = {site.nodes[0] for site in layer_times.sites if site.nodes}
    tallies: dict[tuple[str, bool], _Tally] = defaultdict(_Tally)
    for site in layer_times.sites:
        if site.kind == "framework":
            continue
        is_delegated = site.kind != "operator"
        tally = tallies[_row_name(site), is_delegated]
        tally.count += 1
        tally.time = (tally.time or 0.0) + layer_times.typical[site] / divisor
        tally.holds = labels.held_layers(site)
        tally.costliest = max(tally.costliest or site, site, key=layer_times.typical.__getitem__)
        untimed = list(site.fused)
        if site.inner_clock:  # QNN logs a fused op too, which is then counted by its own site.
            untimed = [node.op for node in site.nodes[1:] if not node.is_quantization and node not in with_a_site]
        if site.kind == "delegate" and site.instruction not in calls_that_name_ops:
            untimed += _recorded_ops(profile, site)
        for op in untimed:
            tallies[op, is_delegated].count += 1
    return tallies


def _row_name(site: Site) -> str:
    if label := labels.op_label(site):
        return label
    if site.kind == "delegate":
        return labels.DELEGATE_CALLS
    return f"({site.role or 'unknown'})"


def _recorded_ops(profile: Profile, call: Site) -> list[str]:
    """List the ops that the record says went into a delegate call."""
    model = profile.timings.models.get(call.method)
    if model is None or model.graph is None:
        return []
    return [node.op for node in model.graph.nodes(model.maps.handles.get(call.instruction or 0, ()))]
