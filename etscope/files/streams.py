"""Standard output and error. A reader that has seen enough, such as `head`, changes nothing but what is shown."""

import os
import sys
from typing import TextIO

from etscope.errors import UsageError
from etscope.support import progress

STANDARD_STREAM = "-"  # In place of a path.


def to_stdout(content: str | bytes | memoryview) -> None:
    try:
        _write(sys.stdout, content)
    except OSError as error:
        _discard_the_rest(sys.stdout)
        raise UsageError("standard output", f"cannot be written ({error.strerror})", "Free some space.") from None


def to_stderr(text: str) -> None:
    _write(sys.stderr, text)


def _write(stream: TextIO, content: str | bytes | memoryview) -> None:
    progress.finish()
    try:
        if isinstance(content, str):
            stream.write(content)
        else:
            stream.buffer.write(content)
        stream.flush()
    except BrokenPipeError:
        _discard_the_rest(stream)


def _discard_the_rest(stream: TextIO) -> None:
    """Or Python would fail again as it flushes at exit, and change the exit status."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
