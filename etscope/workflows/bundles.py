"""Bundles beside other files: building one from files, and explaining one that fails."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, build
from etscope.bundled_program.result import CheckedCases
from etscope.bundled_program.tolerances import Tolerances
from etscope.bundled_program.verifying import BundleRun, run_cases
from etscope.capture.calls import read_calls
from etscope.errors import UsageError
from etscope.files.blob import Source, Sources
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.inspector import Inspector, profile_of
from etscope.inspector.numerics.analysis import numerics
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import NumericsRow, NumericsVerdict
from etscope.inspector.opening import open_profile
from etscope.program.failures import RunError
from etscope.program.reader import read_program
from etscope.program.signature import method_named
from etscope.support.caller import hint
from etscope.support.results import PassOrFail
from etscope.targets.arranging import fitted
from etscope.targets.choosing import Place
from etscope.workflows.factory import load_model


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplainedCases(CheckedCases):
    first_divergence: NumericsRow | None = None


def bundle_from_files(program: str, path: str, cases_file: str | None, factory: str | None, *, force: bool) -> Bundle:
    """Cases come from an .npz file, or else from the factory's inputs; missing outputs from the factory's model."""
    loaded = load_model(factory) if factory else None
    cases: dict[str, list[MethodTestCase]] = {}
    if cases_file is not None:
        for name, case in _saved_cases(program, cases_file):
            cases.setdefault(name, []).append(case)
    elif loaded and loaded.inputs is not None:
        by_method = loaded.inputs if isinstance(loaded.model, Mapping) else {"forward": loaded.inputs}
        cases = {name: [MethodTestCase(inputs)] for name, inputs in by_method.items()}
    else:
        remedy = hint("Pass {inputs=FILE.npz}, {model=module.py:factory}, or both.")
        raise UsageError(program, "there are no test cases to bundle with it", remedy)
    suites = [MethodTestSuite(name, test_cases) for name, test_cases in cases.items()]
    return build(program, suites, path, model=loaded.model if loaded else None, force=force)


def _saved_cases(program: str, file: str) -> Iterator[tuple[str, MethodTestCase]]:
    parsed = read_program(program)
    for call in read_calls(file).values():
        method = method_named(parsed, call.method or "forward")
        inputs = fitted(method, method.inputs, call.inputs, file)
        outputs = fitted(method, method.outputs, call.outputs, file) if call.outputs else None
        yield method.name, MethodTestCase(inputs, outputs)


def verify_capture(
    inspector: Inspector,
    bundle_file: Source,
    place: Place,
    *,
    data: Sources | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    tolerances: Mapping[str | int, tuple[float, float]] | None = None,
    reset_state: bool = False,
) -> CheckedCases:
    """Run a bundle's cases on this capture's program, not on the bundle's own."""
    profile = profile_of(inspector)
    files = profile.capture.files
    trial = BundleRun(
        bundle=Bundle(bundle_file),
        place=place,
        tolerances=Tolerances(rtol=rtol, atol=atol, special=tolerances or {}),
        program=files.program,
        data=data or files.data,
        reset_state=reset_state,
        extensions=profile.extensions,
    )
    try:
        cases = run_cases(trial)
    except RunError as error:
        raise name_layers(error, files) from error
    if cases.verdict is PassOrFail.FAILED and files.record:
        return explain_failure(cases, trial, bundle_file, files.record)
    return cases


def explain_failure(cases: CheckedCases, trial: BundleRun, bundle_file: Source, etrecord: Source) -> ExplainedCases:
    """Add the first divergent layer of the first failed case."""
    profile = open_profile(
        bundle_file, pte=trial.program, etrecord=etrecord, data=trial.data, extensions=trial.extensions
    )
    failed = next((row for row in cases.rows if not row.passed), None)
    if failed is None:
        return ExplainedCases(rows=cases.rows, notes=cases.notes, verdict=cases.verdict)
    request = Request(run=failed.case, method=failed.method, reset_state=trial.reset_state)
    result = numerics(profile, request)
    first, case = result.first_divergence, f"case {failed.case} of {failed.method}"
    if first:
        place = ", ".join(filter(None, [first.op, first.source]))
        module = "the root module" if first.module == "" else first.module
        layer = f"{module} ({place})" if module else place
        opening = f"In {case}, the first layer to depart from the record is {layer}."
        note = " ".join(filter(None, [opening, first.problem, result.explanation]))
    elif result.verdict is NumericsVerdict.INCOMPLETE:
        note = f"In {case}, the program could not be fully checked against the record's graph. {result.explanation}"
    else:
        note = (
            f"In {case}, the program on the reference runtime agrees with the record's graph "
            f"({result.coverage:.0%} of its ops), so suspect the expected outputs, the tolerance, "
            "or the other runtime's kernels."
        )
    return ExplainedCases(rows=cases.rows, notes=[*cases.notes, note], verdict=cases.verdict, first_divergence=first)
