"""The worker process that runs ExecuTorch here, from the caller's side. It stays alive, so it imports torch once.

A job goes to it in files, and so do its answers, since a pipe would wake this process in the middle of timed runs.
"""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

from etscope.targets.executorch.imports import cannot_import

NO_TRACER = "this build takes no tracer"

# It gets the caller's module path, so that it imports the same packages.
_START = "import sys; sys.path[:] = sys.argv[1:]; from etscope.targets.executorch.serving import serve; serve()"
_POLL_SECONDS = 0.25
_PARTING_SECONDS = 2.0


@dataclass(frozen=True, kw_only=True)
class Order:
    folder: str
    libraries: list[str]  # All the shared libraries that the caller has loaded, in order.

    @property
    def script(self) -> Path:
        return Path(self.folder, "script")

    @property
    def replies(self) -> Path:
        return Path(self.folder, "replies")

    @property
    def log(self) -> Path:
        return Path(self.folder, "log")


class RunningJob:
    """A job that the worker has. Reading gives its answers as they come."""

    def __init__(self, process: subprocess.Popen[bytes], replies: BinaryIO, timeout: float | None) -> None:
        self.timed_out = False
        self._process = process
        self._replies = replies
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._status = 0
        self._ended = threading.Event()
        threading.Thread(target=self._await_status, daemon=True).start()

    def read(self, size: int) -> bytes:
        data = b""
        while True:
            has_ended = self._ended.is_set()
            data += self._replies.read(size - len(data))
            if len(data) == size or has_ended:
                return data
            if self._deadline is not None and time.monotonic() > self._deadline:
                self.timed_out = True
                return data
            self._ended.wait(_POLL_SECONDS)

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    def wait(self) -> int:
        """Return the job's exit status, which is negative for a signal."""
        self._ended.wait()
        return self._status

    def _await_status(self) -> None:
        assert self._process.stdout is not None
        line = self._process.stdout.readline()
        self._status = int(line) if line else self._process.wait()
        self._ended.set()


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_ready = False
        self._lock = threading.RLock()

    def start(self) -> subprocess.Popen[bytes]:
        """Start the worker if need be, without waiting for its imports."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._is_ready = False
                self._process = subprocess.Popen(
                    [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    start_new_session=True,  # A Ctrl-C that is meant for other work must not reach it.
                )
            return self._process

    def stop(self) -> None:
        """Close the worker's input, which makes it kill any job that it has."""
        process, self._process = self._process, None
        if process is None or process.stdin is None:
            return
        with suppress(OSError, subprocess.TimeoutExpired):
            process.stdin.close()
            process.wait(_PARTING_SECONDS if self._is_ready else 0)
        process.kill()
        process.wait()

    @contextmanager
    def running(self, order: Order, timeout: float | None) -> Iterator[RunningJob]:
        order.log.touch()
        with self._lock, open(order.replies, "w+b") as replies:
            running = None
            try:
                process = self._ready()
                assert process.stdin is not None
                process.stdin.write(json.dumps(asdict(order)).encode() + b"\n")
                process.stdin.flush()
                running = RunningJob(process, replies, timeout)
                yield running
                running.wait()
            finally:
                if running is None or not running.has_ended:
                    self.stop()

    def _ready(self) -> subprocess.Popen[bytes]:
        process = self.start()
        if not self._is_ready:
            assert process.stdout is not None
            line = process.stdout.readline()
            if not line:
                raise cannot_import(f"its process ended with status {process.wait()}")
            if problem := json.loads(line):
                raise cannot_import(problem)
            self._is_ready = True
        return process


def the_worker() -> Worker:
    return _worker_of(os.getpid())


@cache
def _worker_of(process_id: int) -> Worker:
    """A forked copy of the caller gets its own worker."""
    worker = Worker()
    atexit.register(lambda: worker.stop() if os.getpid() == process_id else None)
    return worker
