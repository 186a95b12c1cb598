"""Turn facts into a verdict. Each row's status is settled here, and `match` needs evidence for all that was asked."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etscope.capture.manifest import SizeFault
from etscope.errors import EtscopeError
from etscope.inspector.numerics.causes import RunDiagnosis, diagnose
from etscope.inspector.numerics.checks import ACCUMULATED, TensorCheck
from etscope.inspector.numerics.facts import RunFacts
from etscope.inspector.numerics.result import Cause, Evidence, NumericsRow, NumericsVerdict, Status
from etscope.inspector.numerics.runs import Run
from etscope.support.caller import hint
from etscope.support.wording import listed

MIN_COVERAGE = 0.9
_REPLAYED = (
    "No inner tensors were captured, so the program was run on the reference runtime; "
    "`replay` rows say nothing of a device's kernels."
)


@dataclass(frozen=True, kw_only=True)
class JudgedRun:
    run: Run
    rows: Sequence[NumericsRow]  # In running order.
    is_detailed: bool  # It shows all its rows.
    evidence: Evidence
    covered_nodes: int
    cause: Cause | None
    explanation: str
    dispute: str | None  # Where the replay goes wrong, if the device's right outputs may be another program's.
    notes: Sequence[str]

    def has(self, status: Status) -> bool:
        return any(row.status is status for row in self.rows)

    @property
    def had_other_inputs(self) -> bool:
        return self.has(Status.INPUTS_DIFFER) and not self.has(Status.DIVERGED)


def judge_run(facts: RunFacts) -> JudgedRun:
    diagnosis = RunDiagnosis() if facts.follows_divergence else diagnose(facts)
    rows = [_row(check, facts, diagnosis) for check in facts.checks]
    is_disputed = facts.dispute is not None and not facts.profile.capture.is_as_it_ran
    return JudgedRun(
        run=facts.run,
        rows=rows,
        is_detailed=facts.run.is_detailed or facts.is_replayed,
        evidence=facts.evidence,
        covered_nodes=_covered_nodes(facts, rows),
        cause=diagnosis.cause,
        explanation=diagnosis.explanation,
        dispute=facts.dispute.row.place if facts.dispute and is_disputed else None,
        notes=_notes(facts),
    )


def _row(check: TensorCheck, facts: RunFacts, diagnosis: RunDiagnosis) -> NumericsRow:
    if diagnosis.blamed and check is diagnosis.blamed[0]:
        return diagnosis.blamed[1]
    if check in facts.excused or check in diagnosis.excused:
        return _without_accumulated_error(replace(check.row, status=Status.INPUTS_DIFFER, local_snr_db=None))
    if facts.excused and check not in facts.device.outputs:
        return _without_accumulated_error(check.row)
    return check.row


def _without_accumulated_error(row: NumericsRow) -> NumericsRow:
    unknown: dict[str, Any] = dict.fromkeys([*ACCUMULATED, "top1_agreement", "kl_divergence"])
    return replace(row, **unknown, metrics={})


def _covered_nodes(facts: RunFacts, rows: Sequence[NumericsRow]) -> int:
    witness, pairs = facts.witness, list(zip(facts.checks, rows, strict=True))
    # A node that the reference could not run counts only if eager PyTorch's outputs vouch for it.
    vouched = {node for check, row in pairs if row.is_output and row.snr_db is not None for node in check.nodes}
    lost = witness.testimony.inner.lost if witness.testimony.inner else set()
    countable = facts.run.reference.live_nodes - lost - (witness.failures.keys() - vouched)
    unjudged = (Status.INPUTS_DIFFER, Status.UNMATCHED)
    covered = {node for check, row in pairs if row.status not in unjudged for node in check.nodes} & countable
    unmatched = [check for check, row in pairs if row.status is Status.UNMATCHED]
    doubtful = {node for check in unmatched for node in check.nodes} & covered
    return len(covered) - min(len(doubtful), len(unmatched))


def _notes(facts: RunFacts) -> list[str]:
    witness = facts.witness
    notes = [*facts.device.testimony.notes, *(witness.testimony.inner.notes if witness.testimony.inner else ())]
    if facts.is_replayed:
        notes.append(_REPLAYED)
    elif facts.needs_replay and isinstance(error := facts.replay(), EtscopeError):
        notes.append(f"Only the outputs are compared: {error.cause}.")
    if facts.dispute:
        notes.append(f"The reference runtime goes wrong at {facts.dispute.row.place}, so its tensors are left out.")
    if reasons := list(witness.failures.values()):
        notes.append(
            f"The reference could not run {len(reasons)} nodes: {reasons[0]}. "
            "They are not checked, and what follows from them has no accumulated error."
        )
    return notes


@dataclass(frozen=True, kw_only=True)
class Findings:
    """All that the verdict rests on."""

    runs: Sequence[JudgedRun]
    coverage: float
    unrun_methods: Sequence[str] = ()
    frozen_buffers: Sequence[str] = ()  # Written, never read, and in a graph whose constants were folded.
    size_fault: SizeFault | None = None


@dataclass(frozen=True)
class Ruling:
    verdict: NumericsVerdict
    cause: Cause | None = None
    explanation: str = ""  # The cause and its remedy, or what is missing.


def _divergence(findings: Findings) -> Ruling | None:
    failed = next((run for run in findings.runs if run.has(Status.DIVERGED)), None)
    if failed:
        return Ruling(NumericsVerdict.DIVERGED, failed.cause, failed.explanation)
    fault = findings.size_fault
    return Ruling(NumericsVerdict.DIVERGED, None, fault.explanation) if fault and fault.is_wrong else None


def _refused_size(findings: Findings) -> str | None:
    return findings.size_fault.explanation if findings.size_fault else None


def _other_inputs(findings: Findings) -> str | None:
    if not any(run.has(Status.INPUTS_DIFFER) for run in findings.runs):
        return None
    return "The run's first tensors do not follow from the reference's inputs, so its outputs cannot be checked."


def _disputed(findings: Findings) -> str | None:
    place = next(filter(None, (run.dispute for run in findings.runs)), None)
    return place and (
        f"The device's outputs are right, but this program goes wrong on the reference runtime, at {place}. "
        "They may be another program's: run this one with `etscope run`."
    )


def _unsettled_output(findings: Findings) -> str | None:
    outputs = (row for run in findings.runs for row in run.rows if row.is_output and row.instruction is None)
    row = next((row for row in outputs if row.status is Status.UNCERTAIN), None)
    return f"Output {row.output} of run {row.run} of {row.method} is not settled. {row.problem}" if row else None


def _low_coverage(findings: Findings) -> str | None:
    is_low = findings.coverage < MIN_COVERAGE
    return f"The tensors cover only {findings.coverage:.0%} of the graph's ops." if is_low else None


def _unrun_methods(findings: Findings) -> str | None:
    names = listed(findings.unrun_methods)
    return f"No run is of {names}. Run each method{hint(', or name one with {method}')}." if names else None


def _frozen_state(findings: Findings) -> str | None:
    names = listed(findings.frozen_buffers)
    if not names:
        return None
    return (
        f"The graph writes {names} and never reads it, and its constants were folded, so every call may start from "
        "the first state. Call run_decompositions({}) before constant_prop_pass."
    )


# What keeps a run with no divergence from being a match. The first that applies is the explanation.
_GAPS: list[Callable[[Findings], str | None]] = [
    _other_inputs,
    _disputed,
    _unsettled_output,
    _low_coverage,
    _frozen_state,
    _refused_size,
    _unrun_methods,
]


def rule_on(findings: Findings) -> Ruling:
    gaps = (Ruling(NumericsVerdict.INCOMPLETE, None, gap) for find in _GAPS if (gap := find(findings)))
    return _divergence(findings) or next(gaps, Ruling(NumericsVerdict.MATCH))
