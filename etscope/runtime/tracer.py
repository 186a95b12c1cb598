"""Record what the reference runtime does. During a run it only appends plain values; the ETDump is made afterwards."""

import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from etscope.errors import UsageError
from etscope.etdump import trace as etdump
from etscope.etdump.trace import Origin, ValueKind
from etscope.etdump.writer import encode_trace
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.tensors.torch_bridge import from_torch

TENSOR_MODES = ("off", "outputs", "all")
_TENSOR_ALIGNMENT = 64
_SCALAR_KINDS = {bool: ValueKind.BOOL, int: ValueKind.INT, float: ValueKind.DOUBLE, type(None): ValueKind.NULL}


@dataclass(frozen=True, eq=False)
class Labels:
    """For each instruction of a method, the name of its wrapping event and of its kernel's, if it has one."""

    calls: list[str]
    natives: list[str | None]


@dataclass
class Block:
    """Instruction `path[i]` ran from `stamps[i]` to `stamps[i + 1]`."""

    name: str
    labels: Labels | None = None
    path: Any = field(default_factory=list)
    stamps: Any = field(default_factory=list)
    # (instructions finished so far, name, origin, instruction, metadata, start, end)
    events: list[tuple[int, str | int, Origin, int, bytes, int, int]] = field(default_factory=list)
    values: list[tuple[Any, ...]] = field(default_factory=list)
    allocations: list[tuple[str, int]] = field(default_factory=list)


class Tracer:
    """Pass one to `load_method`, run, then `save`. Methods may share one, but not from several threads at once.

    `tensors` is "off", "outputs" or "all", and may be changed between runs. `tensor_filter(instruction, name)` says
    which operators' and delegates' tensors to keep. `clock` returns nanoseconds. `allocations` logs the memory that
    each load takes; it is off by default because ExecuTorch's Inspector cannot open a trace with allocation events.
    """

    def __init__(
        self,
        *,
        tensors: str = "off",
        tensor_filter: Callable[[int, str], bool] | None = None,
        clock: Callable[[], int] = time.perf_counter_ns,
        allocations: bool = False,
    ) -> None:
        self.tensors, self.clock = tensors, clock
        self._filter, self._logs_allocations = tensor_filter, allocations
        self._blocks: list[Block] = []
        self._open: Block | None = None
        self._spool: IO[bytes] | None = None

    @property
    def tensors(self) -> str:
        return self._tensors

    @tensors.setter
    def tensors(self, mode: str) -> None:
        if mode not in TENSOR_MODES:
            raise UsageError("tensors", f"{mode!r} is not a capture mode", f"Choose one of {', '.join(TENSOR_MODES)}.")
        self._tensors = mode

    @contextmanager
    def span(self, name: str) -> Iterator[None]:
        """Time a stretch of the application's own code, inside or around runs."""
        start = self.clock()
        try:
            yield
        finally:
            end = self.clock()
            if self._open is None and (not self._blocks or self._blocks[-1].name != "Spans"):
                self._blocks.append(Block("Spans"))
            block = self._open or self._blocks[-1]
            block.events.append((max(len(block.stamps) - 1, 0), name, Origin.RUNTIME, -1, b"", start, end))

    def save(self, path: PathLike, debug_buffer: PathLike | None = None) -> None:
        """Write the ETDump, and any captured tensors to `debug_buffer`: by default `debug.bin` beside it."""
        data = encode_trace(_Columns(self._blocks).trace(str(path)))
        if self._spool is not None:
            with atomic.replacing(debug_buffer or Path(path).with_name("debug.bin")) as file:
                self._spool.seek(0)
                shutil.copyfileobj(self._spool, file)
        atomic.write(path, data)

    @contextmanager
    def _block(self, name: str, labels: Labels | None = None) -> Iterator[Block]:
        outer, self._open = self._open, Block(name, labels)
        self._blocks.append(block := self._open)
        try:
            yield block
        finally:
            self._open = outer
            block.stamps = np.array(block.stamps, np.int64)
            if not self._logs_allocations:
                block.allocations = []

    def _wants(self, instruction: int, name: str) -> bool:
        return self._tensors == "all" and (self._filter is None or self._filter(instruction, name))

    def _log_value(
        self, instruction: int, value: Any, inner: str | int | None = None, *, is_output: bool = False
    ) -> None:
        block = self._open
        assert block is not None
        if isinstance(value, list | tuple):
            described = [(ValueKind.TENSOR_LIST, item, *self._store(tensor)) for item, tensor in enumerate(value)]
        elif isinstance(value, torch.Tensor):
            described = [(ValueKind.TENSOR, 0, *self._store(value))]
        else:
            kind = _SCALAR_KINDS.get(type(value), ValueKind.NULL)
            described = [
                (kind, 0, value if isinstance(value, int) else 0, value if isinstance(value, float) else 0.0, 0, (), ())
            ]
        for each in described:
            block.values.append((len(block.stamps) - 1, len(block.events), inner, instruction, is_output, *each))

    def _store(self, tensor: torch.Tensor) -> tuple[int, float, int, tuple[int, ...], tuple[int, ...]]:
        stored, offset = from_torch(tensor), -1
        try:
            if self._spool is None:
                self._spool = tempfile.TemporaryFile()
                weakref.finalize(self, self._spool.close)
            if len(stored.data):
                self._spool.write(bytes(-self._spool.tell() % _TENSOR_ALIGNMENT))
                offset = self._spool.tell()
                self._spool.write(stored.data)
        except OSError as error:
            raise UsageError(
                "tensor capture",
                f"cannot write ({error.strerror})",
                "Free some space, or point TMPDIR at another disk.",
            ) from None
        return offset, 0.0, stored.dtype.code, stored.shape, stored.strides


