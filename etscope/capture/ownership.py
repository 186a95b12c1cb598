"""Which of a folder's files etscope may replace: those that its manifest lists, as long as they are what it wrote."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from etscope.capture import names
from etscope.capture.finding import FoundFiles, is_worth_opening, list_folder
from etscope.capture.manifest import Manifest, fingerprint, read_manifest
from etscope.errors import EtscopeError
from etscope.files.blob import Blob, open_blob, open_file

# Version 1 of the manifest lists no files. These are the names that were written with it.
_VERSION_1_RUNS = re.compile(r"trace(\d*|_tensors)\.etdp|debug\.bin|calls\.npz")


def capture_files_in(folder: Path) -> list[Path]:
    """The files that opening the folder would take for part of a capture."""
    return [path for path in list_folder(folder) if is_capture_file(path)]


def is_capture_file(path: Path) -> bool:
    if not is_worth_opening(path):
        return False
    found = FoundFiles(str(path))
    try:
        found.add(open_file(path))
    except EtscopeError:
        return True  # The folder would not open beside it.
    return any(found.candidates.values()) or bool(found.unreadable)


def owned_files(folder: Path) -> dict[str, str]:
    """The fingerprint of each file that etscope wrote there, by name. The manifest is among them."""
    try:
        blob = open_blob(folder / names.MANIFEST)
        manifest = read_manifest(blob)
    except EtscopeError:
        return {}
    # Names come from the folder, so that a manifest cannot point outside it.
    present = [path for path in list_folder(folder) if path.is_file()]
    if manifest.files is None:
        owned = {path.name: _fingerprint(path) for path in present if _version_1_wrote(path.name, manifest)}
    else:
        listed = {path.name: _fingerprint(path) for path in present if path.name in manifest.files}
        owned = {name: found for name, found in listed.items() if found == manifest.files[name]}
    return owned | {names.MANIFEST: fingerprint(blob.data)}


def is_among(path: Path, blobs: Iterable[Blob]) -> bool:
    """Whether one of `blobs` was read from this very file."""
    if not path.exists():
        return False
    status = path.stat()
    return any(blob.stamp and os.path.samestat(blob.stamp.status, status) for blob in blobs)


def _version_1_wrote(name: str, manifest: Manifest) -> bool:
    # `run` wrote beside a program that may be the user's only copy.
    return bool(_VERSION_1_RUNS.fullmatch(name)) or (manifest.has_own_export and name in (names.PROGRAM, names.RECORD))


def _fingerprint(path: Path) -> str:
    try:
        return fingerprint(open_blob(path).data)
    except EtscopeError:
        return "unreadable"
