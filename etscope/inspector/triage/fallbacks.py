"""Rules about the work that was left out of the delegates."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from etscope.inspector.attribution.sites import Site
from etscope.inspector.triage.context import (
    MIN_LAYER_SHARE,
    MIN_SPREAD_SHARE,
    OPS_NAMED,
    RuleContext,
    is_heavy,
    is_meant_for_the_cpu,
    only_moves_data,
    op_name,
)
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.inspector.triage.reasons import delegates_backend, reason_for
from etscope.ops import kinds

_MIN_SPLIT_CALLS = 4  # A model in two or three pieces is not worth calling split.


def find_missing_delegation(context: RuleContext) -> Iterator[Finding]:
    # The advice is about ExecuTorch's portable kernels, which the reference runtime does not use.
    if context.delegate_calls or context.profile.capture.runtime == "reference":
        return
    heavy = [site for site in _unclaimed_operators(context) if is_heavy(site)]
    if context.claim(heavy, MIN_SPREAD_SHARE):
        yield context.finding_about(
            FindingKind.NOTHING_DELEGATED,
            heavy,
            evidence=f"{context.list_ops(heavy)} run as plain operators.",
            advice="Lower with a partitioner, such as XnnpackPartitioner for CPUs; "
            "portable kernels are written to be small, not fast.",
        )


def find_fallback_layers(context: RuleContext) -> Iterator[Finding]:
    if not context.delegate_calls:
        return
    by_layer: dict[Hashable, list[Site]] = defaultdict(list)
    for site in _unclaimed_operators(context):
        layer = site.instruction if site.layer.module is None else (site.layer.module, site.layer.source)
        by_layer[layer].append(site)
    by_op = _by_op(context)
    for sites in by_layer.values():
        main = context.costliest(sites)
        share_of_op = context.layer_times.share(by_op[op_name(main)])
        if context.layer_times.share(sites) < share_of_op / 2 and not only_moves_data(main):
            continue  # The same op costs more in other layers, and one finding has them all.
        if context.claim(sites, MIN_LAYER_SHARE):
            yield _fallback(context, sites, "runs outside the delegate")


def find_fallback_ops(context: RuleContext) -> Iterator[Finding]:
    """Find an op that is cheap in each layer, and adds up."""
    if not context.delegate_calls:
        return
    for sites in _by_op(context).values():
        if context.claim(sites, MIN_LAYER_SHARE):
            yield _fallback(context, sites, "run outside the delegate, in several layers")


def find_split_graph(context: RuleContext) -> Iterator[Finding]:
    calls = context.delegate_calls
    if len(calls) < _MIN_SPLIT_CALLS or len(context.calls_elsewhere) > 1:  # `find_round_trips` has those.
        return
    between = [site for site in ops_between(context, calls) if site.kind == "operator"]
    if not between:
        return
    # A call's own time is the cost of entering the delegate only if its kernels are timed apart from it.
    timed_inside = {site.instruction for site in context.layer_times.sites if site.kind == "kernel"}
    staying = calls_that_must_stay(context, calls)
    crossings = [call for call in calls if call.instruction in timed_inside and call not in staying]
    cost = [site for site in crossings + between if site not in context.claimed]
    if not context.claim(cost, MIN_SPREAD_SHARE):
        return
    yield replace(split_graph(context, calls, between, share=context.layer_times.share(cost)), sites=cost)


def split_graph(context: RuleContext, calls: list[Site], between: list[Site], *, share: float) -> Finding:
    computing = [site for site in between if site.op and not only_moves_data(site) and not context.is_constant(site)]
    culprits = computing or between
    commonest = Counter(map(op_name, culprits)).most_common(OPS_NAMED)
    ops = ", ".join(f"{count} × {op}" for op, count in commonest)
    noun = "op" if len(between) == 1 else "ops"
    evidence = f"{len(calls)} delegate calls, with {len(between)} {noun} between them: {ops}."
    if staying := calls_that_must_stay(context, calls):
        evidence += f" That leaves out {len(staying)} breaks for ExecuTorch's optimized kernels, which should stay."
    return context.finding_at(
        FindingKind.SPLIT_GRAPH,
        context.costliest(culprits),
        share=share,
        evidence=evidence,
        advice="Replace the ops between the calls with ones that the backend takes, so that the pieces join up.",
    )


def _by_op(context: RuleContext) -> dict[str | None, list[Site]]:
    by_op: dict[str | None, list[Site]] = defaultdict(list)
    for site in _unclaimed_operators(context):
        by_op[op_name(site)].append(site)
    return by_op


def _unclaimed_operators(context: RuleContext) -> list[Site]:
    return [site for site in context.unclaimed() if site.kind == "operator" and not is_meant_for_the_cpu(site)]


def calls_that_must_stay(context: RuleContext, calls: list[Site]) -> list[Site]:
    """Return the calls that follow an op which belongs outside the delegate. No other change would spare them."""
    places = [call.instruction or 0 for call in calls]
    gaps = {bisect(places, site.instruction or 0) for site in context.layer_times.sites if is_meant_for_the_cpu(site)}
    return [call for gap, call in enumerate(calls) if gap in gaps and gap > 0]


def ops_between(context: RuleContext, calls: list[Site]) -> list[Site]:
    """List what the host computes after the first of the calls and before the last, in another delegate too.

    The ops in a break that has to be there are left out.
    """
    numbers = [call.instruction or 0 for call in calls]
    between = range(min(numbers) + 1, max(numbers))
    needed = {calls.index(call) for call in calls_that_must_stay(context, calls)}
    sites = [site for site in context.layer_times.sites if site.instruction in between]
    sites = [site for site in sites if site.kind == "kernel" or bisect(numbers, site.instruction or 0) not in needed]
    return [site for site in sites if site.kind == "operator" or (site.kind == "kernel" and site.op)]


def _fallback(context: RuleContext, sites: list[Site], what_happens: str) -> Finding:
    varying = [site for site in sites if not context.is_constant(site)]
    main = context.costliest(varying or sites)
    subject = context.list_ops(sites)
    if main.inputs and main.operator not in kinds.BIAS_FIRST:
        subject += f" on {main.inputs[0]}"
    reason = reason_for(context.profile, main, delegates_backend(context.layer_times.sites))
    return context.finding_at(
        FindingKind.FALLBACK,
        main,
        share=context.layer_times.share(sites),
        evidence=f"{subject} {what_happens}. {reason.sentence}",
        advice=reason.advice(context.layer_times.share(sites)),
        sites=sites,
    )
