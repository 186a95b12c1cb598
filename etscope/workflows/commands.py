"""Run a user's export command as it is, and hear from it of each program that it lowers."""

import os
import queue
import secrets
import shlex
import subprocess
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from typing import cast

from etscope import lowering
from etscope.errors import EtscopeError, ExportError, UsageError
from etscope.export.failures import early_failure
from etscope.lowering import channel
from etscope.lowering.expectations import Expectations
from etscope.lowering.export import Export
from etscope.support import progress
from etscope.workflows.executorch_lowering import LoweringError
from etscope.workflows.exporting import Exported
from etscope.workflows.lowered_files import files_in

_STARTUP = Path(lowering.__file__).with_name("startup")
_UNSEEN = "the command made the program by calls that etscope does not watch"


@dataclass(kw_only=True)
class CommandRun:
    name: str
    status: int = 0
    programs: int = 0
    failures: list[EtscopeError] = field(default_factory=list)  # The command's own, which it may have got past.
    errors: list[Exception] = field(default_factory=list)  # etscope's, which are raised once the command has ended.

    def require_success(self) -> None:
        if self.errors:
            raise self.errors[0]
        if self.programs and not self.status:
            return
        if self.failures:
            raise self.failures[-1]
        if self.status:
            raise ExportError(self.name, f"it ended with status {self.status}", "Its own output says why.")
        remedy = (
            "It must call to_executorch() in a Python on this computer that reads PYTHONPATH: no -I, -E or container."
        )
        raise ExportError(self.name, "it made no ExecuTorch program that etscope could see", remedy)


def run_command(
    command: Sequence[str],
    scratch: Path,
    on_program: Callable[[Exported], None],
    on_failure: Callable[[LoweringError], EtscopeError],
    stdout: int | None = None,
) -> CommandRun:
    """The command waits inside its lowering call while either function runs, so only then can its Export be used."""
    run = CommandRun(name=shlex.join(command))
    key = secrets.token_hex(16)
    with Listener(authkey=key.encode()) as listener, progress.paused():
        variables = {channel.ADDRESS: str(listener.address), channel.KEY: key, channel.FOLDER: str(scratch)}
        process = _start(command, stdout, variables)
        connections: queue.Queue[Connection | None] = queue.Queue()
        threading.Thread(target=_accept, args=(listener, process, connections), daemon=True).start()
        threading.Thread(target=_await_end, args=(process, connections), daemon=True).start()
        try:
            while connection := connections.get():
                with connection:
                    try:
                        _hear(connection, run, on_program, on_failure)
                    except Exception as error:
                        run.errors.append(error)
        finally:
            process.kill()
            run.status = process.wait()
            with suppress(OSError, EOFError), Client(listener.address):  # That ends the thread that listens.
                pass
    return run


def _start(command: Sequence[str], stdout: int | None, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(filter(None, [str(_STARTUP), os.environ.get("PYTHONPATH")]))
    try:
        return subprocess.Popen(command, stdout=stdout, env={**os.environ, **variables, "PYTHONPATH": path})
    except OSError as error:
        cause = f"it cannot be started ({error.strerror})"
        raise UsageError(command[0], cause, "Check the command after --.") from None


def _accept(
    listener: Listener, process: subprocess.Popen[bytes], connections: "queue.Queue[Connection | None]"
) -> None:
    while process.returncode is None:
        with suppress(OSError, EOFError, AuthenticationError):
            connections.put(listener.accept())


def _await_end(process: subprocess.Popen[bytes], connections: "queue.Queue[Connection | None]") -> None:
    process.wait()
    connections.put(None)


def _hear(
    connection: Connection,
    run: CommandRun,
    on_program: Callable[[Exported], None],
    on_failure: Callable[[LoweringError], EtscopeError],
) -> None:
    message = channel.receive(connection)
    if isinstance(message, channel.EarlyFailure):
        run.failures.append(early_failure(run.name, message.doing, message.failure))
        return
    export = cast(Export, channel.RemoteExport(connection)) if message.has_export else None
    if failure := message.lowering.failure:
        error = LoweringError.of(failure, export)
        run.failures.append(on_failure(error))
        return
    run.programs += 1
    try:
        expectations = export.expectations() if export else Expectations(examples=[], problem=_UNSEEN)
    except (channel.Unavailable, ImportError, AttributeError) as error:  # An input is of a class of the user's own.
        expectations = Expectations(examples=[], problem=f"its inputs could not be passed on ({error})")
    files = files_in(Path(message.folder))
    on_program(Exported(files=files, notes=list(message.lowering.notes), expectations=expectations, export=export))
