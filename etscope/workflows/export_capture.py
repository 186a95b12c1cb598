"""From a program that was just exported to its capture."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from etscope.capture.calls import SavedCall, encode_calls
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.writing import CaptureWriter
from etscope.files.atomic import PathLike
from etscope.files.blob import Blob
from etscope.inspector.attribution.profile import join
from etscope.lowering.expectations import Expectations
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.program.dataflow import changed_inputs
from etscope.program.failures import RunError
from etscope.program.model import Program
from etscope.program.reader import read_program
from etscope.support.wording import listed
from etscope.targets.capturing import RunSettings, Step, capture_runs, inputs_file, saved_runs
from etscope.targets.job import Target
from etscope.targets.values import as_data
from etscope.workflows.checking import Checker, ExportFault
from etscope.workflows.diagnosis import ExportDiagnosis, diagnose
from etscope.workflows.export_notes import layout_notes
from etscope.workflows.exporting import Exported
from etscope.workflows.failed_runs import keep_diagnosis
from etscope.workflows.size_checks import SizeChecks


def example_steps(expectations: Expectations) -> list[Step]:
    return [Step(call.method, call.inputs) for call in expectations.examples]


def traced(
    exported: Exported, target: Target, settings: RunSettings, writer: CaptureWriter
) -> tuple[CaptureFiles, Manifest]:
    """Run the program, and return its capture's files with eager PyTorch's outputs. Raises CaptureError."""
    steps, program = example_steps(exported.expectations), _program_of(exported)
    files, manifest = capture_runs(target, exported.files, steps, settings, writer.scratch)
    eager, notes = _eager_file(exported.expectations, len(steps) * saved_runs(program, steps, settings), program)
    notes = exported.notes + layout_notes(steps, program) + notes
    return replace(files, eager=eager), replace(manifest, notes=notes)


def untraced(exported: Exported, why: str) -> tuple[CaptureFiles, Manifest]:
    """Return the capture's files for a program that cannot run here."""
    steps = example_steps(exported.expectations)
    eager, notes = _eager_file(exported.expectations, len(steps), _program_of(exported))
    advice = (
        f"There is no trace, since {why}. The program and what is known of it are kept. To trace it, run "
        "`etscope run CAPTURE --device WHERE --runner RUNNER -o CAPTURE` with a runner that has what it needs, "
        "or put your application's ETDump in the capture's folder."
    )
    files = replace(exported.files, calls=inputs_file(steps), eager=eager)
    return files, Manifest(notes=[advice, *exported.notes, *notes])


def what_is_lacking(error: RunError) -> str | None:
    """Name a missing backend or custom kernel, whose absence here is no fault of the program's."""
    failure = error.failure
    custom = [name for name in failure.missing_operators if OpName.parse(name) not in kinds.BUILT_IN]
    lacking = [*failure.missing_backends, *custom]
    return f"{failure.runtime} here lacks {listed(lacking)}" if lacking else None


def diagnose_run(exported: Exported, checker: Checker, error: RunError) -> ExportDiagnosis | None:
    """Find the layer that fails, unless eager PyTorch fails too, since the inputs are then at fault."""
    if exported.export is None or exported.expectations.has_failed:
        return None
    return diagnose(exported.export, checker, ExportFault.of_run(error))


def keep_export(
    writer: CaptureWriter,
    files: CaptureFiles,
    manifest: Manifest,
    *,
    sizes: SizeChecks,
    options: Mapping[str, Any],
    settings: RunSettings,
    folder: PathLike,
) -> None:
    kept = keep_diagnosis(sizes.diagnosis, folder) if sizes.diagnosis else []
    if sizes.diagnosis and sizes.diagnosis.remedies:
        kept.append("diagnosis.txt, beside it, has a remedy that was tried.")
    manifest = replace(
        manifest,
        options={**manifest.options, **options},
        notes=[*sizes.notes, *([" ".join(kept)] if kept else []), *manifest.notes],
        size_fault=sizes.fault,
    )
    writer.commit(files, manifest, check=partial(join, extensions=settings.extensions))


def _program_of(exported: Exported) -> Program:
    assert exported.files.program is not None
    return read_program(exported.files.program)


def _eager_file(expectations: Expectations, count: int, program: Program) -> tuple[Blob | None, list[str]]:
    """Encode the first calls' outputs, laid out as the program's; or return no file, and a note that says why."""
    saved, problem = [], expectations.problem
    for call in expectations.calls[:count]:
        method = program.methods[call.method]
        outputs = [*compress(call.inputs_after, changed_inputs(method)), *call.outputs]
        saved.append(SavedCall(call.method, outputs=as_data(outputs)))
        if len(outputs) != len(method.outputs):
            problem = (
                f"the model gave {len(outputs)} outputs, and the program's {call.method} has {len(method.outputs)}"
            )
    if problem:
        return None, [f"Eager PyTorch's outputs were not saved, so numerics cannot check the export itself: {problem}."]
    return encode_calls(saved) if saved else None, []
