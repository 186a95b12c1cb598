"""One verdict from all that was measured."""

from collections.abc import Sequence

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.gate import UNSETTLED, Gate, Measure
from etscope.inspector.regression.result import GateCheck, MethodRow, ProgramChange, Verdict

_WORSE = (Verdict.REGRESSION, Verdict.INCONCLUSIVE)


def checks_of(methods: Sequence[MethodRow], programs: Sequence[ProgramChange], gate: Gate) -> list[GateCheck]:
    """The checks that fail come first, the gravest at their head. The rest keep their order."""
    checks = [_time_check(method, gate) for method in methods]
    checks += [
        GateCheck(
            row=row, measure=row.measure, verdict=row.verdict, is_accepted=_accepts(gate, row.measure, row.verdict)
        )
        for row in programs
        if row.measure and row.verdict
    ]
    failing = [check for check in checks if check.fails()]
    failing.sort(key=lambda check: (_WORSE.index(check.verdict), list(Measure).index(check.measure)))
    return failing + [check for check in checks if not check.fails()]


def overall_verdict(checks: Sequence[GateCheck], gate: Gate) -> Verdict:
    unintended = {check.verdict for check in checks if check.measure not in gate.accept}
    for verdict in _WORSE:
        if verdict in unintended:
            return verdict
    if any(check.verdict in _WORSE for check in checks):
        return Verdict.ACCEPTED
    is_faster = any(check.measure is Measure.TIME and check.verdict is Verdict.IMPROVEMENT for check in checks)
    return Verdict.IMPROVEMENT if is_faster else Verdict.UNCHANGED


def _time_check(method: MethodRow, gate: Gate) -> GateCheck:
    verdict = Verdict.REGRESSION if method.has_regressed else method.verdict
    if verdict is Verdict.REMOVED and method.clock == HOST_CLOCK:
        verdict = Verdict.INCONCLUSIVE  # A method that no longer runs was not checked.
    # Paired runs cancel the machine's noise, so they are allowed none beyond the threshold.
    noise = gate.limits.threshold if method.needs_more_runs else max(gate.limits.noise, gate.limits.threshold)
    return GateCheck(
        row=method,
        measure=Measure.TIME,
        verdict=verdict,
        is_accepted=_accepts(gate, Measure.TIME, verdict),
        is_within_noise=method.ratio is not None and method.ratio <= 1 + noise,
    )


def _accepts(gate: Gate, measure: Measure, verdict: Verdict) -> bool:
    is_named = measure in gate.accept or (verdict is Verdict.INCONCLUSIVE and UNSETTLED in gate.accept)
    return is_named and verdict in _WORSE
