"""`numerics`: check each run, and give the verdict. `match` means that every output from the device is right."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace

import pandas as pd
import torch

from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.state import separate_state_notes
from etscope.inspector.numerics import notes as say
from etscope.inspector.numerics.causes import INPUT
from etscope.inspector.numerics.reference import Reference
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import (
    Cause,
    Evidence,
    Numerics,
    Origin,
    SampledValues,
    Status,
    TensorRow,
    Verdict,
)
from etscope.inspector.numerics.runs import Session, plan_sessions, ways_to_share_state, with_saved_methods
from etscope.inspector.numerics.session import CheckedRun, check_session
from etscope.inspector.numerics.sources import Saved, read_saved
from etscope.inspector.numerics.thresholds import Thresholds
from etscope.inspector.numerics.without_record import against_eager

MIN_COVERAGE = 0.9
_ON_REFERENCE_RUNTIME = "The `device` here is etscope's reference runtime, so nothing is known of ExecuTorch's kernels."


def numerics(profile: Profile, request: Request) -> Numerics:
    capture = profile.capture
    capture.require_unchanged()
    Thresholds(request.min_snr_db)  # Refuses a bad one before any work is done.
    if clash := request.metrics.keys() & {each.name for each in fields(TensorRow) if not each.metadata}:
        raise UsageError("metrics", f"{min(clash)} is already a column", "Give your metric another name.")
    if capture.record is None and capture.files.eager and request.inputs is None:
        return against_eager(profile, request)
    references = references_of(profile, request.method)
    saved = read_saved(profile, request)
    profile = with_saved_methods(profile, saved)
    results = []
    for sharing in ways_to_share_state(profile, references):
        results.append(_check(profile, request, saved, plan_sessions(profile, references, request, saved, sharing)))
        if results[-1].verdict is Verdict.MATCH:
            return results[-1]
    return results[0]


def _check(profile: Profile, request: Request, saved: Saved, sessions: Iterable[list[Session]]) -> Numerics:
    checked: list[CheckedRun] = []
    notes = [*profile.capture.notes, *saved.notes, *separate_state_notes(profile)]
    with torch.no_grad():
        for guesses in sessions:
            session, runs = _on_likeliest_inputs(profile, request, guesses)
            checked += runs
            notes += session.notes
    if profile.capture.runtime == "reference":
        notes.append(_ON_REFERENCE_RUNTIME)
    return _with_next_step(_result(sorted(checked, key=lambda each: each.run.number), notes, request), profile, request)


def _with_next_step(result: Numerics, profile: Profile, request: Request) -> Numerics:
    """Where the device is wrong and no layer can be blamed, running parts of the program there can tell."""
    first, capture = result.first_divergence, profile.capture
    if first is None or first.origin is not Origin.DEVICE or first.op == INPUT or capture.runtime == "reference":
        return result
    if first.module is not None and first.instruction is not None:
        return result
    if result.cause not in (None, Cause.KERNEL) or capture.program is None:
        return result
    step = say.bisect_note(capture, request.inputs)
    notes = [note for note in result.notes if note != result.explanation]
    explanation = " ".join(filter(None, [result.explanation, step]))
    return replace(result, explanation=explanation, notes=[explanation, *notes])


def sampled_values(profile: Profile, request: Request) -> SampledValues:
    """Of `request.sampled`; by default of the first divergence, or else of the last output."""
    rows = [row for row in numerics(profile, request).rows if row.sample]
    if request.sampled:
        wanted = [row for row in rows if row.node == request.sampled]
    else:
        wanted = [row for row in rows if row.status is Status.DIVERGED] or rows[-1:]
    if not wanted or wanted[0].sample is None:
        cause = f"no tensor {request.sampled} could be compared" if request.sampled else "no tensor could be compared"
        raise UsageError(profile.capture.name, cause, "Take a name from the `node` column of numerics.")
    sample = wanted[0].sample
    return SampledValues(rows=pd.DataFrame({"reference": sample.reference, "runtime": sample.runtime}), row=wanted[0])


def references_of(profile: Profile, method: str | None) -> dict[str, Reference]:
    """Of every recorded method, since one that is not asked for may still change the state."""
    record = profile.capture.require_record("numerics")
    recorded = [name for name, model in profile.models.items() if model.graph]
    if not recorded or method not in (None, *recorded):
        cause = f"it has no graph for {method or 'any method that it maps'}"
        raise UsageError(record.name, cause, f"Its methods: {', '.join(recorded) or 'none'}.")
    return {name: Reference(record, name, profile.extensions) for name in recorded}


def _on_likeliest_inputs(
    profile: Profile, request: Request, guesses: list[Session]
) -> tuple[Session, list[CheckedRun]]:
    """The first guess that the device's tensors follow from; failing that, the first of all."""
    tried = []
    for session in guesses:
        tried.append((session, check_session(profile, request, session)))
        if not any(each.had_other_inputs for each in tried[-1][1]):
            return tried[-1]
    return tried[0]


def _result(checked: Sequence[CheckedRun], notes: list[str], request: Request) -> Numerics:
    rows = [row for each in checked for row in _shown_rows(each)]
    first = next((row for row in rows if row.status is Status.DIVERGED), None)
    diagnosis = next((each.diagnosis for each in checked if each.has_diverged), None)
    detailed = [each for each in checked if each.run.is_detailed]
    nodes = sum(len(each.run.reference.live_nodes) for each in detailed)
    coverage = sum(each.covered_nodes for each in detailed) / nodes if nodes else 1.0
    gap = _what_is_missing(rows, coverage)
    if first:
        verdict, explanation = Verdict.DIVERGED, diagnosis.explanation if diagnosis else None
    else:
        verdict, explanation = Verdict.INCOMPLETE if gap else Verdict.MATCH, gap
    not_finite = [row for kind in ("nan", "inf") for row in rows if row.non_finite == kind]
    return Numerics(
        rows=rows,
        notes=[
            *say.input_notes(checked),
            *filter(None, [explanation]),
            *notes,
            *(note for each in checked for note in each.notes),
            *say.quantization_notes(checked),
            *say.logit_notes(rows),
            *say.suspect_notes(checked),
            *say.near_zero_notes(rows),
            *say.non_finite_notes(rows),
        ],
        verdict=verdict,
        evidence=min((each.evidence for each in checked), key=list(Evidence).index),
        cause=diagnosis.cause if diagnosis else None,
        coverage=coverage,
        first_divergence=first,
        first_non_finite=not_finite[0] if not_finite else None,
        explanation=explanation or None,
        metric_names=list(request.metrics),
    )


def _shown_rows(checked: CheckedRun) -> Iterator[TensorRow]:
    """A method's later runs show only their outputs, and whatever is wrong."""
    for row in (check.row for check in checked.checks):
        is_telling = row.status is Status.DIVERGED or (row.is_output and row.origin is not Origin.REPLAY)
        if checked.run.is_detailed or is_telling or row.status is Status.INPUTS_DIFFER:
            yield row


def _what_is_missing(rows: Sequence[TensorRow], coverage: float) -> str | None:
    if any(row.status is Status.INPUTS_DIFFER for row in rows):
        return "The run's first tensors do not follow from the reference's inputs, so its outputs cannot be checked."
    for row in rows:
        if row.status is Status.UNCERTAIN and row.is_output and row.instruction is None:
            return f"Output {row.output} of run {row.run} of {row.method} is not settled. {row.problem}"
    if coverage < MIN_COVERAGE:
        return f"The tensors cover only {coverage:.0%} of the graph's ops."
    return None
