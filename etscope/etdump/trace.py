"""A trace as columns. Text is held as codes into `Trace.strings`, with -1 for none."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from etscope.tensors import dtypes
from etscope.tensors.data import TensorType

# The names that the runtime gives its own blocks and events.
RUN_BLOCK = "Execute"
LOAD_BLOCK = "Default"
WHOLE_RUN = "Method::execute"
LOAD_METHOD = "Program::load_method"
INIT_METHOD = "Method::init"
OPERATOR_CALL = "OPERATOR_CALL"
DELEGATE_CALL = "DELEGATE_CALL"
JUMP_CALL = "JF_CALL"
MOVE_CALL = "MOVE_CALL"
FREE_CALL = "FREE_CALL"
INSTRUCTION_CALLS = (OPERATOR_CALL, DELEGATE_CALL, JUMP_CALL, MOVE_CALL, FREE_CALL)
NATIVE_PREFIX = "native_call_"
# A kernel that a library registers by hand logs its operator's full name. `Method::execute` has no overload.
_REGISTERED_KERNEL = re.compile(r"\w+::\w+\.\w+")
FOLDED_SUFFIX = " (folded)"  # The reference runtime computed this instruction once, at load.


class EventOrigin(IntEnum):
    """Who logged an event. A delegate's numeric id is held in `name` as its digits."""

    RUNTIME = 0
    DELEGATE_BY_NAME = 1
    DELEGATE_BY_NUMBER = 2


class ValueKind(IntEnum):
    """The format's own numbers. Scalars come before tensors."""

    NULL = 0
    INT = 1
    BOOL = 2
    FLOAT = 3
    DOUBLE = 4
    TENSOR = 5
    TENSOR_LIST = 6
    STRING = 7


def _column(dtype: str) -> Any:
    return field(default_factory=lambda: np.zeros(0, dtype), metadata={"dtype": dtype})


@dataclass
class ProfileEvents:
    """One row per timed span, in the order written: a child comes before its parent."""

    block: np.ndarray = _column("i4")
    name: np.ndarray = _column("i4")
    origin: np.ndarray = _column("i1")
    chain: np.ndarray = _column("i4")
    instruction: np.ndarray = _column("i4")
    metadata: np.ndarray = _column("i4")
    start: np.ndarray = _column("i8")
    end: np.ndarray = _column("i8")


@dataclass
class DebugValues:
    """One row per logged value. A tensor list has a row per tensor, with `item` counting from 0."""

    block: np.ndarray = _column("i4")
    before: np.ndarray = _column("i8")  # The profile event that was written next.
    name: np.ndarray = _column("i4")
    origin: np.ndarray = _column("i1")
    instruction: np.ndarray = _column("i4")
    kind: np.ndarray = _column("i1")
    is_output: np.ndarray = _column("?")
    item: np.ndarray = _column("i4")
    integer: np.ndarray = _column("i8")  # An int or a bool, or a tensor's offset in the debug buffer.
    real: np.ndarray = _column("f8")
    dtype: np.ndarray = _column("i1")
    sizes: np.ndarray = _column("i4")  # Codes into `Trace.shapes`, like `strides`; -1 for a scalar.
    strides: np.ndarray = _column("i4")


@dataclass
class AllocationEvents:
    block: np.ndarray = _column("i4")
    allocator: np.ndarray = _column("i4")  # Counts the block's allocators from 1.
    size: np.ndarray = _column("i8")


@dataclass
class Allocators:
    block: np.ndarray = _column("i4")
    name: np.ndarray = _column("i4")


@dataclass
class Blocks:
    """One row per run, or load of a method. The `block` column of the other tables is an index into these."""

    name: np.ndarray = _column("i4")
    bundled_input: np.ndarray = _column("i4")


@dataclass
class Trace:
    name: str
    strings: list[bytes] = field(default_factory=list)
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    blocks: Blocks = field(default_factory=Blocks)
    profile: ProfileEvents = field(default_factory=ProfileEvents)
    debug: DebugValues = field(default_factory=DebugValues)
    allocations: AllocationEvents = field(default_factory=AllocationEvents)
    allocators: Allocators = field(default_factory=Allocators)
    unknown_events: int = 0  # Those of a later release's kinds or types, which were passed over.
    lost_blocks: int = 0  # What salvage dropped.
    was_cut: bool = False  # Salvage kept only its timings.
    was_in_text_mode: bool = False  # The carriage returns that Windows added to the file were taken out.

    def text(self, code: int) -> str:
        return self.strings[code].decode("utf-8", "replace") if code >= 0 else ""

    def is_tensor(self) -> np.ndarray:
        """Return a mask of the rows of `debug` that are tensors."""
        return self.debug.kind >= ValueKind.TENSOR

    def tensor_type(self, row: int) -> TensorType:
        dtype = dtypes.from_code(int(self.debug.dtype[row]))
        return TensorType(dtype.name, self.shape(self.debug.sizes[row]))

    def shape(self, code: int) -> tuple[int, ...]:
        return self.shapes[code] if code >= 0 else ()


Columns = TypeVar("Columns", ProfileEvents, DebugValues, AllocationEvents, Allocators, Blocks)


def concatenate(kind: type[Columns], parts: Sequence[Columns]) -> Columns:
    joined = kind()
    if not parts:
        return joined
    for column in fields(kind):
        pieces = [getattr(part, column.name) for part in parts]
        setattr(joined, column.name, np.concatenate(pieces, dtype=column.metadata["dtype"], casting="unsafe"))
    return joined


def from_rows(kind: type[Columns], rows: Sequence[tuple[Any, ...]]) -> Columns:
    """Make columns from tuples that follow the order of `kind`'s fields."""
    table = np.array(rows, dtype=[(column.name, column.metadata["dtype"]) for column in fields(kind)])
    return kind(**{column.name: np.ascontiguousarray(table[column.name]) for column in fields(kind)})


def rows_of(block_column: np.ndarray, block: int) -> range:
    """The rows that belong to one block."""
    bounds = np.array([block, block + 1], block_column.dtype)  # With another dtype, numpy would convert the column.
    first, end = np.searchsorted(block_column, bounds)
    return range(first, end)


def is_kernel_name(name: str) -> bool:
    """Whether a runtime's event is an operator's kernel: `native_call_add.out`, or `llama::custom_sdpa.out`."""
    return name.startswith(NATIVE_PREFIX) or _REGISTERED_KERNEL.fullmatch(name) is not None
