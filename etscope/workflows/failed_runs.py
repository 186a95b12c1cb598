"""When an export fails, or its program does not run: name the layer, and keep the files."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from etscope.capture.contents import capture_files_in, manifest_in
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.writing import writing_capture
from etscope.errors import EtscopeError, ExportError
from etscope.export.failures import place_in_model
from etscope.files.atomic import Content, PathLike
from etscope.files.destination import Destination, write_together
from etscope.inspector.attribution.failures import name_layers
from etscope.lowering import reproducer
from etscope.program.failures import RunError
from etscope.workflows.checking import Checker, ExportFault
from etscope.workflows.diagnosis import ExportDiagnosis, diagnose
from etscope.workflows.executorch_lowering import LoweringError

_FAILED = "failed"  # The name of the inner folder, and a mark in the manifest.
_DIAGNOSIS = "diagnosis.txt"


@contextmanager
def explaining_lowering(checker: Checker, folder: PathLike | None) -> Iterator[None]:
    try:
        yield
    except LoweringError as error:
        raise explain_lowering(error, checker, folder) from None


def explain_lowering(error: LoweringError, checker: Checker, folder: PathLike | None) -> ExportError:
    """Return the error to raise, with the guilty layer, the remedies that worked, and where the reproducer is."""
    failure = error.failure
    if failure.is_os_error or error.export is None:
        return ExportError(error.subject, error.cause, error.remedy)
    diagnosis = diagnose(error.export, checker, ExportFault.of_lowering(failure))
    if diagnosis.guilty:
        explained = ExportError(error.subject, f"lowering failed in {diagnosis.layers or 'the model'}", "")
    else:
        line = place_in_model(failure.stack_trace)
        explained = ExportError(error.subject, f"lowering failed{f' at {line}' if line else ''}: {failure.reason}", "")
    explained.details = [*diagnosis.lines(), *keep_diagnosis(diagnosis, folder)]
    return explained


def explain_and_keep(
    error: RunError, files: CaptureFiles, folder: PathLike | None, diagnosis: ExportDiagnosis | None = None
) -> RunError:
    """Keep the files in `folder`, in a subfolder if it has a capture, or in a new one. Return the error to raise."""
    error = name_layers(error, files)
    manifest = Manifest(options={_FAILED: True}, notes=[f"This program did not run: {error.cause}."])
    try:
        kept = _keep(files, folder, manifest)
    except EtscopeError as other:  # It must not hide the first.
        kept, where = None, f"Its files could not be kept: {other}"
    else:
        where = f"The {'program, its record' if files.record else 'program'} and its inputs are kept in {kept}."
    if diagnosis is None or not diagnosis.guilty:
        return error.reworded(remedy=f"{error.remedy} {where}")
    error = error.reworded(remedy=where)
    error.details = [*diagnosis.lines(), *keep_diagnosis(diagnosis, kept)]
    return error


def keep_diagnosis(diagnosis: ExportDiagnosis, folder: PathLike | None) -> list[str]:
    """Write a diagnosis and its reproducer, by default into a new folder. Return a line that says where, if any."""
    if diagnosis.reproducer is None:
        return []
    place = Path(folder or tempfile.mkdtemp(prefix="etscope-failed-"))
    contents: dict[str, Content] = {
        reproducer.SCRIPT: diagnosis.reproducer.script,
        reproducer.TENSORS: diagnosis.reproducer.tensors,
        _DIAGNOSIS: "".join(f"{line}\n" for line in diagnosis.lines()),
    }
    try:
        write_together({Destination(place / name, "a diagnosis"): content for name, content in contents.items()})
    except EtscopeError as error:  # It must not hide the failure.
        return [f"No reproducer could be written: {error}"]
    needs = "" if diagnosis.is_reproduced else " It fails only once you put your own lowering into it."
    script = place / reproducer.SCRIPT
    return [f"To report it, send {script} and {reproducer.TENSORS}, which has that layer's weights.{needs}"]


def _keep(files: CaptureFiles, folder: PathLike | None, manifest: Manifest) -> Path:
    if not folder:
        place = Path(tempfile.mkdtemp(prefix="etscope-failed-"))
    elif _has_capture(folder):
        place = Path(folder, _FAILED)
    else:
        place = Path(folder)
    with writing_capture(place) as writer:
        writer.commit(files, manifest, check=lambda _: None)
    return place


def _has_capture(folder: PathLike) -> bool:
    """Whether the folder has a capture, other than the files of an earlier failure."""
    manifest = manifest_in(Path(folder))
    return bool(capture_files_in(Path(folder))) and not (manifest and manifest.options.get(_FAILED))
