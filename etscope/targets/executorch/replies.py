"""Read a process's answers to a script."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from etscope.capture.device import PeakMemory
from etscope.errors import Damage
from etscope.files import atomic
from etscope.support import progress
from etscope.targets.executorch.frames import Frame, Stream, Tag, read_frames
from etscope.targets.executorch.script import Command, Script
from etscope.targets.job import Call, CallResult, Instance, InstanceResult, Outcome
from etscope.targets.machine import Machine


@dataclass(kw_only=True)
class Stop(Exception):
    """The process did not finish `command`."""

    command: Command
    error: str = ""  # What the runtime returned, if it got that far.
    signal: int | None = None
    instruction: int | None = None
    # Whoever started the process adds these.
    status: int | None = None
    log: str = ""


class Replies:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._calls: dict[Call, CallResult] = {}
        self._load_nanoseconds = Counter[Instance]()
        self._resident: dict[tuple[Instance, Tag], int] = {}
        self._threads: int | None = None

    def read(self, stream: Stream) -> None:
        """Raises Stop."""
        frames = read_frames(stream)
        for command in progress.track(self._script.commands, self._script.job.description):
            try:
                self._take(command, *self._answer(command, frames))
            except (Damage, ValueError, LookupError):
                raise Stop(command=command, error="its answer is garbled") from None

    def outcome(self, machine: Machine) -> Outcome:
        instances = {instance: self._result(instance) for instance in self._script.calls_of}
        return Outcome(calls=self._calls, instances=instances, machine=replace(machine, threads=self._threads))

    def _answer(self, command: Command, frames: Iterator[Frame]) -> tuple[Frame, list[Any]]:
        """Return the frame that ends the command's answer, and the outputs before it."""
        outputs: list[Any] = []
        for frame in frames:
            match frame.tag:
                case Tag.DONE:
                    return frame, outputs
                case Tag.TENSOR | Tag.SCALAR:
                    outputs.append(frame.tensor() if frame.tag is Tag.TENSOR else json.loads(bytes(frame.data)))
                case Tag.TRACE | Tag.VALUES:
                    self._store(command.instance, frame)
                case Tag.FAILED:
                    raise Stop(command=command, error=bytes(frame.data).decode(errors="replace"))
                case Tag.CRASHED:
                    signal, instruction = frame.numbers
                    raise Stop(command=command, signal=signal, instruction=None if instruction < 0 else instruction)
        raise Stop(command=command)

    def _take(self, command: Command, done: Frame, outputs: list[Any]) -> None:
        nanoseconds, resident, threads = done.numbers
        self._threads = threads or self._threads
        self._resident[command.instance, command.frame.tag] = resident
        if command.call:
            kept = outputs if command.call.keeps_outputs else None
            self._calls[command.call] = CallResult(seconds=nanoseconds / 1e9, outputs=kept)
        elif command.frame.tag is Tag.LOAD:
            self._load_nanoseconds[command.instance] += nanoseconds

    def _store(self, instance: Instance, frame: Frame) -> None:
        files = self._script.trace_files[instance]
        path = files.trace if frame.tag is Tag.TRACE else files.debug_buffer
        with atomic.writing_to(path), open(path, "ab") as file:
            file.write(frame.data)

    def _result(self, instance: Instance) -> InstanceResult:
        files = self._script.trace_files.get(instance)
        trace, debug_buffer = files.finish(self._script.calls_of[instance]) if files else (None, None)
        return InstanceResult(
            load_seconds=self._load_nanoseconds[instance] / 1e9,
            trace=trace,
            debug_buffer=debug_buffer,
            memory=self._memory(instance),
        )

    def _memory(self, instance: Instance) -> PeakMemory | None:
        """A peak cannot be reset, so only the job's first instance has one of its own."""
        at_start, loaded, ran = (self._resident.get((instance, tag), 0) for tag in (Tag.START, Tag.LOAD, Tag.CLOSE))
        return PeakMemory(at_start=at_start, after_loading=loaded, after_running=ran) if at_start and ran else None
