"""Carry out a job in this process, one call at a time."""

import logging
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from etscope.etdump.merge import select_blocks
from etscope.etdump.reader import read_trace
from etscope.etdump.trace import RUN_BLOCK
from etscope.etdump.writer import encode_trace
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.files import atomic
from etscope.files.blob import Blob, open_blob
from etscope.program.reader import read_program
from etscope.program.state import methods_sharing_state
from etscope.support import progress
from etscope.targets.job import Call, CallResult, Instance, InstanceResult, Job, NextToken, Outcome, Target, Tracing
from etscope.targets.machine import Machine

Execute = Callable[[Any], list[Any]]
_log = logging.getLogger(__name__)


class LoadedProgram(ABC):
    """An Instance on one runtime."""

    @abstractmethod
    def load_method(self, name: str) -> Execute: ...

    @abstractmethod
    def save_trace(self, trace: Path, debug_buffer: Path) -> None:
        """Writes `debug_buffer` only if values were captured."""

    def options_in_force(self) -> OptionValues:
        return {}


@dataclass
class _Session:
    program: LoadedProgram
    methods: dict[str, Execute] = field(default_factory=dict)
    load_seconds: float = 0.0
    last_outputs: Sequence[Any] = ()

    def load(self, method: str) -> None:
        if method not in self.methods:
            start = time.perf_counter()
            self.methods[method] = self.program.load_method(method)
            self.load_seconds += time.perf_counter() - start

    def call(self, call: Call) -> CallResult:
        self.load(call.method)
        inputs = call.inputs
        if isinstance(inputs, list):
            inputs = [each.after(self.last_outputs) if isinstance(each, NextToken) else each for each in inputs]
        start = time.perf_counter()
        outputs = self.methods[call.method](inputs)
        self.last_outputs = outputs
        return CallResult(seconds=time.perf_counter() - start, outputs=outputs if call.keeps_outputs else None)


class LocalTarget(Target):
    @abstractmethod
    def load(self, instance: Instance, calls: Sequence[Call], extensions: Extensions) -> LoadedProgram:
        """`calls` are all that the instance will get."""

    @abstractmethod
    def machine(self) -> Machine: ...

    def run(self, job: Job, scratch: Path) -> Outcome:
        calls_of: dict[Instance, list[Call]] = {}
        for call in job.calls:
            calls_of.setdefault(call.instance, []).append(call)
        sessions: dict[Instance, _Session] = {}
        calls, instances = {}, {}
        for call in progress.track(job.calls, job.description):
            instance = call.instance
            if instance not in sessions:
                sessions[instance] = self._start(instance, calls_of[instance], job.extensions)
            calls[call] = sessions[instance].call(call)
            if call is calls_of[instance][-1]:  # Free its memory before the next one is loaded.
                instances[instance] = _finish(sessions.pop(instance), calls_of[instance], scratch)
        return Outcome(calls=calls, instances=instances, machine=self.machine())

    def _start(self, instance: Instance, calls: Sequence[Call], extensions: Extensions) -> _Session:
        _log.debug("Loading %s on the %s runtime", instance.program.name, self.runtime)
        session = _Session(self.load(instance, calls, extensions))
        methods = dict.fromkeys(call.method for call in calls)
        if len(methods) > 1 and methods_sharing_state(read_program(instance.program)):
            for method in methods:
                session.load(method)
        return session


def _finish(session: _Session, calls: Sequence[Call], scratch: Path) -> InstanceResult:
    trace = debug_buffer = None
    if calls[0].instance.tracing is not Tracing.OFF:
        with atomic.writing_to(scratch):
            folder = Path(tempfile.mkdtemp(dir=scratch))
        session.program.save_trace(folder / "trace", folder / "values")
        _drop_warmup(folder / "trace", [call.is_warmup for call in calls])
        trace = _opened(folder / "trace", "the new trace")
        debug_buffer = _opened(folder / "values", "the new debug buffer")
    return InstanceResult(
        load_seconds=session.load_seconds,
        trace=trace,
        debug_buffer=debug_buffer,
        backend_options=session.program.options_in_force(),
    )


def _opened(path: Path, name: str) -> Blob | None:
    """Under a name for messages, since the path will be gone by the time that they are read."""
    return replace(open_blob(path), name=name) if path.exists() else None


def _drop_warmup(path: Path, is_warmup: list[bool]) -> None:
    """Take those runs out of a trace, and keep the loads."""
    if not any(is_warmup):
        return
    trace = read_trace(path.read_bytes())
    kept = np.ones(len(trace.blocks.name), bool)
    kept[trace.blocks.name == trace.strings.index(RUN_BLOCK.encode())] = np.logical_not(is_warmup)
    atomic.write(path, encode_trace(select_blocks(trace, kept)))
