"""Run a delegate's payload, or a whole program, on the reference runtime to see tensors that the device did not log."""

import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etscope.capture.opening import Capture
from etscope.errors import EtscopeError
from etscope.etdump.reader import read_trace
from etscope.extensions.backend_rules import check_options
from etscope.files.atomic import WriteError, writing_to
from etscope.files.blob import open_blob
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.numerics.runs import Run
from etscope.program.model import DelegateCall
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.loading import Program
from etscope.runtime.preparation import Resources, dim_orders
from etscope.runtime.tracer import Tracer
from etscope.support.caller import hint
from etscope.support.garbage import return_free_memory
from etscope.tensors.torch_bridge import from_torch

Lazy = Callable[[], torch.Tensor]


class CannotReplay(Exception):
    pass


class Spool:
    """Tensors parked on disk, so that memory holds only those in use."""

    def __init__(self) -> None:
        with writing_to(tempfile.gettempdir()):
            self._file = tempfile.TemporaryFile()

    def close(self) -> None:
        with suppress(OSError):  # A write that failed has been reported, and fails again here.
            self._file.close()

    def park(self, tensor: torch.Tensor) -> Lazy:
        with writing_to(tempfile.gettempdir()):
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(from_torch(tensor).data)
            self._file.flush()
        return partial(self._read, offset, tensor.shape, tensor.dtype)

    def _read(self, offset: int, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype)
        self._file.seek(offset)
        self._file.readinto(from_torch(tensor).data)
        return tensor


@dataclass(frozen=True)
class InnerTensor:
    debug_id: str
    load: Lazy


@dataclass(frozen=True)
class ReplayedDelegate:
    outputs: list[Any]
    inner: list[InnerTensor]


@dataclass(frozen=True)
class ReplayedProgram:
    outputs: list[list[Any]]  # Of each run.
    timings: Timings  # Its runs are the same ones, in order.


class _SpoolingContext(Context):
    spool: Spool
    heard: list[InnerTensor]

    @property
    def capturing(self) -> bool:
        return True

    def log_value(self, debug_id: str | int, value: torch.Tensor | list[torch.Tensor]) -> None:
        tensors = value if isinstance(value, list) else [value]
        self.heard += [InnerTensor(str(debug_id), self.spool.park(tensor)) for tensor in tensors]


def replay_delegate(
    capture: Capture, model: MethodModel, instruction: int, inputs: list[Any], spool: Spool
) -> ReplayedDelegate:
    """Run one delegate call on these inputs, or raise CannotReplay."""
    return_free_memory()  # The last delegate's weights, which were unpacked to float.
    with _explaining():
        backend, context = _loaded(capture, model, instruction)
        if any(value is None for value in inputs):
            raise CannotReplay("its inputs were not captured")
        context.spool = spool
        return ReplayedDelegate(backend.execute(inputs, context), context.heard)


def delegate_weights(capture: Capture, model: MethodModel, instruction: int) -> list[tuple[int | None, torch.Tensor]]:
    """Return the weights that a delegate call holds, or raise CannotReplay."""
    with _explaining():
        backend, _ = _loaded(capture, model, instruction)
        return list(backend.weights())


def _loaded(capture: Capture, model: MethodModel, instruction: int) -> tuple[Backend, _SpoolingContext]:
    if model.method is None:
        raise CannotReplay("the program was not given" + hint(" ({pte})"))
    call = model.method.instructions[instruction]
    assert isinstance(call, DelegateCall)
    delegate = model.method.delegates[call.delegate]
    backend_class = model.extensions.find("execution", delegate.backend)
    if backend_class is None:
        raise CannotReplay(f"the reference runtime has no {delegate.backend}")
    options = check_options(backend_class.name, backend_class.options, {})
    context = _SpoolingContext(
        options, capture.named_data, delegate.compile_specs, dim_orders=dim_orders(model.method, call)
    )
    context.heard = []
    backend = backend_class()
    backend.init(delegate.payload, context)
    return backend, context


@contextmanager
def _explaining() -> Iterator[None]:
    """Turn errors into CannotReplay. A payload comes from a file and a backend may be anyone's, so any can occur."""
    try:
        yield
    except WriteError:
        raise
    except EtscopeError as error:
        raise CannotReplay(error.cause) from error
    except Exception as error:
        raise CannotReplay(str(error).partition("\n")[0]) from error


def replay_program(profile: Profile, runs: Sequence[Run], *, with_tensors: bool) -> ReplayedProgram:
    """Make these runs on the reference runtime, in order."""
    capture = profile.capture
    parsed = capture.require_program("numerics with no captured tensors")
    program = Program(parsed, Resources(parsed.name, capture.named_data, profile.extensions))
    tracer = Tracer(tensors="all" if with_tensors else "off")
    names = [run.reference.method for run in runs]
    methods = {name: program.load_method(name, tracer=tracer) for name in dict.fromkeys(names)}
    outputs = [methods[run.reference.method].execute(run.reference.positional(run.inputs)) for run in runs]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        trace_path, buffer_path = Path(folder, "trace"), Path(folder, "values")
        tracer.save(trace_path, buffer_path)
        trace = read_trace(trace_path)
        replayed = replace(
            capture,
            trace=trace,
            process_of_block=np.zeros(len(trace.blocks.name), int),
            manifest=None,
            debug_buffer=open_blob(buffer_path) if buffer_path.exists() else None,
        )
    return ReplayedProgram(outputs, Timings(replayed, profile.models, names, profile.extensions))
