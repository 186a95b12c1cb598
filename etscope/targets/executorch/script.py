"""A job as the frames that tell a process what to do. All that can be checked without running is checked here."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from etscope.files.blob import Blob
from etscope.program.external import read_external_weights
from etscope.program.model import Method, Program, Tensor
from etscope.program.reader import read_program
from etscope.program.signature import check_values, method_named
from etscope.program.state import methods_sharing_state, mutable_buffers
from etscope.targets.executorch.debug_buffer import debug_buffer_bytes
from etscope.targets.executorch.frames import AS_EXPORTED, NEXT_TOKEN, Frame, Sharing, Tag
from etscope.targets.job import Call, Instance, Job, Tracing, loaded_first
from etscope.targets.traces import TraceFiles
from etscope.targets.values import NextToken, as_data

PathsOf = Callable[[Instance], Sequence[str]]  # Where the process finds an instance's program, and then its weights.


@dataclass(frozen=True, kw_only=True)
class Command:
    """A frame that gets an answer, and what it is about."""

    frame: Frame
    instance: Instance
    method: Method | None = None
    call: Call | None = None


class Script:
    def __init__(self, job: Job, paths_of: PathsOf, scratch: Path, threads: int | None) -> None:
        self.job = job
        self.calls_of = job.by_instance()
        self.program_of: Callable[[Blob], Program] = cache(read_program)
        self.trace_files = {
            instance: TraceFiles.new_in(scratch) for instance in self.calls_of if instance.tracing is not Tracing.OFF
        }
        self._paths_of = paths_of
        self._numbers = {instance: number for number, instance in enumerate(self.calls_of)}
        self._tensors: list[Frame] = []
        self._inputs: dict[tuple[int, Method], list[int]] = {}
        start = Command(frame=Frame(Tag.START, [threads or 0]), instance=job.calls[0].instance)
        self.commands = [start, *self._commands()]

    def chunks(self) -> list[bytes | memoryview]:
        frames = [*self._tensors, *(command.frame for command in self.commands), Frame(Tag.END)]
        return [chunk for frame in frames for chunk in frame.chunks()]

    def tensors_of(self, command: Command) -> list[Frame | None]:
        """Return a call's inputs, with None for any that is not a given tensor."""
        return [self._tensors[number] if number >= 0 else None for number in command.frame.numbers[2:]]

    def _commands(self) -> Iterator[Command]:
        loaded: set[tuple[Instance, str]] = set()
        for call in self.job.calls:
            instance = call.instance
            calls = self.calls_of[instance]
            to_load = [call.method]
            if call is calls[0]:
                yield self._open(instance)
                to_load = loaded_first(calls) or to_load
            for name in to_load:
                if (instance, name) not in loaded:
                    loaded.add((instance, name))
                    yield self._on_method(Tag.LOAD, instance, name)
            yield self._call(call)
            if call is calls[-1]:  # Free its memory before the next one is loaded.
                files = self.trace_files.get(instance)
                folder = os.fsencode(files.folder) if files else b""
                yield Command(frame=Frame(Tag.CLOSE, [self._numbers[instance]], folder), instance=instance)

    def _open(self, instance: Instance) -> Command:
        program = self.program_of(instance.program)
        called = [method_named(program, call.method) for call in self.calls_of[instance]]
        weights = read_external_weights(instance.data)
        weights.require_fit(program, self.job.extensions)
        for method in dict.fromkeys(called):
            weights.require_all_of(method, program, self.job.extensions)
        debug_bytes = debug_buffer_bytes(program, called) if instance.tracing.captures_values else 0
        level = list(Tracing).index(instance.tracing)
        numbers = [self._numbers[instance], level, _sharing(program, set(called)), debug_bytes]
        paths = b"\0".join(map(os.fsencode, self._paths_of(instance)))
        return Command(frame=Frame(Tag.OPEN, numbers, paths), instance=instance)

    def _call(self, call: Call) -> Command:
        program = self.program_of(call.instance.program)
        method = method_named(program, call.method)
        key = id(call.inputs), method  # The job keeps the inputs alive, and most calls repeat them.
        if key not in self._inputs:
            given = as_data(call.inputs)
            examples = [value.holding(0) if isinstance(value, NextToken) else value for value in given]
            check_values(method, method.inputs, examples, program.name)
            specs = [method.values[index] for index in method.inputs]
            self._inputs[key] = list(map(self._input_number, given, specs))
        return self._on_method(Tag.CALL, call.instance, call.method, [call.keeps_outputs, *self._inputs[key]], call)

    def _input_number(self, value: Any, spec: Any) -> int:
        if isinstance(value, NextToken):
            return NEXT_TOKEN
        if not isinstance(spec, Tensor):
            return AS_EXPORTED
        self._tensors.append(Frame.of_tensor(value, spec.dim_order))
        return len(self._tensors) - 1

    def _on_method(
        self, tag: Tag, instance: Instance, name: str, numbers: Sequence[int] = (), call: Call | None = None
    ) -> Command:
        frame = Frame(tag, [self._numbers[instance], *numbers], name.encode())
        method = method_named(self.program_of(instance.program), name)
        return Command(frame=frame, instance=instance, method=method, call=call)


def _sharing(program: Program, called: set[Method]) -> Sharing:
    if len(called) == 1:
        return Sharing.NOTHING
    if methods_sharing_state(program):
        return Sharing.SHARED
    return Sharing.APART if any(map(mutable_buffers, called)) else Sharing.NOTHING
