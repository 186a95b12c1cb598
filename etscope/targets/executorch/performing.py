"""Carry out a script with ExecuTorch's Python API. Only the worker process imports this."""

import json
import os
import re
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import torch
from executorch.extension.pybindings import portable_lib
from executorch.runtime import Runtime

from etscope.program.model import Program, Tensor
from etscope.program.reader import read_program
from etscope.targets.executorch.frames import AS_EXPORTED, NEXT_TOKEN, Frame, Sharing, Tag, read_frames
from etscope.targets.executorch.kernel_libraries import load_callers_libraries, load_wheels_libraries
from etscope.targets.executorch.worker import NO_TRACER, Order
from etscope.targets.traces import TraceFiles
from etscope.targets.values import NextToken, best_token
from etscope.tensors.data import dense_strides
from etscope.tensors.torch_bridge import from_torch, to_torch

_CHANNELS_LAST = (0, 2, 3, 1)
# This release's Python API refuses any other order, so the same bytes go as contiguous ones. Later ones go by value.
_TAKES_BYTES_AS_THEY_LIE = version("executorch").startswith("1.5.")


def perform(order: Order) -> None:
    with open(order.script, "rb") as script:
        frames = list(read_frames(script))
    paths = dict.fromkeys(_paths(frame)[0] for frame in frames if frame.tag is Tag.OPEN)
    programs = {path: read_program(path) for path in paths}
    load_callers_libraries(order.libraries)
    load_wheels_libraries(method for program in programs.values() for method in program.methods.values())
    with open(order.replies, "ab") as replies:
        performer = _Performer([frame for frame in frames if frame.tag is Tag.TENSOR], programs, replies)
        try:
            for frame in frames:
                performer.do(frame)
        except RuntimeError as error:
            performer.say(Frame(Tag.FAILED, data=str(error).encode()))


def _paths(frame: Frame) -> list[str]:
    return list(map(os.fsdecode, bytes(frame.data).split(b"\0")))


class _WorkerInstance:
    def __init__(self, frame: Frame, parsed: Program) -> None:
        _, tracing, sharing, self._debug_bytes = frame.numbers
        self.parsed = parsed
        self.methods: dict[str, Callable[[list[Any]], Sequence[Any]]] = {}
        self.last_outputs: Sequence[Any] = ()
        # `Program` lays all the methods over one set of arenas, where one tramples another's state. `Module` gives
        # each its own, as an application gets, but cannot share the state that is meant to be.
        self.is_module = sharing == Sharing.APART
        load = portable_lib._load_for_executorch if self.is_module else Runtime.get().load_program
        path, *weights = _paths(frame)
        options = {"data_path": weights[0]} if weights else {}
        try:
            self._loaded = load(path, enable_etdump=bool(tracing), debug_buffer_size=self._debug_bytes, **options)
        except TypeError:
            raise RuntimeError(NO_TRACER) from None

    def load(self, name: str) -> None:
        if self.is_module:  # It loads a method in its first call.
            self.methods[name] = partial(self._loaded.run_method, name)
        else:
            self.methods[name] = self._loaded.load_method(name).execute

    def save(self, files: TraceFiles) -> None:
        debug_buffer = str(files.debug_buffer) if self._debug_bytes else None
        with suppress(RuntimeError):  # The caller sees what is missing.
            self._loaded.write_etdump_result_to_file(str(files.trace), debug_buffer)


class _Performer:
    def __init__(self, tensors: list[Frame], programs: dict[str, Program], replies: BinaryIO) -> None:
        self._tensors = tensors
        self._programs = programs
        self._replies = replies
        self._instances: dict[int, _WorkerInstance] = {}

    def say(self, frame: Frame) -> None:
        self._replies.writelines(frame.chunks())
        self._replies.flush()

    def do(self, frame: Frame) -> None:
        steps = {
            Tag.START: self._start,
            Tag.OPEN: self._open,
            Tag.LOAD: self._load,
            Tag.CALL: self._call,
            Tag.CLOSE: self._close,
        }
        if frame.tag in steps:
            steps[frame.tag](frame)

    def _done(self, nanoseconds: int = 0, resident: int = 0, threads: int = 0) -> None:
        self.say(Frame(Tag.DONE, [nanoseconds, resident, threads]))

    def _start(self, frame: Frame) -> None:
        default = _default_threads()
        portable_lib._unsafe_reset_threadpool(frame.numbers[0] or default)
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_bytes(b"5")  # The peak starts again from here.
        self._done(resident=_peak_bytes(), threads=portable_lib._threadpool_get_thread_count())

    def _open(self, frame: Frame) -> None:
        self._instances[frame.numbers[0]] = _WorkerInstance(frame, self._programs[_paths(frame)[0]])
        self._done()

    def _load(self, frame: Frame) -> None:
        instance = self._instances[frame.numbers[0]]
        start = time.perf_counter_ns()
        instance.load(bytes(frame.data).decode())
        self._done(0 if instance.is_module else time.perf_counter_ns() - start, _peak_bytes())

    def _call(self, frame: Frame) -> None:
        number, keeps_outputs, *numbers = frame.numbers
        instance = self._instances[number]
        method = instance.parsed.methods[bytes(frame.data).decode()]
        specs = [method.values[index] for index in method.inputs]
        inputs = list(map(partial(self._input, instance), numbers, specs))
        start = time.perf_counter_ns()
        outputs = instance.methods[method.name](inputs)
        nanoseconds = time.perf_counter_ns() - start
        instance.last_outputs = outputs
        for output in outputs if keeps_outputs else ():
            if isinstance(output, torch.Tensor):
                self.say(Frame.of_tensor(from_torch(output), range(output.dim())))
            else:
                self.say(Frame(Tag.SCALAR, data=json.dumps(output).encode()))
        self._done(nanoseconds)

    def _close(self, frame: Frame) -> None:
        resident = _peak_bytes()
        instance = self._instances.pop(frame.numbers[0])
        if frame.data:
            instance.save(TraceFiles(Path(os.fsdecode(bytes(frame.data)))))
        self._done(resident=resident)

    def _input(self, instance: _WorkerInstance, number: int, spec: Any) -> Any:
        if number == AS_EXPORTED:
            return spec
        assert isinstance(spec, Tensor)
        if number == NEXT_TOKEN:
            token = NextToken(dtype=spec.dtype, rank=len(spec.shape))
            return to_torch(token.holding(best_token(instance.last_outputs[0]))).clone()
        value = to_torch(self._tensors[number].tensor())
        # Copy it, since a method may change its inputs.
        laid_out = torch.empty_permuted(value.shape, spec.dim_order, dtype=value.dtype).copy_(value)
        if spec.dim_order == _CHANNELS_LAST or not _TAKES_BYTES_AS_THEY_LIE:
            return laid_out
        return laid_out.as_strided(value.shape, dense_strides(tuple(value.shape)))


@cache
def _default_threads() -> int:
    """Return the pool's size before any job has set it. Where the worker cannot fork, its jobs share one pool."""
    return int(portable_lib._threadpool_get_thread_count())


def _peak_bytes() -> int:
    """Return the peak resident memory, or 0 where a job has no process of its own to measure."""
    status = Path("/proc/self/status").read_bytes() if sys.platform == "linux" else b""
    match = re.search(rb"VmHWM:\s*(\d+) kB", status)
    return int(match[1]) * 1024 if match else 0
