"""The rules, in the order in which they get to claim a site's time."""

from collections.abc import Callable, Iterator

from etscope.inspector.triage import fallbacks, layers, overheads, runs
from etscope.inspector.triage.context import Context
from etscope.inspector.triage.finding import Finding

Rule = Callable[[Context], Iterator[Finding]]

# A site's time goes to one finding at most, so a rule comes before those that would explain the same time less well.
RULES: list[Rule] = [
    fallbacks.find_missing_delegation,
    fallbacks.find_fallback_layers,
    overheads.find_constant_work,
    overheads.find_conversions,
    overheads.find_copies,
    fallbacks.find_fallback_ops,
    layers.find_float_kernels,
    layers.find_slow_layers,
    fallbacks.find_split_graph,
    overheads.find_framework_overhead,
    runs.find_slow_first_run,
    runs.find_unsteady_runs,
]


def apply_rules(context: Context) -> Iterator[Finding]:
    for rule in RULES:
        yield from rule(context)
