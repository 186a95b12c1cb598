"""What every experiment starts from: a program with its other files, and a target."""

from dataclasses import replace

from etscope.capture import names
from etscope.capture.finding import CaptureFiles, NamedFiles, choose_files, find_files
from etscope.capture.manifest import Manifest
from etscope.capture.opening import ReadSettings, read_capture
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.files.blob import Blob, Source, Sources
from etscope.inspector.attribution.profile import Profile, join
from etscope.inspector.inspector import Inspector, profile_of
from etscope.targets.choosing import Place, target_at
from etscope.targets.job import Target


def open_program(
    source: Source | Inspector,
    *,
    etrecord: Source | None = None,
    data: Sources | None = None,
    extensions: Extensions = NO_EXTENSIONS,
) -> Profile:
    """Open a program without its traces, which are not needed and may be damaged."""
    if isinstance(source, Inspector):
        opened = profile_of(source)
        files, extensions = opened.capture.files, opened.extensions + extensions
    else:
        files = choose_files(find_files(source), NamedFiles(etrecord=etrecord, data=data))
    capture = read_capture(replace(files, traces=[], debug_buffer=None), ReadSettings())
    capture.require_program("running it")
    return join(capture, extensions)


def real_target(place: Place) -> Target:
    """Return ExecuTorch's runtime, unless the reference is asked for."""
    return target_at(replace(place, runtime=place.runtime or "executorch"))


def model_files(files: CaptureFiles) -> CaptureFiles:
    """Keep only the program, its record and its weights."""
    return CaptureFiles(name=files.name, program=files.program, record=files.record, data=files.data)


def with_manifest(files: CaptureFiles, manifest: Manifest) -> CaptureFiles:
    return replace(files, manifest=Blob(names.MANIFEST, memoryview(manifest.to_json().encode())))