def origin_of(debug_id: str | int | None) -> Origin:
    return (
        Origin.RUNTIME
        if debug_id is None
        else Origin.DELEGATE_BY_NUMBER
        if isinstance(debug_id, int)
        else Origin.DELEGATE_BY_NAME
    )


class _Columns:
    def __init__(self, blocks: list[Block]) -> None:
        self._blocks = blocks
        self._strings: dict[bytes, int] = {}
        self._shapes: dict[tuple[int, ...], int] = {}
        self._label_codes: dict[Labels, np.ndarray] = {}

    def trace(self, name: str) -> etdump.Trace:
        profile, values, written = [], [], 0
        for number, block in enumerate(self._blocks):
            events, order_keys = self._events(number, block)
            profile.append(events)
            for (
                step,
                events_before,
                inner,
                instruction,
                is_output,
                kind,
                item,
                integer,
                real,
                dtype,
                shape,
                strides,
            ) in block.values:
                before = written + int(order_keys.searchsorted(_order(step, events_before)))
                shapes = (self._shapes.setdefault(each, len(self._shapes)) if each else -1 for each in (shape, strides))
                values.append(
                    (
                        number,
                        before,
                        self._code(inner),
                        origin_of(inner),
                        instruction,
                        kind,
                        is_output,
                        item,
                        integer,
                        real,
                        dtype,
                        *shapes,
                    )
                )
            written += len(order_keys)
        allocated = [
            (number, index, *each)
            for number, block in enumerate(self._blocks)
            for index, each in enumerate(block.allocations)
        ]
        blocks = etdump.from_rows(etdump.Blocks, [(self._code(block.name), -1) for block in self._blocks])
        allocators = etdump.from_rows(
            etdump.Allocators, [(number, self._code(label)) for number, _, label, _ in allocated]
        )
        allocations = etdump.from_rows(
            etdump.Allocations, [(number, index + 1, size) for number, index, _, size in allocated]
        )
        events, debug = etdump.concatenate(etdump.ProfileEvents, profile), etdump.from_rows(etdump.DebugValues, values)
        return etdump.Trace(
            name, list(self._strings), list(self._shapes), blocks, events, debug, allocations, allocators
        )

    def _code(self, text: str | int | bytes | None) -> int:
        if text is None or text == b"":
            return -1
        return self._strings.setdefault(text if isinstance(text, bytes) else str(text).encode(), len(self._strings))

    def _events(self, number: int, block: Block) -> tuple[etdump.ProfileEvents, np.ndarray]:
        """A block's events with each child before its parent, and the keys that put them in that order."""
        rows = [
            (number, self._code(name), origin, 0, at, self._code(metadata), start, end)
            for _, name, origin, at, metadata, start, end in block.events
        ]
        parts = [etdump.from_rows(etdump.ProfileEvents, rows)]
        keys = [np.array([_order(event[0], index) for index, event in enumerate(block.events)], np.int64)]
        if block.labels is not None:
            if block.labels not in self._label_codes:
                self._label_codes[block.labels] = np.array(
                    [list(map(self._code, each)) for each in (block.labels.natives, block.labels.calls)], np.int32
                )
            path = np.array(block.path, np.int32)[: len(block.stamps) - 1]
            for level, codes in enumerate(self._label_codes[block.labels][:, path]):
                steps = np.flatnonzero(codes >= 0)
                zeros = np.zeros(len(steps), np.int32)
                parts.append(
                    etdump.ProfileEvents(
                        zeros + number,
                        codes[steps],
                        zeros,
                        zeros,
                        path[steps],
                        zeros - 1,
                        block.stamps[steps],
                        block.stamps[steps + 1],
                    )
                )
                keys.append(_order(steps + 1, level - 2))
        joined, order = etdump.concatenate(etdump.ProfileEvents, parts), np.argsort(np.concatenate(keys))
        return etdump.ProfileEvents(*(column[order] for column in vars(joined).values())), np.concatenate(keys)[order]


def _order(step: Any, within: int) -> Any:
    return (step << 32) + within
