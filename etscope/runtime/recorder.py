"""What a Tracer has seen. A run only appends to lists here; `trace_building` makes the ETDump afterwards."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
import torch

from etscope.errors import UsageError
from etscope.etdump.trace import ValueKind
from etscope.tensors.torch_bridge import from_torch

_SPANS_BLOCK = "Spans"  # Holds the application's spans that end outside any load or run.
_NO_INSTRUCTION = -1
_TENSOR_ALIGNMENT = 64  # As in the real runtime's debug buffer.
_EMPTY_TENSOR_OFFSET = -1


@dataclass(frozen=True, eq=False)
class Labels:
    """For each instruction of a method, the name of its wrapping event and of its kernel's, if it has one."""

    calls: list[str]
    natives: list[str | None]


# Event and Value are made while a run is being timed, so they are not frozen: that makes construction slower.
@dataclass(slots=True, kw_only=True)
class RecorderEvent:
    """A timed event other than an instruction, for which a block's stamps are enough."""

    name: str | int
    start: int
    end: int
    steps_done: int = 0  # How many instructions of the run had finished when it was logged.
    instruction: int = 0
    by_delegate: bool = False
    metadata: bytes = b""


@dataclass(slots=True, kw_only=True)
class RecorderValue:
    """A logged scalar or tensor, or one item of a list of tensors."""

    steps_done: int
    events_before: int  # How many events its block had when it was logged.
    instruction: int
    debug_id: str | int | None  # Given if it is from inside a delegate.
    is_output: bool
    kind: ValueKind = ValueKind.NULL
    item: int = 0  # Its position in a list.
    integer: int = 0  # An int or a bool, or a tensor's offset in the debug buffer.
    real: float = 0.0
    dtype: int = 0
    shape: tuple[int, ...] = ()
    strides: tuple[int, ...] = ()


@dataclass
class RecorderBlock:
    """One load or one run. Instruction `path[i]` ran from `stamps[i]` to `stamps[i + 1]`."""

    name: str
    labels: Labels | None = None
    path: Sequence[int] = ()
    stamps: Any = field(default_factory=list)  # A list while the block is open, then an array, which is smaller.
    events: list[RecorderEvent] = field(default_factory=list)
    values: list[RecorderValue] = field(default_factory=list)
    allocations: dict[str, int] = field(default_factory=dict)  # Bytes, by the allocator's name.

    def steps_done(self) -> int:
        return len(self.stamps) - 1 if len(self.stamps) else 0


class DebugBuffer:
    """Captured tensors, streamed to a temporary file so that they need not fit in memory."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None

    def append(self, data: bytes | memoryview) -> int:
        """Write the data, and return its offset."""
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()
                weakref.finalize(self, self._file.close)
            if not len(data):
                return _EMPTY_TENSOR_OFFSET
            self._file.write(bytes(-self._file.tell() % _TENSOR_ALIGNMENT))
            offset = self._file.tell()
            self._file.write(data)
            return offset
        except OSError as error:
            remedy = "Free some space, or point TMPDIR at another disk."
            raise UsageError("tensor capture", f"cannot write ({error.strerror})", remedy) from None

    @property
    def has_tensors(self) -> bool:
        return self._file is not None

    def write(self, target: IO[bytes]) -> None:
        assert self._file is not None
        self._file.seek(0)
        try:
            shutil.copyfileobj(self._file, target)
        finally:
            self._file.seek(0, os.SEEK_END)


@dataclass(kw_only=True, eq=False)
class Recorder:
    """The side of a Tracer that the interpreter and `Context` write to."""

    clock: Callable[[], int]
    tensors: str
    tensor_filter: Callable[[int, str], bool] | None
    logs_allocations: bool
    blocks: list[RecorderBlock] = field(default_factory=list)
    open_block: RecorderBlock | None = None
    debug_buffer: DebugBuffer = field(default_factory=DebugBuffer)

    @contextmanager
    def block(self, name: str, labels: Labels | None = None) -> Iterator[RecorderBlock]:
        """Blocks can nest, since a backend or an operator may run another method."""
        outer = self.open_block
        block = RecorderBlock(name, labels)
        self.blocks.append(block)
        self.open_block = block
        try:
            yield block
        finally:
            self.open_block = outer
            block.stamps = np.array(block.stamps, np.int64)

    def log_span(self, name: str, start: int, end: int) -> None:
        block = self.open_block or self._spans_block()
        span = RecorderEvent(
            name=name, start=start, end=end, steps_done=block.steps_done(), instruction=_NO_INSTRUCTION
        )
        block.events.append(span)

    def wants_tensors_of(self, instruction: int, name: str) -> bool:
        return self.tensors == "all" and (self.tensor_filter is None or self.tensor_filter(instruction, name))

    def log_value(
        self, instruction: int, value: Any, debug_id: str | int | None = None, *, is_output: bool = False
    ) -> None:
        block = self.open_block
        assert block is not None
        is_list = isinstance(value, (list, tuple))
        for position, item in enumerate(value if is_list else (value,)):
            logged = RecorderValue(
                steps_done=block.steps_done(),
                events_before=len(block.events),
                instruction=instruction,
                debug_id=debug_id,
                is_output=is_output,
                item=position,
            )
            if is_list:
                self._keep_tensor(logged, item, ValueKind.TENSOR_LIST)
            elif isinstance(item, torch.Tensor):
                self._keep_tensor(logged, item, ValueKind.TENSOR)
            else:
                _keep_scalar(logged, item)
            block.values.append(logged)

    def _keep_tensor(self, logged: RecorderValue, tensor: torch.Tensor, kind: ValueKind) -> None:
        stored = from_torch(tensor)
        logged.kind = kind
        logged.integer = self.debug_buffer.append(stored.data)
        logged.dtype = stored.dtype.code
        logged.shape = stored.shape
        logged.strides = stored.strides

    def _spans_block(self) -> RecorderBlock:
        if not self.blocks or self.blocks[-1].name != _SPANS_BLOCK:
            self.blocks.append(RecorderBlock(_SPANS_BLOCK))
        return self.blocks[-1]


def _keep_scalar(logged: RecorderValue, scalar: Any) -> None:
    """Anything but a number stays null."""
    if isinstance(scalar, int):
        logged.kind = ValueKind.BOOL if isinstance(scalar, bool) else ValueKind.INT
        logged.integer = scalar
    elif isinstance(scalar, float):
        logged.kind = ValueKind.DOUBLE
        logged.real = scalar
