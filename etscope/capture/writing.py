"""The one writer of capture folders. The old capture stays until the new one is whole and opens."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from etscope.capture import names
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest, fingerprint
from etscope.capture.opening import Capture, ReadSettings, read_capture
from etscope.capture.ownership import capture_files_in, is_among, owned_files
from etscope.errors import UsageError
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.files.blob import Blob
from etscope.files.streams import STANDARD_STREAM

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Survey:
    """A folder as it is before a new capture goes in."""

    staying: list[Path]  # They are part of the new capture, and already lie there.
    leaving: list[Path]  # The rest of the old capture.
    owned: dict[str, str]


@contextmanager
def writing_capture(
    folder: PathLike, *, carried: Sequence[Blob] = (), inputs: Sequence[Blob] = ()
) -> Iterator["CaptureWriter"]:
    """Refuses at once, before any long work, a folder that cannot take the capture.

    `carried` files will be part of the capture. `inputs` are the command's other files, which must survive it.
    """
    if os.fspath(folder) == STANDARD_STREAM:
        raise UsageError(folder, "a capture is a folder, and cannot go to standard output", "Name a folder.")
    if Path(folder).is_file():
        raise UsageError(folder, "this is a file, and a capture is a folder", "Name a folder.")
    with atomic.staging_in(folder) as staging:
        _survey(Path(folder), carried, inputs)
        yield CaptureWriter(Path(folder), staging, inputs)


class CaptureWriter:
    def __init__(self, folder: Path, staging: Path, inputs: Sequence[Blob]) -> None:
        self._folder = folder
        self._inputs = inputs
        self.scratch = staging / "scratch"  # Files that are made here go into the capture without being copied.
        self._new = staging / "new"
        self._old = staging / "old"
        with atomic.writing_to(folder):
            for each in (self.scratch, self._new, self._old):
                each.mkdir()

    def commit(self, files: CaptureFiles, manifest: Manifest, check: Callable[[Capture], object]) -> None:
        """Put the capture in place, unless reading it or `check` raises."""
        named = _by_file_name(files, manifest)
        survey = _survey(self._folder, list(named.values()), self._inputs)
        new = {name: blob for name, blob in named.items() if not any(_lies_at(blob, path) for path in survey.staying)}
        for path in (self._folder / name for name in new):
            if os.path.lexists(path) and path not in survey.leaving:
                raise _in_the_way(path)

        still_ours = {path.name: survey.owned[path.name] for path in survey.staying if path.name in survey.owned}
        manifest = replace(
            manifest,
            files=still_ours | {name: fingerprint(blob.data) for name, blob in new.items()},
            program=manifest.program or (fingerprint(files.program.data) if files.program and manifest.runtime else ""),
            trace_sizes=[len(trace.data) for trace in files.traces],
            bundle=names.BUNDLE if files.bundle else "",
        )
        manifest_file = Blob(names.MANIFEST, memoryview(manifest.to_json().encode()))
        check(read_capture(replace(files, manifest=manifest_file), ReadSettings()))

        for name, blob in (new | {names.MANIFEST: manifest_file}).items():
            self._stage(name, blob)
        with atomic.writing_to(self._folder):
            self._swap(survey.leaving, list(new))
        _log.debug("Wrote %s into %s", ", ".join(new), self._folder)

    def _stage(self, name: str, blob: Blob) -> None:
        blob.require_unchanged()
        if blob.stamp and Path(blob.stamp.path).is_relative_to(os.path.abspath(self.scratch)):
            with atomic.writing_to(self._folder):
                os.replace(blob.stamp.path, self._new / name)
        else:
            atomic.write(self._new / name, [blob.data])

    def _swap(self, leaving: list[Path], arriving: list[str]) -> None:
        """In an order that keeps every file listed by the manifest beside it, should the process be killed."""
        old_manifest_last = sorted(leaving, key=lambda path: path.name == names.MANIFEST)
        moves = [(path, self._old / path.name) for path in old_manifest_last]
        moves += [(self._new / name, self._folder / name) for name in (names.MANIFEST, *arriving)]
        with ExitStack() as undo:
            for source, target in moves:
                os.replace(source, target)
                undo.callback(os.replace, target, source)
            undo.pop_all()


def _by_file_name(files: CaptureFiles, manifest: Manifest) -> dict[str, Blob]:
    trace_names = names.traces(len(files.traces), last_has_tensors=bool(manifest.tensor_methods))
    others = {
        names.PROGRAM: files.program,
        names.RECORD: files.record,
        **dict(zip(names.weights_files([blob.name for blob in files.data]), files.data, strict=True)),
        names.BUNDLE: files.bundle,
        names.DEBUG_BUFFER: files.debug_buffer,
        names.CALLS: files.calls,
        names.EAGER: files.eager,
    }
    return dict(zip(trace_names, files.traces, strict=True)) | {name: blob for name, blob in others.items() if blob}


def _survey(folder: Path, carried: Sequence[Blob], inputs: Sequence[Blob]) -> _Survey:
    owned = owned_files(folder)
    staying, leaving = [], []
    for path in dict.fromkeys([*capture_files_in(folder), *(folder / name for name in owned)]):
        if is_among(path, carried):
            staying.append(path)
        elif is_among(path, inputs):
            raise UsageError(path, "this is an input, and the new capture would replace it", "Choose another folder.")
        elif path.name in owned:
            leaving.append(path)
        else:
            raise _in_the_way(path)
    return _Survey(staying, leaving, owned)


def _lies_at(blob: Blob, path: Path) -> bool:
    return is_among(path, [blob])


def _in_the_way(path: Path) -> UsageError:
    cause = "etscope did not write this file, and a new capture beside it would replace it or be mixed with it"
    return UsageError(path, cause, "Choose another folder, or move the file away.")
