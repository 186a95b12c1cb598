"""Run a bundle's cases on a target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from etscope.bundled_program.comparing import compare_output, dtype_name
from etscope.bundled_program.result import CheckedCases, OutputCheck
from etscope.bundled_program.tolerances import Tolerances
from etscope.errors import UsageError
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.atomic import scratch_folder
from etscope.files.blob import Blob, Sources, open_blobs
from etscope.program.bundle import Bundle, program_in
from etscope.program.reader import read_program
from etscope.program.state import methods_sharing_state
from etscope.runtime.signature import flatten
from etscope.support.caller import hint
from etscope.support.notes import Note, NoteCode
from etscope.support.results import PassOrFail
from etscope.support.wording import bisect_advice
from etscope.targets.choosing import Place, target_for
from etscope.targets.job import Call, Instance, Job


@dataclass(frozen=True, kw_only=True)
class BundleRun:
    """A bundle's cases, and how to run them."""

    bundle: Bundle
    place: Place
    tolerances: Tolerances
    program: Blob | None = None  # In place of the bundle's own.
    data: Sources | None = None
    reset_state: bool = False
    extensions: Extensions = NO_EXTENSIONS


@dataclass(frozen=True)
class _BundledCall:
    number: int
    call: Call
    expected: list[Any]


def run_cases(trial: BundleRun) -> CheckedCases:
    program = trial.program or program_in(trial.bundle)
    tested = [suite.method_name for suite in trial.bundle.suites]
    parsed = read_program(program)
    share_state = [] if trial.reset_state else methods_sharing_state(parsed)
    tolerances = trial.tolerances.or_those_stored(parsed.named_data)
    in_turn = [name for name in tested if name in share_state]
    cases = list(_cases(trial, program, in_turn))
    if not any(case.expected for case in cases):
        cause = "its cases have no expected outputs" if cases else "it has no test cases"
        raise UsageError(trial.bundle.name, f"{cause}, so there is nothing to verify", "Build it again with some.")
    tolerances.check(trial.bundle)
    target = target_for(trial.place, parsed, trial.extensions)
    job = Job(calls=[case.call for case in cases], extensions=trial.extensions, description="Verifying")
    with scratch_folder() as scratch:
        outcome = target.run(job, scratch)

    rows = [row for case in cases for row in _check(case, flatten(outcome.calls[case.call].outputs or []), tolerances)]
    where = f"Run on {target.description}."
    notes = [Note(where, NoteCode.LEAD) if target.runtime == "reference" else where]
    if tolerances is not trial.tolerances:
        notes.append(f"The bundle sets its own tolerance, atol={tolerances.atol:g}.")
    if len(in_turn) > 1:
        remedy = hint(" With {reset_state}, each case starts from the initial state.")
        notes.append(f"The methods share their state, which carried over in this order: {', '.join(in_turn)}.{remedy}")
    notes += [
        f"Case {case.number} of {case.call.method} ran, and has no expected outputs."
        for case in cases
        if not case.expected
    ]
    passed = all(row.passed for row in rows)
    if not passed and target.runtime != "reference" and trial.program is None and tolerances is trial.tolerances:
        weights = [("data", blob.name) for blob in open_blobs(trial.data)]
        notes.append(bisect_advice(trial.bundle.name, [*target.arguments, *weights]))
    return CheckedCases(rows=rows, notes=notes, verdict=PassOrFail.of(passed))


def _cases(trial: BundleRun, program: Blob, in_turn: list[str]) -> Iterator[_BundledCall]:
    """The suites of the methods `in_turn` run on one instance. Any other starts from the initial state."""
    shared = Instance(program=program, data=open_blobs(trial.data))
    for suite in trial.bundle.suites:
        instance = shared if suite.method_name in in_turn else replace(shared)
        for number, case in enumerate(suite.test_cases):
            if trial.reset_state:
                instance = replace(shared)
            call = Call(instance=instance, method=suite.method_name, inputs=case.inputs, keeps_outputs=True)
            yield _BundledCall(number, call, flatten(case.expected_outputs))


def _check(case: _BundledCall, outputs: list[Any], tolerances: Tolerances) -> Iterator[OutputCheck]:
    method = case.call.method
    for index, expected in enumerate(case.expected):
        row = OutputCheck(method=method, case=case.number, output=index, passed=False)
        if len(outputs) == len(case.expected):
            yield compare_output(row, outputs[index], expected, tolerances.of(method, index, dtype_name(expected)))
        else:
            yield replace(row, problem=f"{len(case.expected)} outputs were expected, and there are {len(outputs)}")
