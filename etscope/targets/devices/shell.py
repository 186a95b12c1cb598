"""One `sh` on a device, for a whole job: one connection, and at most one password.

The shell reads commands from the same stream that carries files and the job. So data is sent only once the command
that takes it has said that it is ready, and that command ends the shell if it fails: no byte of a file is ever run.
"""

import logging
import secrets
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress

from etscope.files.atomic import in_pieces

COMMAND_FAILED = "etscope: a command failed"  # The shell logs it, so a lost connection does not look the same.
OR_FAIL = f'|| {{ echo "{COMMAND_FAILED}" >&2; exit 1; }}'

_PATIENCE_SECONDS = 120.0  # Time to type a password, or to checksum a large file on a slow card.
_BEAT_SECONDS = 1.0
_PARTING_SECONDS = 5.0
_log = logging.getLogger(__name__)


class ShellEnded(Exception):
    """The shell is gone: a command failed, or the connection did."""


class Shell:
    def __init__(self, command: Sequence[str], folder: str | None = None) -> None:
        _log.debug("Starting %s", " ".join(command))
        self._errors = tempfile.TemporaryFile()
        self._process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
        )
        assert self._process.stdin is not None and self._process.stdout is not None
        self._input, self._output = self._process.stdin, self._process.stdout
        self._mark = f"etscope-{secrets.token_hex(8)}"
        self.has_answered = False
        self.timed_out = False
        self.fell_silent = False
        self._last_heard: float | None = time.monotonic()  # None while silence means nothing.
        self._deadline: float | None = None
        self._sends_beats = False
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def run(self, line: str) -> str:
        """Run a command and return what it prints. Add `OR_FAIL` to one that must not fail."""
        self.send([f"{line}; echo; echo {self._mark}\n".encode()])
        return self.read_until(self._mark.encode()).removesuffix("\n")

    def start(self, line: str) -> None:
        """Start commands that take over the streams. The braces make the shell read them all before it runs one."""
        self.send([f"{{ echo {self._mark}; {line}; }}\n".encode()])
        self.read_until(self._mark.encode())

    def send(self, chunks: Iterable[bytes | memoryview]) -> None:
        try:
            for piece in in_pieces(chunks):
                self._input.write(piece)
                self._heard()
            self._input.flush()
        except (OSError, ValueError):
            raise ShellEnded from None

    def read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (piece := self._output.read(min(size - len(data), 1 << 20))):
            data += piece
            self._heard()
        return bytes(data)

    def read_line(self) -> bytes:
        line = self._output.readline()
        if not line:
            raise ShellEnded
        self._heard()
        self.has_answered = True
        return line

    def read_until(self, mark: bytes) -> str:
        """Return the text before a line that ends with `mark`."""
        lines = []
        while not (line := self.read_line()).rstrip().endswith(mark):
            lines.append(line)
        return b"".join(lines).decode(errors="replace")

    def read_rest(self) -> str:
        return self._output.read().decode(errors="replace")

    @contextmanager
    def waiting(self, timeout: float | None = None, *, hears_beats: bool = False) -> Iterator[None]:
        """Allow for long work. With `hears_beats`, each side writes every second, and gives up if the other stops."""
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._sends_beats = hears_beats
        self._last_heard = time.monotonic() if hears_beats else None
        try:
            yield
        finally:
            self._deadline, self._sends_beats, self._last_heard = None, False, time.monotonic()

    def close(self) -> tuple[int, str]:
        """End the shell's input, which stops all that it runs. Return its exit status and its standard error."""
        self._closing.set()
        self._hang_up()
        with suppress(OSError):
            self._output.close()
        status = self._wait()
        self._watcher.join()
        self._errors.seek(0)
        return status, self._errors.read().decode(errors="replace")

    def __enter__(self) -> "Shell":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        self._errors.close()

    def _heard(self) -> None:
        if self._last_heard is not None:
            self._last_heard = time.monotonic()

    def _hang_up(self) -> None:
        # Bypass the buffer: a blocked write may hold its lock, and its last bytes are not wanted.
        with suppress(OSError):
            self._input.raw.close()  # type: ignore[attr-defined]

    def _wait(self) -> int:
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(_PARTING_SECONDS)
        self._process.kill()
        return self._process.wait()

    def _watch(self) -> None:
        while not self._closing.wait(_BEAT_SECONDS):
            now, deadline, last_heard = time.monotonic(), self._deadline, self._last_heard
            self.timed_out = deadline is not None and now > deadline
            self.fell_silent = last_heard is not None and now - last_heard > _PATIENCE_SECONDS
            if self.timed_out or self.fell_silent:
                self._hang_up()
                self._wait()
                return
            if self._sends_beats:
                with suppress(OSError, ValueError):
                    self._input.write(b"\n")
                    self._input.flush()
