"""The one rule on replacing a file: etscope wrote it as the same kind of thing, it is unchanged, and it is no input.

A capture's manifest lists its files. Every other file is listed in a hidden ledger in its folder.
"""

import json
import logging
import os
import zlib
from functools import partial
from pathlib import Path

from etscope.errors import UsageError
from etscope.files.blob import Blob
from etscope.support.caller import for_caller, hint

LEDGER = ".written-by-etscope"
_CHUNK_BYTES = 1 << 20
_log = logging.getLogger(__name__)


def require_replaceable(path: Path, kind: str, *, is_ours: bool, force: bool, inputs: object) -> None:
    """`is_ours` is what the manifest or the ledger says. An empty file has nothing to lose."""
    require_not_an_input(path, inputs)
    if path.is_dir():
        raise UsageError(path, "this is a folder", "Name a file.")
    if not (is_ours or force) and path.is_file() and path.stat().st_size:
        cause = f"etscope did not write this file as {kind}, or it has changed since, and the output would replace it"
        raise needs_force(path, cause)


def require_not_an_input(path: Path, inputs: object) -> None:
    if is_among(path, inputs):
        raise UsageError(path, "this is an input, and the output would replace it", "Write somewhere else.")


def needs_force(path: Path, cause: str) -> UsageError:
    how = for_caller(command=hint(", or pass {force} to replace it"), python=", or pass `force=True` to replace it")
    return UsageError(path, cause, f"Write somewhere else{how}.")


def is_among(path: Path, sources: object) -> bool:
    """Whether `path` is the file of a source: a path, a Blob, or a list of them. Any other value has no file."""
    if isinstance(sources, list | tuple):
        return any(is_among(path, source) for source in sources)
    if isinstance(sources, Blob) and sources.stamp:
        return os.path.isfile(path) and os.path.samestat(sources.stamp.status, path.stat())
    is_file = isinstance(sources, str | os.PathLike) and os.path.isfile(sources)
    return is_file and os.path.isfile(path) and os.path.samefile(path, str(sources))


def fingerprint(blob: Blob) -> str:
    """Summarise the bytes, well enough to notice that someone has put another file under the same name."""
    path = blob.path()  # A file is read in pieces, since going through its mapping would keep it all in memory.
    return file_fingerprint(Path(path)) if path else _fingerprint(len(blob.data), zlib.crc32(blob.data))


def file_fingerprint(path: Path) -> str:
    """Return the file's fingerprint, or "" if it cannot be read."""
    checksum = 0
    try:
        with open(path, "rb") as file:
            for chunk in iter(partial(file.read, _CHUNK_BYTES), b""):
                checksum = zlib.crc32(chunk, checksum)
            return _fingerprint(file.tell(), checksum)
    except OSError:
        return ""


def ledger_fingerprints(path: Path, kind: str) -> list[str]:
    """Return the fingerprints of the files that etscope has written at `path` as `kind`."""
    ledger = path.with_name(LEDGER)
    if not (os.path.isfile(ledger) and os.access(ledger, os.R_OK)):
        return []
    key = _ledger_key(path, kind)
    lines = ledger.read_text("ascii", "replace").splitlines()
    return [line.removeprefix(key) for line in lines if line.startswith(key)]


def add_to_ledger(path: Path, kind: str, written: Path) -> None:
    """List the file `written` before it moves to `path`, so that no kill can leave it there unlisted.

    Lines are only appended, so commands that write into one folder at the same time need no lock.
    """
    ledger, entry = path.with_name(LEDGER), file_fingerprint(written)
    is_something_else = ledger.is_symlink() or (ledger.exists() and not ledger.is_file())
    if is_something_else or entry in ledger_fingerprints(path, kind):
        return
    try:
        with open(ledger, "a", encoding="ascii") as file:
            file.write(f"{_ledger_key(path, kind)}{entry}\n")
    except OSError as error:  # In a shared folder it may be another user's. The next write then asks for `force`.
        _log.debug("Cannot add to %s: %s", ledger, error)


def _ledger_key(path: Path, kind: str) -> str:
    return f"{json.dumps(path.name)}, {kind}: "


def _fingerprint(size: int, checksum: int) -> str:
    return f"{size} bytes, crc32 {checksum:08x}"
