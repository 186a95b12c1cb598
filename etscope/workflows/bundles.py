"""Bundles from the command line: building one from files, and explaining one that fails."""

from typing import Any

from etscope.bundled_program import Bundle, MethodTestCase, MethodTestSuite, Verification, build, verify
from etscope.capture.calls import read_calls
from etscope.errors import UsageError
from etscope.files.blob import Source
from etscope.inspector.inspector import Inspector
from etscope.inspector.numerics.analysis import Request, numerics
from etscope.runtime.signature import flatten
from etscope.support.frames import records
from etscope.workflows.factory import load_model


def bundle_from_files(program: str, path: str, cases_file: str | None, factory: str | None) -> Bundle:
    """Cases come from an .npz file, or else from the factory's inputs; missing outputs from the factory's model."""
    model, examples = load_model(factory) if factory else (None, None)
    cases: dict[str, list[MethodTestCase]] = {}
    if cases_file is not None:
        for call in read_calls(cases_file).values():
            cases.setdefault(call.method or "forward", []).append(
                MethodTestCase(flatten(call.inputs), flatten(call.outputs) or None)
            )
    elif examples is not None:
        by_method: Any = examples if isinstance(model, dict) else {"forward": examples}
        cases = {name: [MethodTestCase(inputs)] for name, inputs in by_method.items()}
    else:
        raise UsageError(
            program,
            "there are no test cases to bundle with it",
            "Pass --inputs FILE.npz, --model module.py:factory, or both.",
        )
    return build(program, [MethodTestSuite(name, each) for name, each in cases.items()], path, model=model)


def verify_with_cases(inspector: Inspector, cases: Source, runtime: str, options: dict[str, Any]) -> Verification:
    """Another bundle's cases on this capture's program."""
    files, bundle = inspector._capture.files, Bundle(cases)
    bundle._program = files["model.pte"]
    result = verify(bundle, runtime=runtime, **options)
    if not result.passed and "model.etrecord" in files:
        explain_failure(result, bundle, files["model.etrecord"], None, options.get("reset_state", False))
    return result


def explain_failure(
    result: Verification, bundle: Bundle, etrecord: Source, data: Source | None, reset_state: bool
) -> None:
    """Add the first divergent layer of the first failed case to the result."""
    inspector = Inspector.open(bundle._blob, pte=bundle._program, etrecord=etrecord, data=data)
    failed = next((row for row in records(result.rows) if not row["passed"]), None)
    result.rows.attrs["first_divergence"] = None
    if failed is None:
        return
    request = Request(failed["case"], failed["method"], reset_state=reset_state)
    facts = numerics(inspector._capture, inspector._models, None, request).attrs
    first, case = facts["first_divergence"], f"case {failed['case']} of {failed['method']}"
    result.rows.attrs["first_divergence"] = first
    if first:
        where = (
            f"{first['module'] or 'the root module'} ({first['op']}{', ' + first['source'] if first['source'] else ''})"
        )
        result.notes.append(
            f"In {case}, the first layer to depart from the record is {where}, at {first['local_snr_db']:.1f} dB."
        )
    else:
        result.notes.append(
            f"In {case}, the program on the reference runtime agrees with the record's "
            f"graph ({facts['coverage']:.0%} of its ops), "
            "so suspect the expected outputs, the tolerance, or the other runtime's kernels."
        )
