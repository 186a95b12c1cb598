"""Rules about time that goes to something other than the model's arithmetic."""

from collections.abc import Iterator

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.triage.context import MIN_SPREAD_SHARE, RuleContext, only_moves_data
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.inspector.triage.reasons import fix_does_it
from etscope.ops import kinds

_MIN_CONSTANT_SHARE = 0.02  # Lower than the others, since the fix needs no change to the model.


def find_constant_work(context: RuleContext) -> Iterator[Finding]:
    sites = [site for site in context.unclaimed() if context.is_constant(site)]
    if context.claim(sites, _MIN_CONSTANT_SHARE):
        advice = f"Compute them once, and keep the result in a buffer. {fix_does_it(context.layer_times.share(sites))}"
        evidence = f"{context.list_ops(sites)}: these compute the same result from weights or constants in every run."
        yield context.finding_about(FindingKind.CONSTANT_WORK, sites, evidence=evidence, advice=advice)


def find_conversions(context: RuleContext) -> Iterator[Finding]:
    sites = [site for site in context.unclaimed() if site.role == "conversion" or site.operator in kinds.QUANTIZATION]
    if not context.claim(sites, MIN_SPREAD_SHARE):
        return
    if context.layer_times.clock == HOST_CLOCK:
        what = "convert between float and integers"
        advice = "Quantize the ops between them too, or leave small layers in float, so that values stay in one form."
    else:
        what = "convert values to or from the type that the delegate computes in"
        advice = "Give the model inputs and outputs of that type, and keep one precision from layer to layer."
    evidence = f"{context.list_ops(sites)}: these {what}."
    yield context.finding_about(FindingKind.CONVERSIONS, sites, evidence=evidence, advice=advice)


def find_copies(context: RuleContext) -> Iterator[Finding]:
    sites = [site for site in context.unclaimed() if only_moves_data(site)]
    if not context.claim(sites, MIN_SPREAD_SHARE):
        return
    if context.sees_every_kernel:
        advice = (
            "Give the model channels-last inputs, keep one layout between convolutions, "
            "and drop needless transposes, slices and .contiguous() calls."
        )
    else:
        advice = (
            "Drop needless reshapes, transposes, slices and .contiguous() calls, which a delegate may run as copies, "
            "and pass fewer and smaller tensors in and out of it."
        )
    evidence = f"{context.list_ops(sites)}: these only move data."
    yield context.finding_about(FindingKind.COPIES, sites, evidence=evidence, advice=advice)


def find_framework_overhead(context: RuleContext) -> Iterator[Finding]:
    sites = [site for site in context.unclaimed() if site.kind == "framework"]
    if not context.claim(sites, MIN_SPREAD_SHARE):
        return
    if context.profile.timings.runs.has_tensors[context.layer_times.runs].any():
        first_step = "Capture timings with no debug buffer"
    else:
        first_step = "Tracing itself costs about a microsecond an event, so time an untraced run too"
    yield context.finding_about(
        FindingKind.FRAMEWORK_OVERHEAD,
        sites,
        evidence=f"{context.list_ops(sites)}: these are dispatch and tracing, not the model's work.",
        advice=f"{first_step}; fewer, larger instructions (more delegation) shrink the rest.",
    )
