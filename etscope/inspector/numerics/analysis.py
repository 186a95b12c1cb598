"""`numerics`: gather each run's facts, rule on them, and put the result together."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields

import pandas as pd
import torch

from etscope.accuracy.levels import Thresholds
from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.state import separate_state_notes
from etscope.inspector.numerics import notes as say
from etscope.inspector.numerics.examining import facts_of_runs
from etscope.inspector.numerics.other_sizes import size_fault, wrong_size_rows
from etscope.inspector.numerics.reference import ReferenceGraph, unread_buffers
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import (
    Evidence,
    Numerics,
    NumericsRow,
    NumericsVerdict,
    SampledValues,
    Status,
    TensorOrigin,
)
from etscope.inspector.numerics.runs import RunSession, plan_sessions, ways_to_share_state, with_saved_methods
from etscope.inspector.numerics.sources import read_saved
from etscope.inspector.numerics.verdict import Findings, JudgedRun, judge_run, rule_on
from etscope.inspector.numerics.without_record import against_eager
from etscope.support import progress
from etscope.support.notes import Note, NoteCode

_ON_REFERENCE_RUNTIME = "The `device` here is etscope's reference runtime, so nothing is known of ExecuTorch's kernels."


@progress.working("Checking the tensors")
def numerics(profile: Profile, request: Request) -> Numerics:
    capture = profile.capture
    capture.require_unchanged()
    Thresholds(request.min_snr_db)  # Refuses a bad one before any work is done.
    if clash := request.metrics.keys() & {column.name for column in fields(NumericsRow) if not column.metadata}:
        raise UsageError("metrics", f"{min(clash)} is already a column", "Give your metric another name.")
    if capture.record is None and capture.files.eager and request.inputs is None:
        return against_eager(profile, request)
    references = references_of(profile, request.method)
    saved = read_saved(profile, request)
    profile = with_saved_methods(profile, saved)
    notes = [*capture.notes, *saved.notes, *separate_state_notes(profile)]
    if capture.runtime == "reference":
        notes.append(_ON_REFERENCE_RUNTIME)
    results = []
    for sharing in ways_to_share_state(profile, references):
        with torch.no_grad():
            runs, session_notes = _judge(profile, request, plan_sessions(profile, references, request, saved, sharing))
        results.append(_result(profile, request, references, runs, notes + session_notes))
        if results[-1].verdict is NumericsVerdict.MATCH:
            return results[-1]
    return results[0]


def sampled_values(profile: Profile, request: Request) -> SampledValues:
    """Sample the value `request.sampled`; by default the first divergence, or else the last output."""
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


def references_of(profile: Profile, method: str | None) -> dict[str, ReferenceGraph]:
    """Load every recorded method, since one that is not asked for may still change the state."""
    record = profile.capture.require_record("numerics")
    recorded = [name for name, model in profile.models.items() if model.graph]
    if not recorded or method not in (None, *recorded):
        cause = f"it has no graph for {method or 'any method that it maps'}"
        raise UsageError(record.name, cause, f"Its methods: {', '.join(recorded) or 'none'}.")
    return {name: ReferenceGraph(record, name, profile.extensions) for name in recorded}


def _judge(profile: Profile, request: Request, groups: Iterable[list[RunSession]]) -> tuple[list[JudgedRun], list[str]]:
    """Judge each group on the first guess at its inputs that the device's tensors follow from, or else on the first."""
    runs: list[JudgedRun] = []
    notes: list[str] = []
    for guesses in groups:
        tried = []
        for session in guesses:
            tried.append((session, list(map(judge_run, facts_of_runs(profile, request, session)))))
            if not any(run.had_other_inputs for run in tried[-1][1]):
                tried.reverse()
                break
        runs += tried[0][1]
        notes += tried[0][0].notes
    return sorted(runs, key=lambda judged: judged.run.number), notes


def _result(
    profile: Profile,
    request: Request,
    references: dict[str, ReferenceGraph],
    runs: Sequence[JudgedRun],
    notes: list[str],
) -> Numerics:
    detailed = [judged for judged in runs if judged.is_detailed]
    nodes = sum(len(judged.run.reference.live_nodes) for judged in detailed)
    ran = {judged.run.reference.method for judged in runs}
    unrun = [name for name in references if name not in ran and references[name].live_nodes]
    unread = unread_buffers(references.values(), ran)
    findings = Findings(
        runs=runs,
        coverage=sum(judged.covered_nodes for judged in detailed) / nodes if nodes else 1.0,
        unrun_methods=unrun if request.is_for_all_runs else (),
        frozen_buffers=unread if any(references[name].has_folded_constants for name in ran) else (),
        size_fault=size_fault(profile.capture, request),
    )
    ruling = rule_on(findings)
    rows = [row for judged in runs for row in _shown_rows(judged)] + wrong_size_rows(findings.size_fault)
    first = next((row for row in rows if row.status is Status.DIVERGED), None)
    not_finite = [row for kind in ("nan", "inf") for row in rows if row.non_finite == kind]
    next_step = say.next_step(first, ruling.cause, profile.capture, request)
    explanation = f"{ruling.explanation} {next_step}".strip()
    return Numerics(
        rows=rows,
        notes=[
            *say.input_notes(runs),
            *([Note(explanation, NoteCode.CONCLUSION)] if explanation else []),
            *(note for note in notes if note != ruling.explanation),
            *(note for judged in runs for note in judged.notes),
            *(f"The graph writes the buffer {name}, and no method reads it." for name in unread),
            *say.quantization_notes(runs),
            *say.logit_notes(rows),
            *say.suspect_notes(runs),
            *say.near_zero_notes(rows),
            *say.non_finite_notes(rows),
        ],
        verdict=ruling.verdict,
        evidence=min((judged.evidence for judged in runs), key=list(Evidence).index),
        cause=ruling.cause,
        coverage=findings.coverage,
        first_divergence=first,
        first_non_finite=not_finite[0] if not_finite else None,
        explanation=explanation or None,
        metric_names=list(request.metrics),
    )


def _shown_rows(judged: JudgedRun) -> Iterator[NumericsRow]:
    """A method's later runs show only their outputs, and whatever is wrong."""
    for row in judged.rows:
        is_wrong = row.status in (Status.DIVERGED, Status.INPUTS_DIFFER)
        if judged.is_detailed or is_wrong or (row.is_output and row.origin is not TensorOrigin.REPLAY):
            yield row
