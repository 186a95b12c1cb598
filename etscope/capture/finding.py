"""Find a capture's files by their content, in a folder, a zip, a console log or one by one."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from fnmatch import fnmatch
from pathlib import Path

from etscope.capture import names
from etscope.capture.manifest import is_manifest, read_manifest
from etscope.errors import FormatError, UsageError
from etscope.etdump.console_log import read_log
from etscope.files import c_array
from etscope.files.archive import Archive
from etscope.files.atomic import UNFINISHED
from etscope.files.blob import Blob, Source, Sources, from_c_array, gunzip, open_blob, open_blobs, open_file
from etscope.files.kinds import FileKind, is_lfs_pointer, recognise, wrong_kind
from etscope.program.bundle import program_in
from etscope.support.caller import hint

_DIGITS_IN_A_NUMBER = 20


class FileRole(Enum):
    TRACE = "trace"
    RECORD = "record"
    PROGRAM = "program"
    DATA = "data"
    DEBUG_BUFFER = "debug buffer"
    CALLS = "calls"
    EAGER = "eager outputs"
    MANIFEST = "manifest"
    BUNDLE = "bundle"


_ROLE_OF_KIND = {
    FileKind.TRACE: FileRole.TRACE,
    FileKind.RECORD: FileRole.RECORD,
    FileKind.PROGRAM: FileRole.PROGRAM,
    FileKind.DATA: FileRole.DATA,
}
_ROLE_OF_NAME = {names.CALLS: FileRole.CALLS, names.EAGER: FileRole.EAGER}
_KIND_OF_SUFFIX = {
    ".etdp": FileKind.TRACE,
    ".etdump": FileKind.TRACE,
    ".etrecord": FileKind.RECORD,
    ".pte": FileKind.PROGRAM,
    ".ptd": FileKind.DATA,
}
_OPTION_OF_ROLE = {FileRole.RECORD: "etrecord", FileRole.PROGRAM: "pte", FileRole.DEBUG_BUFFER: "debug_buffer"}


@dataclass(frozen=True, kw_only=True)
class NamedFiles:
    """Files that the caller named, which win over those that are found."""

    etrecord: Source | None = None
    pte: Source | None = None
    data: Sources | None = None
    bundle: Source | None = None
    debug_buffer: Source | None = None


@dataclass(frozen=True, kw_only=True)
class CaptureFiles:
    """The files for each role. Only traces and external weights come in several."""

    name: str
    traces: Sequence[Blob] = ()
    record: Blob | None = None
    program: Blob | None = None
    data: Sequence[Blob] = ()
    debug_buffer: Blob | None = None
    calls: Blob | None = None
    eager: Blob | None = None  # What eager PyTorch returned for `calls`, under the same names.
    manifest: Blob | None = None
    bundle: Blob | None = None
    from_console_log: bool = False
    notes: Sequence[str] = ()  # They tell what was found and could not be used.

    def blobs(self) -> list[Blob]:
        return [*self.traces, *self.besides_traces()]

    def besides_traces(self) -> list[Blob]:
        blobs = self.record, self.program, *self.data, self.debug_buffer, self.calls, self.eager, self.bundle
        return [blob for blob in blobs if blob]


@dataclass
class FoundFiles:
    """Every file that could have each role."""

    name: str
    candidates: dict[FileRole, list[Blob]] = field(default_factory=lambda: {role: [] for role in FileRole})
    unreadable: dict[FileRole, FormatError] = field(default_factory=dict)  # Files that are named like ours and are not.
    bundles: dict[str, Blob] = field(default_factory=dict)  # By file name. One is used only when it is named.
    c_arrays: list[Blob] = field(default_factory=list)  # Programs as C source, not yet decoded.
    from_console_log: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def has_traces(self) -> bool:
        """Whether any trace was found, readable or not."""
        return bool(self.candidates[FileRole.TRACE]) or FileRole.TRACE in self.unreadable

    def only(self, role: FileRole, named: Source | None = None) -> Blob | None:
        if named is not None:
            return open_blob(named)
        blobs = self.candidates[role]
        if role is FileRole.PROGRAM and not blobs:  # A header often lies beside the program that it was made from.
            blobs = list(map(from_c_array, self.c_arrays))
        if len(blobs) > 1:
            remedy = "Move the other away."
            if role in _OPTION_OF_ROLE:
                remedy = hint(f"Choose one with {{{_OPTION_OF_ROLE[role]}}}, or move the other away.", remedy)
            rivals = " and ".join(blob.name for blob in blobs)
            raise UsageError(self.name, f"{rivals} could each be the {role.value}", remedy)
        if not blobs and role in self.unreadable:
            raise self.unreadable[role]
        return blobs[0] if blobs else None

    def weights_files(self, named: Sources | None = None) -> list[Blob]:
        """Return the named weights files, or else all that were found."""
        if given := open_blobs(named):
            return given
        if FileRole.DATA in self.unreadable:
            raise self.unreadable[FileRole.DATA]
        return self.candidates[FileRole.DATA]

    def add(self, blob: Blob) -> None:
        if c_array.identifier_in(blob.data) == c_array.PROGRAM:
            self.c_arrays.append(blob)
            return
        kind = recognise(blob)
        if kind is FileKind.LOG:
            log = read_log(blob)
            self.candidates[FileRole.TRACE] += log.traces
            if log.debug_buffer:
                self.candidates[FileRole.DEBUG_BUFFER].append(log.debug_buffer)
            self.notes += log.notes
            self.from_console_log = True
        elif kind in _ROLE_OF_KIND:
            self.candidates[_ROLE_OF_KIND[kind]].append(blob)
        else:
            self._add_by_name(blob, kind)

    def _add_by_name(self, blob: Blob, kind: FileKind | None) -> None:
        """Give a role to a file that has no signature, or that is not what its name says."""
        leaf = re.split(r"[/\\]", blob.name)[-1].lower().removesuffix(".gz")
        wanted = _KIND_OF_SUFFIX.get(os.path.splitext(leaf)[1])
        if kind is FileKind.BUNDLE:
            self.bundles[leaf] = blob
        elif fnmatch(leaf, "debug*.bin") and is_lfs_pointer(blob):
            self.unreadable[FileRole.DEBUG_BUFFER] = wrong_kind(blob, kind, "a debug buffer")
        elif fnmatch(leaf, "debug*.bin"):
            self.candidates[FileRole.DEBUG_BUFFER].append(blob)
        elif leaf in _ROLE_OF_NAME:
            self.candidates[_ROLE_OF_NAME[leaf]].append(blob)
        elif leaf == names.MANIFEST or is_manifest(blob):
            self.candidates[FileRole.MANIFEST].append(blob)
        elif wanted:
            self.unreadable[_ROLE_OF_KIND[wanted]] = wrong_kind(blob, kind, wanted.value)


def find_files(capture: Source) -> FoundFiles:
    if isinstance(capture, str | os.PathLike) and os.path.isdir(capture):
        if _is_unfinished(capture):
            raise _unfinished(capture)
        found = FoundFiles(os.fspath(capture))
        for path in list_folder(capture):
            if is_worth_opening(path):
                found.add(open_file(path))
        return found
    blob = open_blob(capture)
    found = FoundFiles(blob.name)
    kind = recognise(blob)
    if kind is FileKind.ZIP:
        _add_members(found, blob)
    elif kind in (FileKind.TRACE, FileKind.LOG, FileKind.PROGRAM):
        found.add(blob)
    elif kind is FileKind.BUNDLE:
        found.candidates[FileRole.BUNDLE].append(blob)
    else:
        raise wrong_kind(blob, kind, "a trace or a capture")
    return found


def _add_members(found: FoundFiles, blob: Blob) -> None:
    with blob.decoding("zip archive", "Zip or copy it again."):
        archive = Archive(blob)
        if any(name.rpartition("/")[2] == UNFINISHED for name in archive.members):
            raise _unfinished(blob.name)
        for name in sorted(archive.members, key=natural_order):
            found.add(gunzip(archive.member(name)))


def choose_files(found: FoundFiles, named: NamedFiles) -> CaptureFiles:
    if FileRole.TRACE in found.unreadable:
        raise found.unreadable[FileRole.TRACE]
    bundle = found.only(FileRole.BUNDLE, named.bundle)
    debug_buffer = found.only(FileRole.DEBUG_BUFFER, named.debug_buffer)
    if debug_buffer and named.debug_buffer is not None:
        _require_raw_bytes(debug_buffer)
    manifest = found.only(FileRole.MANIFEST)
    return CaptureFiles(
        name=found.name,
        traces=found.candidates[FileRole.TRACE],
        record=found.only(FileRole.RECORD, named.etrecord),
        program=program_in(bundle) if bundle and named.pte is None else found.only(FileRole.PROGRAM, named.pte),
        data=found.weights_files(named.data),
        debug_buffer=debug_buffer,
        calls=found.only(FileRole.CALLS),
        eager=found.only(FileRole.EAGER),
        manifest=manifest,
        bundle=bundle or _saved_bundle(found, manifest),
        from_console_log=found.from_console_log,
        notes=found.notes,
    )


def captures_in(folder: str | os.PathLike[str]) -> list[Path]:
    """The captures inside a folder that is not one itself."""
    if find_files(folder).has_traces:
        return []
    return [path for path in list_folder(folder) if is_capture(path)]


def list_folder(folder: str | os.PathLike[str]) -> list[Path]:
    try:
        paths = [path for path in Path(folder).iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise FormatError(folder, f"cannot be listed ({error.strerror})", "Check its permissions.") from None
    return sorted(paths, key=lambda path: natural_order(path.name))


def natural_order(name: str) -> list[str]:
    """Sorts `trace2` before `trace10`."""
    return [part.zfill(_DIGITS_IN_A_NUMBER) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def is_worth_opening(path: Path) -> bool:
    """Skip the large archives and other owners' files that a folder may also hold."""
    if not path.is_file() or path.name.endswith((".tar.gz", ".tgz")):
        return False
    return os.access(path, os.R_OK) or path.suffix in _KIND_OF_SUFFIX


def _saved_bundle(found: FoundFiles, manifest: Blob | None) -> Blob | None:
    return found.bundles.get(read_manifest(manifest).bundle) if manifest and found.bundles else None


def is_capture(path: Path) -> bool:
    return (_is_unfinished(path) or find_files(path).has_traces) if path.is_dir() else path.suffix == ".zip"


def _is_unfinished(folder: str | os.PathLike[str]) -> bool:
    return os.path.exists(Path(folder, UNFINISHED))


def _unfinished(capture: object) -> FormatError:
    cause = "saving it did not finish, so files may be missing, or belong to an earlier capture"
    return FormatError(capture, cause, f"Make it again; or delete {UNFINISHED} in it, to open what is there.")


def _require_raw_bytes(debug_buffer: Blob) -> None:
    kind = recognise(debug_buffer)
    if kind or is_lfs_pointer(debug_buffer):
        raise wrong_kind(debug_buffer, kind, "a debug buffer")
