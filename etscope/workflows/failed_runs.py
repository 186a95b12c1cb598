"""When a program that was just exported does not run: name the layer, and keep the files."""

import tempfile
from pathlib import Path

from etscope.capture.contents import capture_files_in, manifest_in
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.writing import writing_capture
from etscope.errors import EtscopeError
from etscope.files.atomic import PathLike
from etscope.inspector.attribution.failures import name_layers
from etscope.program.failures import RunError

_FAILED = "failed"  # The name of the inner folder, and a mark in the manifest.


def explain_and_keep(error: RunError, files: CaptureFiles, folder: PathLike | None) -> RunError:
    """The error to raise, once `files` are in `folder`, or inside it if it has a capture, or else in a new one."""
    error = name_layers(error, files)
    manifest = Manifest(options={_FAILED: True}, notes=[f"This program did not run: {error.cause}."])
    try:
        kept = _keep(files, folder, manifest)
    except EtscopeError as other:  # It must not hide the first.
        return error.reworded(remedy=f"{error.remedy} Its files could not be kept: {other}")
    what = "program, its record" if files.record else "program"
    return error.reworded(remedy=f"{error.remedy} The {what} and its inputs are kept in {kept}.")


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
    """The files of an earlier failure do not count."""
    manifest = manifest_in(Path(folder))
    return bool(capture_files_in(Path(folder))) and not (manifest and manifest.options.get(_FAILED))
