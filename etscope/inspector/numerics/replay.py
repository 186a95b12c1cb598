"""Run a delegate's payload, or a whole program, on the reference runtime to see tensors that the device did not log."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from etscope.capture.opening import Capture
from etscope.errors import EtscopeError
from etscope.etdump.reader import read_trace
from etscope.extensions.backend_rules import check_options
from etscope.files.blob import open_blob
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.timings import Timings
from etscope.program.model import DelegateCall
from etscope.runtime.delegates import Context
from etscope.runtime.loading import Program
from etscope.runtime.preparation import Resources, dim_orders
from etscope.runtime.tracer import Tracer
from etscope.tensors.torch_bridge import from_torch

Lazy = Callable[[], torch.Tensor]


class CannotReplay(Exception):
    pass


class Spool:
    """Tensors parked on disk, so that memory holds only those in use."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()

    def close(self) -> None:
        self._file.close()

    def park(self, tensor: torch.Tensor) -> Lazy:
        offset = self._file.seek(0, 2)
        self._file.write(from_torch(tensor).data)
        return partial(self._read, offset, tensor.shape, tensor.dtype)

    def _read(self, offset: int, shape: torch.Size, dtype: torch.dtype) -> torch.Tensor:
        tensor = torch.empty(shape, dtype=dtype)
        self._file.seek(offset)
        self._file.readinto(from_torch(tensor).data)
        return tensor


class _Listening(Context):
    spool: Spool
    heard: list[tuple[str, Lazy]]

    @property
    def capturing(self) -> bool:
        return True

    def log_value(self, debug_id: str | int, value: torch.Tensor | list[torch.Tensor]) -> None:
        self.heard += [
            (str(debug_id), self.spool.park(each)) for each in (value if isinstance(value, list) else [value])
        ]


def replay_delegate(
    capture: Capture, model: MethodModel, instruction: int, inputs: list[Any], spool: Spool
) -> tuple[list[Any], list[tuple[str, Lazy]]]:
    """The delegate's outputs and inner values."""
    if model.method is None:
        raise CannotReplay("the program was not given (--pte)")
    call = model.method.instructions[instruction]
    assert isinstance(call, DelegateCall)
    delegate = model.method.delegates[call.delegate]
    if (kind := model.extensions.find("execution", delegate.backend)) is None:
        raise CannotReplay(f"the reference runtime has no {delegate.backend}")
    if any(value is None for value in inputs):
        raise CannotReplay("its inputs were not captured")
    context = _Listening(
        check_options(kind.name, kind.options, {}),
        capture.named_data,
        delegate.compile_specs,
        dim_orders=dim_orders(model.method, call),
    )
    context.spool, context.heard = spool, []
    try:
        backend = kind()
        backend.init(delegate.payload, context)
        return backend.execute(inputs, context), context.heard
    except Exception as error:
        raise CannotReplay(
            error.cause if isinstance(error, EtscopeError) else (str(error).splitlines() or [""])[0]
        ) from error


def replay_program(capture: Capture, models: Mapping[str, MethodModel], method: str, runs: list[list[Any]]) -> Timings:
    """The trace that the program makes here on these inputs, with every tensor."""
    program, tracer = capture.require_program("numerics with no captured tensors"), Tracer(tensors="all")
    loaded = Program(program, Resources(program.name, capture.named_data, models[method].extensions)).load_method(
        method, tracer=tracer
    )
    for inputs in runs:
        loaded.execute(inputs)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        tracer.save(Path(folder, "trace.etdp"))
        trace, buffer = read_trace(Path(folder, "trace.etdp")), Path(folder, "debug.bin")
        made = replace(capture, trace=trace, process_of_block=np.zeros(len(trace.blocks.name), int), manifest=None)
        made = replace(made, debug_buffer=open_blob(buffer) if buffer.exists() else None)
    return Timings(made, models, [method])
