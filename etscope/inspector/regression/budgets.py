"""`check`: hold a capture against its budgets."""

import logging
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from etscope.errors import UsageError
from etscope.inspector.attribution.notes import stand_in_notes
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.regression import budget_measures as measures
from etscope.inspector.regression import budget_times as times
from etscope.inspector.regression.budget_file import Budget, read_budgets
from etscope.inspector.regression.budget_scope import Measurement, unrun_methods
from etscope.support.caller import option
from etscope.support.results import WHERE_USED, PassOrFail, Result

_log = logging.getLogger(__name__)

_NO_DEVICE = "the reference runtime's times and an emulator's meet no limit: trace it on ExecuTorch's, or on a device"
_NEVER_RAN = "it never ran: trace it too, or give this budget a `method`"


@dataclass(frozen=True, kw_only=True)
class BudgetRow:
    budget: str  # The limit's key, such as max_ms.
    method: str | None
    phase: str | None = field(default=None, metadata=WHERE_USED)
    module: str | None
    actual: float
    limit: float
    unit: str
    passed: bool
    detail: str | None
    clock: str | None = field(default=None, metadata=WHERE_USED)


@dataclass(frozen=True, eq=False, kw_only=True)
class BudgetCheck(Result[BudgetRow]):
    row_type = BudgetRow
    verdict: PassOrFail

    def conclusion(self) -> list[str]:
        return [f"{self.verdict}: {sum(row.passed for row in self.rows)} of {len(self.rows)} limits are met."]


@dataclass(frozen=True)
class _Rule:
    measure: Callable[[Profile, Budget], Iterable[Measurement]]
    is_met: Callable[[float, float], bool]  # Takes what was measured, and the limit.
    is_timed: bool = False
    needs_runs: bool = True


_RULES = {
    "max_ms": _Rule(times.milliseconds, operator.le, is_timed=True),
    "max_cycles": _Rule(times.cycles, operator.le, is_timed=True),
    "max_share": _Rule(times.share, operator.le, is_timed=True),
    "min_delegated_share": _Rule(times.delegated_share, operator.ge, is_timed=True),
    "no_fallback": _Rule(measures.fallbacks, operator.le),
    "max_planned_memory": _Rule(measures.planned_memory, operator.le, needs_runs=False),
    "max_program_size": _Rule(measures.program_size, operator.le, needs_runs=False),
    "min_output_snr_db": _Rule(measures.output_snr, operator.ge, needs_runs=False),
}


def check_budgets(profile: Profile, source: Any, among: Selection = ALL_RUNS) -> BudgetCheck:
    """`source` is a TOML file, a dict that is one budget, or a list of such dicts. `among` has a phase and runs."""
    budgets = read_budgets(source)
    others = [budget for budget in budgets.entries if among.phase and budget.phase not in (None, among.phase)]
    kept = [budget for budget in budgets.entries if budget not in others]
    if not kept:
        remedy = "Leave it out, or add a budget for it."
        raise UsageError(option("phase"), f"no budget applies to {among.phase}", remedy)
    narrowed = [replace(budget, phase=budget.phase or among.phase, select=among.select) for budget in kept]
    rows = [row for budget in narrowed for row in _check(profile, budget)]
    left_out = [f"{budget.name} is for {budget.phase}, and was not checked." for budget in others]
    capture_notes = [] if profile.capture.trace is None else profile.notes
    verdict = PassOrFail.of(all(row.passed for row in rows))
    return BudgetCheck(rows=rows, verdict=verdict, notes=[*budgets.notes, *left_out, *capture_notes])


def _check(profile: Profile, budget: Budget) -> Iterator[BudgetRow]:
    for key, limit in budget.limits.items():
        _log.debug("Measuring %s for %s", key, budget.name)
        rule = _RULES[key]
        for measured in _measurements(profile, budget, rule):
            yield BudgetRow(
                budget=key,
                method=measured.method,
                phase=measured.phase,
                module=budget.module,
                actual=float(measured.value),
                limit=float(limit),
                unit=measured.unit,
                passed=measured.is_complete and bool(rule.is_met(measured.value, limit)),
                detail=measured.detail,
                clock=measured.clock and profile.clocks.label(measured.clock),
            )


def _measurements(profile: Profile, budget: Budget, rule: _Rule) -> list[Measurement]:
    """What is not known of a device, or of a method, meets no limit."""
    if rule.is_timed:
        profile.require_running_clock()
    measurements = list(rule.measure(profile, budget))
    if rule.is_timed and stand_in_notes(profile.capture):
        measurements = [replace(measured, is_complete=False, detail=_NO_DEVICE) for measured in measurements]
    for method in unrun_methods(profile, budget) if rule.needs_runs else ():
        unit = measurements[0].unit
        measurements.append(Measurement(method=method, value=math.nan, unit=unit, detail=_NEVER_RAN, is_complete=False))
    return measurements
