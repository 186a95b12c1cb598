"""Bundles beside other files: building one from files, and explaining one that fails."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build
from etscope.bundled_program.result import CheckedCases
from etscope.bundled_program.tolerances import Tolerances
from etscope.bundled_program.verifying import Trial, run_cases
from etscope.capture.calls import read_calls
from etscope.errors import UsageError
from etscope.files.blob import Source, Sources
from etscope.inspector.inspector import Inspector, profile_of
from etscope.inspector.numerics.analysis import Request, numerics
from etscope.inspector.opening import open_profile
from etscope.runtime.signature import flatten
from etscope.support.caller import hint
from etscope.support.results import PassOrFail
from etscope.targets.choosing import target_named
from etscope.workflows.factory import load_model


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplainedCases(CheckedCases):
    first_divergence: Any = None


def bundle_from_files(program: str, path: str, cases_file: str | None, factory: str | None) -> Bundle:
    """Cases come from an .npz file, or else from the factory's inputs; missing outputs from the factory's model."""
    made = load_model(factory) if factory else None
    cases: dict[str, list[MethodTestCase]] = {}
    if cases_file is not None:
        for call in read_calls(cases_file).values():
            case = MethodTestCase(flatten(call.inputs), flatten(call.outputs) or None)
            cases.setdefault(call.method or "forward", []).append(case)
    elif made and made.inputs is not None:
        by_method = made.inputs if isinstance(made.model, Mapping) else {"forward": made.inputs}
        cases = {name: [MethodTestCase(inputs)] for name, inputs in by_method.items()}
    else:
        remedy = hint("Pass {inputs=FILE.npz}, {model=module.py:factory}, or both.")
        raise UsageError(program, "there are no test cases to bundle with it", remedy)
    suites = [MethodTestSuite(name, each) for name, each in cases.items()]
    return build(program, suites, path, model=made.model if made else None)


def verify_capture(
    inspector: Inspector,
    bundle_file: Source,
    runtime: str,
    *,
    data: Sources | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tolerances: Mapping[str | int, tuple[float, float]] | None = None,
    reset_state: bool = False,
) -> CheckedCases:
    """A bundle's cases on this capture's program, not on the bundle's own."""
    profile = profile_of(inspector)
    files = profile.capture.files
    trial = Trial(
        bundle=Bundle(bundle_file),
        target=target_named(runtime),
        tolerances=Tolerances(rtol=rtol, atol=atol, special=tolerances or {}),
        program=files.program,
        data=data or files.data,
        reset_state=reset_state,
        extensions=profile.extensions,
    )
    cases = run_cases(trial)
    if cases.verdict is PassOrFail.FAILED and files.record:
        return explain_failure(cases, trial, bundle_file, files.record)
    return cases


def explain_failure(cases: CheckedCases, trial: Trial, bundle_file: Source, etrecord: Source) -> ExplainedCases:
    """With the first divergent layer of the first failed case."""
    profile = open_profile(
        bundle_file, pte=trial.program, etrecord=etrecord, data=trial.data, extensions=trial.extensions
    )
    failed = next((row for row in cases.rows if not row.passed), None)
    if failed is None:
        return ExplainedCases(rows=cases.rows, notes=cases.notes, verdict=cases.verdict)
    request = Request(run=failed.case, method=failed.method, reset_state=trial.reset_state)
    facts = numerics(profile, request).to_frame().attrs
    first, case = facts["first_divergence"], f"case {failed.case} of {failed.method}"
    if first:
        place = ", ".join(filter(None, [first["op"], first["source"]]))
        layer = f"{first['module'] or 'the root module'} ({place})"
        note = f"In {case}, the first layer to depart from the record is {layer}, at {first['local_snr_db']:.1f} dB."
    else:
        note = (
            f"In {case}, the program on the reference runtime agrees with the record's graph "
            f"({facts['coverage']:.0%} of its ops), so suspect the expected outputs, the tolerance, "
            "or the other runtime's kernels."
        )
    return ExplainedCases(rows=cases.rows, notes=[*cases.notes, note], verdict=cases.verdict, first_divergence=first)
