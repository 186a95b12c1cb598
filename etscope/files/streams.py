"""Standard output and error. A reader that has seen enough, such as `head`, changes nothing but what is shown."""

import errno
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from etscope.errors import UsageError
from etscope.support import progress

STANDARD_STREAM = "-"  # In place of a path.
STDOUT, STDERR = 1, 2
_log = logging.getLogger(__name__)


def set_encodings() -> None:
    """Make sure that no character fails to print. Call this only in a command's own process."""
    for stream in (sys.stdout, sys.stderr):
        if not hasattr(stream, "reconfigure"):
            continue
        if sys.platform == "win32" and not stream.isatty():
            # A redirected result gets a file's bytes. The local code page would turn most letters into "?".
            stream.reconfigure(encoding="utf-8", newline="\n")
        stream.reconfigure(errors="replace")


def to_stdout(content: str | bytes | memoryview) -> None:
    try:
        _write(sys.stdout, content)
    except OSError as error:
        _discard_the_rest(sys.stdout)
        raise UsageError("standard output", f"cannot be written ({error.strerror})", "Free some space.") from None


def to_stderr(text: str) -> None:
    _write(sys.stderr, text)


@contextmanager
def captured(descriptor: int) -> Iterator[Callable[[], str]]:
    """Send what a native library prints to the verbose log. Yields a function that returns what it has printed."""
    stream = sys.stdout if descriptor == STDOUT else sys.stderr
    stream.flush()
    saved = os.dup(descriptor)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), descriptor)

        def printed() -> str:
            log.seek(0)
            return log.read().decode(errors="replace")

        try:
            yield printed
        finally:
            stream.flush()
            os.dup2(saved, descriptor)
            os.close(saved)
            if _log.isEnabledFor(logging.DEBUG):
                for line in printed().splitlines():
                    _log.debug("%s", line)


def _write(stream: TextIO, content: str | bytes | memoryview) -> None:
    progress.finish()
    try:
        if isinstance(content, str):
            stream.write(content)
        else:
            stream.buffer.write(content)
        stream.flush()
    except OSError as error:
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows reports a closed pipe as the second.
            raise
        _discard_the_rest(stream)


def _discard_the_rest(stream: TextIO) -> None:
    """Point the stream at the null device, or Python's flush at exit would fail and change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
