"""Write a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from etscope.errors import UsageError

PathLike = str | os.PathLike[str]
_WRITE_BYTES = 1 << 20  # Linux takes three times as long over one large write from a mapped file.


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that takes `path`'s place if the block ends well, and vanishes if it does not."""
    with _write_errors(path):
        if Path(path).exists() and not Path(path).is_file():  # A pipe or device cannot be replaced.
            with open(path, "wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(_hidden_name())
        try:
            with open(partial, "xb") as file:
                yield file
            if target.exists():
                shutil.copymode(target, partial)
            os.replace(partial, target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def filling(folder: PathLike) -> Iterator[Path]:
    """Yield a staging folder whose files all move into `folder` if the block ends well."""
    with _write_errors(folder):
        target = Path(folder)
        existed = target.exists()
        staging = target / _hidden_name()
        staging.mkdir(parents=True)
        try:
            yield staging
            for file in sorted(staging.iterdir()):
                os.replace(file, target / file.name)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            if not existed:
                with suppress(OSError):
                    target.rmdir()


def write(path: PathLike, content: str | bytes | Iterable[bytes | memoryview]) -> None:
    if isinstance(content, str):
        content = content.encode("utf-8", "backslashreplace")
    with replacing(path) as file:
        for piece in [content] if isinstance(content, bytes) else content:
            flat = memoryview(piece).cast("B") if memoryview(piece).nbytes else b""
            file.writelines(flat[start : start + _WRITE_BYTES] for start in range(0, len(flat), _WRITE_BYTES))


def _hidden_name() -> str:
    return f".etscope-{secrets.token_hex(4)}.partial"


@contextmanager
def _write_errors(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"cannot be written ({error.strerror or error})"
        raise UsageError(path, cause, "Choose another place or free some space; nothing was changed.") from None
