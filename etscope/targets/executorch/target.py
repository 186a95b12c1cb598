"""ExecuTorch's runtime on this computer, as a target."""

import sys
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path

from etscope.errors import ExecutionError, FormatError
from etscope.etdump.reader import read_trace
from etscope.files import atomic
from etscope.files.blob import Blob
from etscope.program.external import read_external_weights
from etscope.program.weights_writer import encode_weights_file
from etscope.support.caller import hint
from etscope.targets.executorch.frames import Tag
from etscope.targets.executorch.imports import callers_threads, can_trace, loaded_libraries
from etscope.targets.executorch.process import ProcessTarget
from etscope.targets.executorch.replies import Replies, Stop
from etscope.targets.executorch.script import Script
from etscope.targets.executorch.worker import NO_TRACER, Order, the_worker
from etscope.targets.job import Instance, Job, Outcome
from etscope.targets.machine import sensors_here, this_computer

_PROBE_BYTES = 1 << 16  # More than a disk block, so that a full disk refuses it.


class ExecuTorchTarget(ProcessTarget):
    description = "the executorch runtime"

    def prepare(self) -> None:
        the_worker().start()

    def carry_out(self, job: Job, scratch: Path) -> Outcome:
        with atomic.writing_to(scratch):
            temporary = tempfile.TemporaryDirectory(dir=scratch)
        with temporary:
            folder = Path(temporary.name).absolute()
            script = Script(job, _Paths(folder).of, scratch, self.limits.threads or callers_threads())
            order = Order(folder=str(folder), libraries=loaded_libraries())
            atomic.write(order.script, script.chunks())
            replies = Replies(script)
            before = sensors_here()
            self._follow(order, replies, job)
        _require_whole_traces(script)
        return replies.outcome(this_computer(["torch", "executorch"]).with_sensors(before, sensors_here()))

    def _follow(self, order: Order, replies: Replies, job: Job) -> None:
        with the_worker().running(order, self.limits.timeout) as running:
            try:
                replies.read(running)
            except Stop as stop:
                if running.timed_out:
                    raise self.limits.timed_out(stop.command.instance.program.name) from None
                stop.status = running.wait()
                stop.signal = -stop.status if stop.status < 0 else None
                stop.log = order.log.read_text("utf-8", errors="replace")
                # Without the tracer, it may also abort as it writes a trace.
                if stop.error == NO_TRACER or (stop.command.frame.tag is Tag.CLOSE and not can_trace()):
                    raise _no_tracer() from None
                if not stop.error and not stop.signal:
                    _require_space(order.log.parent)
                raise


class _Paths:
    """ExecuTorch's Python API reads external weights only from one path, and then the program from a path too."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = cache(partial(_on_disk, folder))

    def of(self, instance: Instance) -> Sequence[str]:
        if len(instance.data) <= 1:
            return [self._path(blob) for blob in (instance.program, *instance.data)]
        merged = self._folder / "-".join(str(id(blob)) for blob in instance.data)
        if not merged.exists():
            atomic.write(merged, encode_weights_file(read_external_weights(instance.data).entries))
        return [self._path(instance.program), str(merged)]


def _on_disk(folder: Path, blob: Blob) -> str:
    blob.require_unchanged()
    if existing := blob.path():
        return existing
    path = folder / str(id(blob))
    atomic.write(path, [blob.data])
    return str(path)


def _require_whole_traces(script: Script) -> None:
    """ExecuTorch does not check its writes, so a full disk shows only in the files."""
    for command in script.commands:
        files = script.trace_files.get(command.instance)
        if command.frame.tag is not Tag.OPEN or files is None:
            continue
        if _is_whole_trace(files.trace) and _size(files.debug_buffer) == command.frame.numbers[-1]:
            continue
        _require_space(files.folder)
        if _size(files.trace) == 0:
            raise _no_tracer()
        raise atomic.cannot_write(files.trace, "ExecuTorch wrote only part of its trace")


def _require_space(folder: Path) -> None:
    atomic.write(folder / "probe", bytes(_PROBE_BYTES))


def _no_tracer() -> ExecutionError:
    if sys.platform == "win32":
        remedy = "So are its other wheels for Windows: run etscope in WSL"
    else:
        remedy = "Install executorch 1.5.1 or later, or build it with -DEXECUTORCH_ENABLE_EVENT_TRACER=ON"
    cause = "this wheel was built without the event tracer, so it writes no trace"
    remedy += hint(", or use {runtime=reference}.", ".")
    return ExecutionError(f"executorch {version('executorch')}", cause, remedy)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def _is_whole_trace(path: Path) -> bool:
    try:
        read_trace(path)
    except FormatError:
        return False
    return True
