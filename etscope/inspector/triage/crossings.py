"""Rules about what it costs the host to hand work to a GPU or an NPU, and to take the results back."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.units import CYCLES, NANOSECONDS
from etscope.inspector.triage.context import MIN_SPREAD_SHARE, RuleContext
from etscope.inspector.triage.fallbacks import calls_that_must_stay, ops_between, split_graph
from etscope.inspector.triage.finding import Finding, FindingKind

_MOSTLY_OVERHEAD = 0.5  # Then a call takes the host over twice as long as its kernels take the accelerator.


@dataclass(frozen=True, kw_only=True)
class _Crossing:
    call: Site
    sites: list[Site]  # The host's side of it.
    overhead: float  # The part of their time that its kernels do not explain.
    lost_share: float  # That, as a share of the host's run.


def find_round_trips(context: RuleContext) -> Iterator[Finding]:
    """One op between two calls is enough, however cheap: the accelerator stops, and tensors go there and back."""
    calls = context.calls_elsewhere
    between = ops_between(context, calls) if calls else []
    if not between:
        return
    staying = calls_that_must_stay(context, calls)
    avoidable = [crossing for crossing in _crossings(context) if crossing.call not in staying]
    spared = sorted(avoidable, key=lambda crossing: -crossing.lost_share)[1:]  # One call would remain.
    unclaimed = [site for site in between if site not in context.claimed]
    sites = [*unclaimed, *(site for crossing in spared for site in crossing.sites)]
    context.claimed.update(sites)
    share = context.layer_times.share(unclaimed) + sum(crossing.lost_share for crossing in spared)
    finding = split_graph(context, calls, between, share=share)
    left_out = "the kernels that move them" if spared else "what that costs"
    round_trip = f"Each break sends tensors to the host and back; this share leaves out {left_out}."
    yield replace(finding, evidence=f"{finding.evidence} {round_trip}", sites=sites)


def find_call_overhead(context: RuleContext) -> Iterator[Finding]:
    unclaimed = [crossing for crossing in _crossings(context) if crossing.call not in context.claimed]
    slow = [crossing for crossing in unclaimed if crossing.overhead > _MOSTLY_OVERHEAD]
    share = sum(crossing.lost_share for crossing in slow)
    if share < MIN_SPREAD_SHARE:
        return
    sites = [site for crossing in slow for site in crossing.sites]
    context.claimed.update(sites)
    worst = max(slow, key=lambda crossing: crossing.lost_share)
    evidence = (
        f"Its kernels, on the {worst.call.inner_clock} clock, explain {1 - worst.overhead:.0%} of the time that "
        f"the host spends in this call to {worst.call.backend}"
    )
    costliest = context.costliest(worst.sites)
    if costliest is not worst.call:
        evidence += f", most of it in {costliest.name}"
    if len(slow) > 1:
        evidence += f"; {len(slow)} calls are like this"
    yield context.finding_at(
        FindingKind.CALL_OVERHEAD,
        worst.call,
        share=share,
        evidence=f"{evidence}.",
        advice="The rest goes to submitting the work, copying and waiting. Give each call more to do, such as a "
        "larger batch, pass smaller tensors, or try so small a piece on the CPU.",
        sites=sites,
    )


def _crossings(context: RuleContext) -> Iterator[_Crossing]:
    """Yield a crossing for each call whose two clocks can both be read in seconds."""
    host = context.layer_times
    host_divisor, host_unit = context.profile.units.of()
    host_sites = _columns_by_call(host)
    inner_sites = {clock: _columns_by_call(layer_times) for clock, layer_times in context.on_each_clock.items()}
    for call in context.calls_elsewhere:
        assert call.inner_clock is not None
        inner = context.on_each_clock[call.inner_clock]
        divisor, unit = context.profile.units.of(inner.unit)
        both_count_cycles = context.profile.units.ticks == inner.unit == CYCLES  # One rate cannot be right for both.
        if unit not in NANOSECONDS or unit != host_unit or both_count_cycles:
            continue
        outside = host.by_run[:, host_sites[call.instruction]].sum(axis=1) / host_divisor
        inside = inner.by_run[:, inner_sites[inner.clock][call.instruction]].sum(axis=1) / divisor
        timed = (outside > 0) & (inside > 0)
        if not timed.any():
            continue
        # Run by run, since a stalled kernel stalls the host's wait too.
        overhead = max(1 - float(np.median(inside[timed] / outside[timed])), 0)
        sites = [host.sites[column] for column in host_sites[call.instruction]]
        yield _Crossing(call=call, sites=sites, overhead=overhead, lost_share=overhead * host.share(sites))


def _columns_by_call(layer_times: LayerTimes) -> dict[int | None, list[int]]:
    columns: dict[int | None, list[int]] = {}
    for column, site in enumerate(layer_times.sites):
        columns.setdefault(site.instruction, []).append(column)
    return columns
