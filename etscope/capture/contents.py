"""Which of a folder's files are part of a capture, and which of those are as etscope wrote them."""

import re
from pathlib import Path

from etscope.capture import names
from etscope.capture.finding import FoundFiles, is_worth_opening, list_folder
from etscope.capture.manifest import Manifest, read_manifest
from etscope.errors import EtscopeError
from etscope.files.blob import open_blob, open_file
from etscope.files.ownership import file_fingerprint

# Version 1 of the manifest lists no files. These are the names that were written with it.
_VERSION_1_RUNS = re.compile(r"trace(\d*|_tensors)\.etdp|debug\.bin|calls\.npz")


def capture_files_in(folder: Path) -> list[Path]:
    """The files that opening the folder would take for part of a capture."""
    return [path for path in list_folder(folder) if _is_capture_file(path)]


def _is_capture_file(path: Path) -> bool:
    if not is_worth_opening(path):
        return False
    found = FoundFiles(str(path))
    try:
        found.add(open_file(path))
    except EtscopeError:
        return True  # The folder would not open beside it.
    return any(found.candidates.values()) or bool(found.unreadable)


def manifest_in(folder: Path) -> Manifest | None:
    try:
        return read_manifest(open_blob(folder / names.MANIFEST))
    except EtscopeError:
        return None


def owned_files(folder: Path) -> dict[str, str]:
    """The fingerprint of each file that etscope wrote there, by name. The manifest is among them."""
    manifest = manifest_in(folder)
    if manifest is None:
        return {}
    # Names come from the folder, so that a manifest cannot point outside it.
    present = [path for path in list_folder(folder) if path.is_file()]
    if manifest.files is None:
        owned = {path.name: file_fingerprint(path) for path in present if _version_1_wrote(path.name, manifest)}
    else:
        listed = {path.name: file_fingerprint(path) for path in present if path.name in manifest.files}
        owned = {name: fingerprint for name, fingerprint in listed.items() if fingerprint == manifest.files[name]}
    return owned | {names.MANIFEST: file_fingerprint(folder / names.MANIFEST)}


def _version_1_wrote(name: str, manifest: Manifest) -> bool:
    # `run` wrote beside a program that may be the user's only copy.
    return bool(_VERSION_1_RUNS.fullmatch(name)) or (manifest.has_own_export and name in (names.PROGRAM, names.RECORD))
