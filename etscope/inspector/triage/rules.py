"""The rules, in the order in which they get to claim a site's time."""

from collections.abc import Callable, Iterator

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.triage import attention, crossings, fallbacks, layers, overheads, runs
from etscope.inspector.triage.context import RuleContext
from etscope.inspector.triage.finding import Finding

Rule = Callable[[RuleContext], Iterator[Finding]]

# A site's time goes to one finding at most, so a rule comes before those that would explain the same time less well.
ON_THE_HOST: list[Rule] = [
    fallbacks.find_missing_delegation,
    overheads.find_constant_work,
    attention.find_attention_guard,
    attention.find_repeated_projection,
    fallbacks.find_fallback_layers,
    overheads.find_conversions,
    overheads.find_copies,
    fallbacks.find_fallback_ops,
    layers.find_float_kernels,
    layers.find_slow_layers,
    layers.find_memory_bound_layers,
    fallbacks.find_split_graph,
    crossings.find_round_trips,
    crossings.find_call_overhead,
    overheads.find_framework_overhead,
    runs.find_slow_first_run,
    runs.find_unsteady_runs,
]
ON_A_DELEGATES_CLOCK: list[Rule] = [
    overheads.find_conversions,
    overheads.find_copies,
    layers.find_slow_layers,
    layers.find_dominant_layer,
]


def apply_rules(context: RuleContext) -> Iterator[Finding]:
    rules = ON_THE_HOST if context.layer_times.clock == HOST_CLOCK else ON_A_DELEGATES_CLOCK
    for rule in rules:
        yield from rule(context)
