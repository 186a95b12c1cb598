"""Find a capture's files by their content, in a folder, a zip, a console log or one by one."""

import os
import re
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path

from etscope.capture import calls
from etscope.capture.manifest import is_manifest
from etscope.errors import FormatError, UsageError
from etscope.etdump.console_log import extract
from etscope.files.archive import Archive
from etscope.files.blob import Blob, Source, gunzip, open_blob
from etscope.files.kinds import Kind, is_lfs_pointer, recognise, wrong_kind

_OPTIONS = {"record": "--etrecord", "program": "--pte", "data": "--data", "debug buffer": "--debug-buffer"}
_ROLES = {Kind.RECORD: "record", Kind.PROGRAM: "program", Kind.DATA: "data"}
_OUR_SUFFIXES = (".etdp", ".etdump", ".etrecord", ".pte", ".ptd")


@dataclass
class CaptureFiles:
    name: str
    traces: list[Blob] = field(default_factory=list)
    candidates: dict[str, list[Blob]] = field(default_factory=dict)
    from_console_log: bool = False
    unreadable: dict[str, FormatError] = field(default_factory=dict)  # Files that are named like ours and are not.

    def only(self, role: str, override: Source | None = None) -> Blob | None:
        if override is not None:
            return open_blob(override)
        found = self.candidates.get(role, [])
        if len(found) > 1:
            names = " and ".join(blob.name for blob in found)
            remedy = f"Choose one with {_OPTIONS[role]}, or move" if role in _OPTIONS else "Move"
            raise UsageError(self.name, f"{names} could each be the {role}", f"{remedy} the other away.")
        if not found and role in self.unreadable:
            raise self.unreadable[role]
        return found[0] if found else None

    def add(self, blob: Blob) -> None:
        kind, leaf = recognise(blob), re.split(r"[/\\]", blob.name)[-1].lower().removesuffix(".gz")
        if kind is Kind.TRACE:
            self.traces.append(blob)
        elif kind is Kind.LOG:
            traces, buffers = extract(blob)
            self.traces += traces
            self.candidates.setdefault("debug buffer", []).extend(buffers)
            self.from_console_log = True
        elif kind in _ROLES:
            self.candidates.setdefault(_ROLES[kind], []).append(blob)
        elif fnmatch(leaf, "debug*.bin") and not is_lfs_pointer(blob):
            self.candidates.setdefault("debug buffer", []).append(blob)
        elif leaf == calls.FILE_NAME:
            self.candidates.setdefault("calls", []).append(blob)
        elif is_manifest(blob) or leaf == "capture.json":
            self.candidates.setdefault("manifest", []).append(blob)
        elif kind is not Kind.BUNDLE and (leaf.endswith(_OUR_SUFFIXES) or fnmatch(leaf, "debug*.bin")):
            wanted = {"etrecord": Kind.RECORD, "pte": Kind.PROGRAM, "ptd": Kind.DATA}.get(leaf.rpartition(".")[2])
            role = _ROLES[wanted] if wanted else "debug buffer" if leaf.endswith(".bin") else "trace"
            self.unreadable[role] = wrong_kind(blob, kind, wanted.value if wanted else f"a {role}")


def find_files(capture: Source) -> CaptureFiles:
    if isinstance(capture, str | os.PathLike) and os.path.isdir(capture):
        files = CaptureFiles(os.fspath(capture))
        for path in list_folder(capture):
            if path.is_file() and _worth_opening(path):
                files.add(open_blob(path))
        return files
    blob = open_blob(capture)
    files, kind = CaptureFiles(blob.name), recognise(blob)
    if kind is Kind.ZIP:
        with blob.decoding("zip archive", "Zip or copy it again."):
            archive = Archive(blob)
            for name in sorted(archive.members, key=natural_order):
                files.add(gunzip(Blob(f"{blob.name}/{name}", archive.read(name))))
    elif kind in (Kind.TRACE, Kind.LOG, Kind.PROGRAM):
        files.add(blob)
    elif kind is Kind.BUNDLE:
        files.candidates["bundle"] = [blob]
    else:
        raise wrong_kind(blob, kind, "a trace or a capture")
    return files


def list_folder(folder: str | os.PathLike[str]) -> list[Path]:
    try:
        paths = [path for path in Path(folder).iterdir() if not path.name.startswith(".")]
    except OSError as error:
        raise FormatError(folder, f"cannot be listed ({error.strerror})", "Check its permissions.") from None
    return sorted(paths, key=lambda path: natural_order(path.name))


def natural_order(name: str) -> list[str]:
    """Sorts `trace2` before `trace10`."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


def _worth_opening(path: Path) -> bool:
    """A folder may also hold large archives and files of other owners, which are none of our business."""
    return not path.name.endswith((".tar.gz", ".tgz")) and (os.access(path, os.R_OK) or path.suffix in _OUR_SUFFIXES)
