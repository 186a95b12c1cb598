"""A program's outputs against eager PyTorch's, for a capture that has those and no record (of `torch.cond`, say)."""

from collections.abc import Iterator
from dataclasses import replace

import torch

from etscope.accuracy.grading import against, grade
from etscope.accuracy.levels import LEVELS, Precision, Thresholds
from etscope.accuracy.measure import compare
from etscope.capture.calls import read_calls
from etscope.capture.opening import STALE_OUTPUTS
from etscope.errors import MismatchError, UsageError
from etscope.inspector.attribution.precision import precision_of_method
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.other_sizes import size_fault, wrong_size_rows
from etscope.inspector.numerics.outputs import OUTPUT
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import (
    Cause,
    Evidence,
    Numerics,
    NumericsRow,
    NumericsVerdict,
    Status,
    TensorOrigin,
)
from etscope.inspector.numerics.score import of_grade
from etscope.inspector.numerics.verdict import Findings, Ruling, rule_on
from etscope.program.model import Program
from etscope.program.overlaps import overlaps
from etscope.runtime.signature import flatten

_NO_RECORD = "There is no ETRecord, so only the outputs are compared, with eager PyTorch's, and no layer can be blamed."
_OVERLAP = "Two live tensors overlap in the memory plan. `etscope memory` lists them, with the remedy."
_UNSETTLED = "Without the record's graph, an error of this size cannot be told from rounding."


def against_eager(profile: Profile, request: Request) -> Numerics:
    capture = profile.capture
    program = capture.require_program("numerics with no record")
    rows = list(_rows(profile, request))
    if not rows:
        capture.require_record("numerics of that run")
    ran = {row.method for row in rows}
    findings = Findings(
        runs=(),
        coverage=1.0,
        unrun_methods=[name for name in program.working_methods if request.is_for_all_runs and name not in ran],
        size_fault=size_fault(capture, request),
    )
    ruling = _ruling(rows, program, rule_on(findings))
    rows += wrong_size_rows(findings.size_fault)
    return Numerics(
        rows=rows,
        notes=list(dict.fromkeys(filter(None, [_NO_RECORD, ruling.explanation, *capture.notes]))),
        verdict=ruling.verdict,
        evidence=Evidence.OUTPUTS,
        cause=ruling.cause,
        coverage=findings.coverage,
        first_divergence=next((row for row in rows if row.status is Status.DIVERGED), None),
        first_non_finite=next((row for row in rows if row.non_finite), None),
        explanation=ruling.explanation or None,
        metric_names=list(request.metrics),
    )


def _ruling(rows: list[NumericsRow], program: Program, of_the_rest: Ruling) -> Ruling:
    """`of_the_rest` is the ruling on what the outputs do not show."""
    if first := next((row for row in rows if row.status is Status.DIVERGED), None):
        if overlaps(program.methods[first.method]):
            return Ruling(NumericsVerdict.DIVERGED, Cause.MEMORY_PLAN, _OVERLAP)
        return Ruling(NumericsVerdict.DIVERGED)
    if of_the_rest.verdict is NumericsVerdict.MATCH and any(row.status is Status.UNCERTAIN for row in rows):
        return Ruling(NumericsVerdict.INCOMPLETE, None, _UNSETTLED)
    return of_the_rest


def _rows(profile: Profile, request: Request) -> Iterator[NumericsRow]:
    capture = profile.capture
    methods = capture.require_program("numerics").methods
    source = capture.files.calls if request.outputs is None else request.outputs
    if request.outputs is None and capture.has_stale_outputs:
        raise MismatchError(capture.name, STALE_OUTPUTS, "Make the capture again.")
    calls = read_calls(source, unnamed="out") if source is not None else {}
    for run, eager in read_calls(capture.files.eager, unnamed="out").items():
        if run not in calls or eager.method not in methods or request.run not in (None, run):
            continue
        if request.method not in (None, eager.method):
            continue
        actual, expected = flatten(calls[run].outputs), flatten(eager.outputs)
        if len(actual) < len(expected):
            cause = f"run {run} has {len(actual)} outputs, and the model gives {len(expected)}"
            raise UsageError(capture.name, cause, "Name the arrays like 0/forward/out0.")
        # A program also returns the inputs that it changed, before the model's own outputs.
        for index, pair in enumerate(zip(actual[len(actual) - len(expected) :], expected, strict=True)):
            row = _row(request, precision_of_method(methods[str(eager.method)], profile.extensions), *pair)
            yield replace(row, method=str(eager.method), run=run, output=index)


def _row(request: Request, precision: Precision, actual: torch.Tensor, expected: torch.Tensor) -> NumericsRow:
    actual = actual.reshape(expected.shape) if actual.numel() == expected.numel() else actual
    difference = compare(actual, expected)
    given, levels = Thresholds(request.min_snr_db).given(precision), LEVELS[precision]
    mark = grade(difference, level=levels.stretch, floor=levels.floor) if given is None else against(difference, given)
    judgement = of_grade(mark, difference)
    non_finite = "nan" if actual.isnan().any() else "inf"
    return NumericsRow(
        method="",
        run=None,
        op=OUTPUT,
        output=None,
        origin=TensorOrigin.DEVICE,
        status=judgement.status,
        score_db=difference.score_db,
        max_abs_error=difference.max_abs_error,
        snr_db=difference.snr_db,
        local_snr_db=difference.snr_db,
        threshold_db=judgement.threshold_db if difference.wrong_share is None else None,
        non_finite=non_finite if difference.non_finite else None,
        mean_abs_error=difference.mean_abs_error,
        mse=difference.mse,
        l1=difference.l1,
        cosine=difference.cosine,
        problem=judgement.problem,
        is_output=True,
        metrics=request.metrics_of(actual, expected),
    )
