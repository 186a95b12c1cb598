"""The one writer of capture folders. The old capture stays until the new one is whole and opens."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from etscope.capture import names
from etscope.capture.contents import capture_files_in, manifest_in, owned_files
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.opening import Capture, ReadSettings, read_capture
from etscope.errors import UsageError
from etscope.files import atomic, ownership
from etscope.files.atomic import Content, PathLike
from etscope.files.blob import Blob
from etscope.files.destination import Destination, require_folder
from etscope.files.ownership import fingerprint, is_among
from etscope.support.notes import NoteCode, with_code

_KIND = "part of a capture"
# Running a program again cannot bring these back.
_IRREPLACEABLE = (names.PROGRAM, names.RECORD, names.DATA, names.BUNDLE, names.CALLS)
_SMALLEST_LINKED = 256 << 20
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _FolderSurvey:
    """A folder as it is before a new capture goes in."""

    staying: list[Path]  # They are part of the new capture, and already lie there.
    leaving: list[Path]  # The rest of the old capture.
    owned: dict[str, str]


@contextmanager
def writing_capture(
    folder: PathLike,
    *,
    carried: Sequence[Blob] = (),
    inputs: object = (),
    notes: Sequence[str] = (),
    force: bool = False,
) -> Iterator["CaptureWriter"]:
    """Refuses at once, before any long work, a folder that cannot take the capture.

    Args:
        folder: Where the capture goes.
        carried: Files that will be part of it. They stay as they are if they already lie there.
        inputs: The other paths and Blobs that the command reads, which nothing replaces.
        notes: Those known so far, which say whether the program's inputs are made up.
        force: Whether it also replaces files that are not etscope's, if they have the names that it uses.
    """
    require_folder(folder, "a capture")
    with atomic.staging_in(folder) as staging:
        writer = CaptureWriter(Path(folder), staging, inputs, force)
        writer.survey(carried, notes)
        yield writer


def remove_capture(folder: Path) -> None:
    """Remove a capture, but only if etscope exported it and all its files are as they were written."""
    manifest, owned = manifest_in(folder), owned_files(folder)
    if manifest and manifest.has_own_export and all(path.name in owned for path in capture_files_in(folder)):
        with atomic.writing_to(folder):
            for name in owned:
                (folder / name).unlink()
        with suppress(OSError):
            folder.rmdir()


class CaptureWriter:
    def __init__(self, folder: Path, staging: Path, inputs: object, force: bool) -> None:
        self._folder = folder
        self._inputs = inputs
        self._force = force
        self.scratch = staging / "scratch"  # Files that are made here go into the capture without being copied.
        self._new = staging / "new"
        self._old = staging / "old"
        with atomic.writing_to(folder):
            for subfolder in (self.scratch, self._new, self._old):
                subfolder.mkdir()

    def beside(self, name: str, kind: str) -> Destination:
        """Name a further file for `commit` to put in the folder. Later captures leave it alone."""
        return Destination(self._folder / name, kind, force=self._force, inputs=self._inputs)

    def survey(self, carried: Sequence[Blob], notes: Sequence[str]) -> _FolderSurvey:
        """Sort the folder's files, and refuse if one must not go."""
        owned = owned_files(self._folder)
        present = dict.fromkeys([*capture_files_in(self._folder), *(self._folder / name for name in owned)])
        staying = [path for path in present if is_among(path, list(carried))]
        leaving = [path for path in present if path not in staying]
        for path in leaving:
            if path.name not in owned and not names.is_standard(path.name):
                cause = "etscope did not write this file, and a new capture beside it would be mixed with it"
                raise UsageError(path, cause, "Choose another folder, or move the file away.")
            self._require_replaceable(path, is_ours=path.name in owned)
        survey = _FolderSurvey(staying, leaving, owned)
        old = manifest_in(self._folder)
        had_made_up_inputs = old and with_code(old.notes, NoteCode.MADE_UP_INPUTS)
        if with_code(notes, NoteCode.MADE_UP_INPUTS) and not had_made_up_inputs:
            self._require_kept(survey, names.CALLS, "it holds real inputs, and this would replace them with ones")
        return survey

    def commit(
        self,
        files: CaptureFiles,
        manifest: Manifest,
        check: Callable[[Capture], object],
        beside: Mapping[Destination, Content] | None = None,
    ) -> None:
        """Put the capture in place, unless reading it or `check` raises."""
        named = _by_file_name(files, manifest)
        survey = self.survey(list(named.values()), manifest.notes)
        new = {name: blob for name, blob in named.items() if not any(is_among(path, blob) for path in survey.staying)}
        for name in (name for name in _IRREPLACEABLE if name not in named):
            self._require_kept(survey, name, "the new capture is made from this folder's, and would lack this file")
        leaving = survey.leaving + self._in_the_way(list(new), survey)

        still_ours = {path.name: survey.owned[path.name] for path in survey.staying if path.name in survey.owned}
        fingerprint_of = cache(fingerprint)  # The program is listed twice, and may be large.
        fingerprints = {name: fingerprint_of(blob) for name, blob in new.items()}
        manifest = replace(
            manifest,
            files=still_ours | fingerprints,
            program=manifest.program or (fingerprint_of(files.program) if files.program and manifest.runtime else ""),
            trace_sizes=[len(trace.data) for trace in files.traces],
            bundle=names.BUNDLE if files.bundle else "",
        )
        manifest_file = Blob(names.MANIFEST, memoryview(manifest.to_json().encode()))
        check(read_capture(replace(files, manifest=manifest_file), ReadSettings()))

        for name, blob in new.items():
            self._stage(name, blob, fingerprints[name])
        atomic.write(self._new / names.MANIFEST, [manifest_file.data])
        arriving = list(new)
        for destination, content in (beside or {}).items():
            path = Path(destination.path)
            atomic.write(self._new / path.name, content)
            destination.require_room()
            ownership.add_to_ledger(path, destination.kind, self._new / path.name)
            arriving.append(path.name)
            leaving += [path] if os.path.lexists(path) else []
        with atomic.writing_to(self._folder):
            self._swap(leaving, arriving)
        _log.debug("Wrote %s into %s", ", ".join(new), self._folder)

    def _require_replaceable(self, path: Path, *, is_ours: bool) -> None:
        ownership.require_replaceable(path, _KIND, is_ours=is_ours, force=self._force, inputs=self._inputs)

    def _require_kept(self, survey: _FolderSurvey, name: str, cause: str) -> None:
        """Refuse to lose a file when the new capture is made from files of the same folder."""
        if survey.staying and self._folder / name in survey.leaving and not self._force:
            raise ownership.needs_force(self._folder / name, cause)

    def _in_the_way(self, arriving: list[str], survey: _FolderSurvey) -> list[Path]:
        """Find other files with the names that the new capture needs, and check that they may be replaced."""
        paths = [self._folder / name for name in arriving]
        others = [path for path in paths if os.path.lexists(path) and path not in survey.leaving]
        for path in others:
            ownership.require_not_an_input(path, survey.staying)
            self._require_replaceable(path, is_ours=False)
        return others

    def _stage(self, name: str, blob: Blob, its_fingerprint: str) -> None:
        blob.require_unchanged()
        if blob.stamp and Path(blob.stamp.path).is_relative_to(os.path.abspath(self.scratch)):
            with atomic.writing_to(self._folder):
                os.replace(blob.stamp.path, self._new / name)
        elif not _link(blob, its_fingerprint, self._new / name):
            atomic.write(self._new / name, [blob.data])

    def _swap(self, leaving: list[Path], arriving: list[str]) -> None:
        """Move the files in an order that keeps each listed by the manifest beside it, should the process be killed."""
        old_manifest_last = sorted(leaving, key=lambda path: path.name == names.MANIFEST)
        moves = [(path, self._old / path.name) for path in old_manifest_last]
        moves += [(self._new / name, self._folder / name) for name in (names.MANIFEST, *arriving)]
        mark = self._folder / atomic.UNFINISHED
        was_whole = not mark.exists()
        with atomic.unfinished(self._folder):
            try:
                for source, target in moves:
                    os.replace(source, target)
            except BaseException:
                _undo(moves)
                if was_whole:
                    mark.unlink()
                raise


def _link(blob: Blob, its_fingerprint: str, target: Path) -> bool:
    """Share a large file with the capture that has it. A user's own file is not shared: an export may overwrite it."""
    path = blob.path()
    manifest = manifest_in(Path(path).parent) if path and len(blob.data) >= _SMALLEST_LINKED else None
    if not (path and manifest and (manifest.files or {}).get(Path(path).name) == its_fingerprint):
        return False
    with suppress(OSError):  # It may lie on another disk.
        os.link(path, target)
    return target.exists()


def _undo(moves: list[tuple[Path, Path]]) -> None:
    """Move the files back. They show which moves were made: an interrupt can come before any note of a move."""
    for source, target in reversed(moves):
        if os.path.lexists(target) and not os.path.lexists(source):
            os.replace(target, source)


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
