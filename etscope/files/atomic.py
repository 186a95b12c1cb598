"""Write a file completely or not at all. Outside scratch folders, `destination.py` first asks whose file it is."""

import logging
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from etscope.errors import UsageError
from etscope.support.termination import unwinding_on_sigterm

PathLike = str | os.PathLike[str]
Content = str | bytes | Iterable[bytes | memoryview]
Writer = Callable[[BinaryIO], object]

UNFINISHED = ".etscope-unfinished"  # It lies in a folder while several files change places there.
_WRITE_BYTES = 1 << 20  # Linux takes three times as long over one large write from a mapped file.
_HIDDEN_NAMES = ".etscope-*.partial"
_LOCK = ".lock"
_log = logging.getLogger(__name__)


@contextmanager
def replacing(path: PathLike, subject: PathLike | None = None) -> Iterator[BinaryIO]:
    """Yield a file that takes `path`'s place if the block ends well, and vanishes if it does not.

    An error names `subject`, for a path that the user never sees.
    """
    with writing_to(subject or path):
        if is_special(path):
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(_hidden_name())
        try:
            with open(partial, "xb") as file:
                yield file
            move(partial, target)
        finally:
            partial.unlink(missing_ok=True)


def write(path: PathLike, content: Content | Writer, subject: PathLike | None = None) -> None:
    with replacing(path, subject) as file:
        if callable(content):
            content(file)
        else:
            file.writelines(in_pieces(content))


def move(source: Path, target: Path) -> None:
    """Replace `target` with `source`, keeping `target`'s permissions."""
    if target.exists():
        shutil.copymode(target, source)
    os.replace(source, target)


def is_special(path: PathLike) -> bool:
    """Whether it is a pipe or a device, which cannot be replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def in_pieces(content: Content) -> Iterator[memoryview]:
    if isinstance(content, str):
        content = content.encode("utf-8", "backslashreplace")
    for chunk in [content] if isinstance(content, bytes) else content:
        view = memoryview(chunk)
        for start in range(0, view.nbytes, _WRITE_BYTES):
            yield view.cast("B")[start : start + _WRITE_BYTES]


@contextmanager
def staging_in(folder: PathLike, subject: PathLike | None = None) -> Iterator[Path]:
    """Yield a hidden folder inside `folder`, so on the same disk, and remove it afterwards.

    Those that killed processes left there are removed first.
    """
    from filelock import FileLock

    target = Path(folder)
    staging = target / _hidden_name()
    with unwinding_on_sigterm(), ExitStack() as cleanup:
        with writing_to(subject or folder):
            for missing in reversed([path for path in (target, *target.parents) if not path.exists()]):
                cleanup.callback(_remove_if_empty, missing)
            target.mkdir(parents=True, exist_ok=True)
            _clear_stale_staging(target)
            staging.mkdir()
            cleanup.callback(shutil.rmtree, staging, ignore_errors=True)
            cleanup.enter_context(FileLock(staging / _LOCK))
        try:
            yield staging
        except WriteError as error:
            if Path(error.subject).is_relative_to(staging):
                raise WriteError(subject or folder, error.cause, error.remedy) from None
            raise


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder, which SIGTERM removes too."""
    with unwinding_on_sigterm(), tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@contextmanager
def unfinished(folder: Path) -> Iterator[None]:
    """Unless the block ends well, `folder` may mix old files with new ones, and so does not open as a capture."""
    mark = folder / UNFINISHED
    with writing_to(folder):
        mark.touch()
    yield
    with writing_to(folder):
        mark.unlink(missing_ok=True)


class WriteError(UsageError):
    """A file cannot be written."""


@contextmanager
def writing_to(path: PathLike) -> Iterator[None]:
    """Report an OSError as a failure to write `path`. Keep a user's code, which may raise one, out of the block."""
    try:
        yield
    except OSError as error:
        raise cannot_write(path, error.strerror or str(error)) from error


def cannot_write(path: PathLike, reason: str) -> WriteError:
    remedy = "Choose another place or free some space; nothing was changed."
    return WriteError(path, f"cannot be written ({reason})", remedy)


def _hidden_name() -> str:
    return _HIDDEN_NAMES.replace("*", secrets.token_hex(4))


def _clear_stale_staging(folder: Path) -> None:
    """A writer that is alive holds its lock, and takes it before it puts anything else there."""
    from filelock import FileLock

    for staging in folder.glob(_HIDDEN_NAMES):
        if staging.is_dir() and not staging.is_symlink():
            with suppress(OSError):  # A lock that is held raises Timeout, which is an OSError.
                if all(path.name == _LOCK for path in staging.iterdir()):
                    continue
                FileLock(staging / _LOCK, timeout=0).acquire().lock.release()
                _log.debug("Removing the stale %s", staging)
                shutil.rmtree(staging)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
