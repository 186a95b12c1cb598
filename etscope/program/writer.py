"""Write a program. Weights go from where they are straight to the file."""

import struct
import zlib
from collections.abc import Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any

from etscope.files.blob import same_bytes
from etscope.flatbuffer.encode import encode
from etscope.flatbuffer.layout import Table
from etscope.program import layout, segments
from etscope.program.dataflow import tensors_among
from etscope.program.model import (
    Delegate,
    DelegateCall,
    Free,
    Instruction,
    JumpIfFalse,
    KernelCall,
    LiteralList,
    Method,
    Move,
    Placement,
    Program,
    Tensor,
    Unknown,
    Value,
    ValueList,
)
from etscope.program.segments import Chunks

_TENSOR_ALIGNMENT = 64  # A cache line.
# The header ends with the size of the segments. Its 32 bytes keep the alignment of the FlatBuffer that it is put into.
_HEADER = struct.Struct(layout.PROGRAM_HEADER.format + "Q")
_CONSTANT_SEGMENT = 0
_MUTABLE_SEGMENT = 1
_FINGERPRINTED_BYTES = 4096  # Only tensors that start alike are compared in full.


def encode_program(program: Program) -> Chunks:
    """Return the file as pieces to write in order."""
    return _ProgramWriter().encode(program)


class _TensorSegment:
    """Tensors end to end. Equal ones are stored once, and index 0 stands for none."""

    def __init__(self) -> None:
        self.chunks: Chunks = []
        self.offsets = [0]
        self._size = 0
        self._by_fingerprint: dict[tuple[int, int], list[tuple[memoryview, int]]] = {}

    def add(self, data: memoryview) -> int:
        """Store a tensor's bytes, and return their index in `offsets`."""
        fingerprint = (len(data), zlib.crc32(data[:_FINGERPRINTED_BYTES]))
        alike = self._by_fingerprint.setdefault(fingerprint, [])
        for earlier, index in alike:
            if same_bytes(earlier, data):
                return index
        index = len(self.offsets)
        padding = -self._size % _TENSOR_ALIGNMENT
        self.chunks += [bytes(padding), data]
        self.offsets.append(self._size + padding)
        self._size += padding + len(data)
        alike.append((data, index))
        return index


class _ProgramWriter:
    """Makes the tables, and collects the data that they refer to into segments."""

    def __init__(self) -> None:
        self._constants = _TensorSegment()
        self._mutable = _TensorSegment()
        self._segments: list[Chunks] = [self._constants.chunks, self._mutable.chunks]

    def encode(self, program: Program) -> Chunks:
        methods = [self._method(method) for method in program.methods.values()]
        named_data = [{"key": key, "segment": self._own_segment(data)} for key, data in program.named_data.items()]
        segment_tables, segment_chunks = segments.lay_out(self._segments)
        root = (
            {"version": 0}
            | program.table
            | {
                "methods": methods,
                "inline_constants": [],
                "inline_payloads": [],
                "segments": segment_tables,
                "constants": {"segment": _CONSTANT_SEGMENT, "offsets": self._constants.offsets},
                "mutable_data": [{"segment": _MUTABLE_SEGMENT, "offsets": self._mutable.offsets}],
                "named_data": _updated_by("key", old=program.table.get("named_data", ()), new=named_data),
            }
        )
        flatbuffer = encode(layout.PROGRAM, root, layout.PROGRAM_IDENTIFIER)
        header = _header(len(flatbuffer), segments_size=sum(map(len, segment_chunks)))
        return segments.with_header(flatbuffer, header) + segment_chunks

    def _own_segment(self, data: memoryview) -> int:
        self._segments.append([data])
        return len(self._segments) - 1

    def _method(self, method: Method) -> Table:
        operators: dict[tuple[str, str], int] = {}
        instructions = [_instruction(instruction, method, operators) for instruction in method.instructions]
        chain: Table = {"inputs": method.inputs, "outputs": method.outputs, "instructions": instructions}
        (old_chain,) = method.table.get("chains") or [{}]
        if len(instructions) != len(old_chain.get("stack_traces", ())):  # There is one for each, or none.
            chain["stack_traces"] = None
        operator_tables = [{"name": name, "overload": overload} for name, overload in operators]
        return method.table | {
            "name": method.name,
            "structure": method.table.get("structure") or {"inputs": "", "outputs": ""},
            "values": list(map(self._value, _without_trailing_scratch(method))),
            "inputs": method.inputs,
            "outputs": method.outputs,
            "chains": [old_chain | chain],
            "operators": _updated_by("name", "overload", old=method.table.get("operators", ()), new=operator_tables),
            "delegates": [self._delegate(delegate) for delegate in method.delegates],
            "arena_sizes": method.arena_sizes,
            "arena_devices": method.table.get("arena_devices") or None,
        }

    def _delegate(self, delegate: Delegate) -> Table:
        specs = [{"key": key, "value": value} for key, value in delegate.compile_specs.items()]
        changes = {
            "backend": delegate.backend,
            "payload": {"in_segment": 1, "index": self._own_segment(delegate.payload)},
            "compile_specs": _updated_by("key", old=delegate.table.get("compile_specs", ()), new=specs),
        }
        return _updated(delegate.table, changes)

    def _value(self, value: Value) -> Table:
        if value is None:
            return {"value": ("none", {})}
        if isinstance(value, Unknown):
            return value.table
        if isinstance(value, Tensor):
            return _updated(value.table, {"value": ("tensor", self._tensor(value))})
        if isinstance(value, ValueList | LiteralList):
            return {"value": (value.kind, {"items": value.items})}
        return {"value": (type(value).__name__, {"value": value})}  # The layout names these after Python's types.

    def _tensor(self, tensor: Tensor) -> Table:
        _, old = tensor.table.get("value", (None, {}))
        segment = self._mutable if tensor.placement else self._constants
        extra = {"mutable_segment": 0, "name": tensor.name or None, "external": int(tensor.external)}
        return {
            "dtype": tensor.dtype.code,
            "shape": tensor.shape,
            "dim_order": tensor.dim_order,
            "dynamism": tensor.dynamic * (old.get("dynamism") or 1),  # It may be unbounded.
            "data_index": None if tensor.data is None else segment.add(tensor.data),
            "placement": _placement(tensor.placement),
            "extra": extra if tensor.name or old.get("extra") else None,
        }


def _updated(old: Any, new: Any) -> Any:
    """Merge a new table or union member into the old one, keeping the fields that only the old one has."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {name: _updated(old.get(name), value) for name, value in new.items()}
    is_member = isinstance(old, tuple) and len(old) == 2 and isinstance(old[1], dict)
    return (new[0], _updated(old[1], new[1])) if is_member and old[0] == new[0] else new


def _updated_by(*key: str, old: Sequence[Table], new: Sequence[Table]) -> list[Table]:
    """Each new table, updated from the old one that agrees with it in the `key` fields."""
    key_of = itemgetter(*key)
    by_key = {key_of(table): table for table in old}
    return [_updated(by_key.get(key_of(table)), table) for table in new]


def _placement(placement: Placement | None) -> Table | None:
    if placement is None:
        return None
    high, low = divmod(placement.offset, layout.OFFSET_HIGH_UNIT)
    return {"arena": placement.arena, "offset_low": low, "offset_high": high}


def _without_trailing_scratch(method: Method) -> list[Value]:
    """Drop the scratch tensors at the end of the values, which the reader adds again."""
    scratch = {index for call in method.instructions if isinstance(call, DelegateCall) for index in call.scratch}
    count = len(method.values)
    while count - 1 in scratch:
        count -= 1
    return method.values[:count]


def _instruction(instruction: Instruction, method: Method, operators: dict[tuple[str, str], int]) -> Table:
    """Encode an instruction, and add its operator to `operators` if it is new."""
    call: tuple[str, Table]
    match instruction:
        case KernelCall():
            index = operators.setdefault((instruction.name, instruction.overload), len(operators))
            call = "kernel", {"index": index, "args": instruction.args}
        case DelegateCall():
            scratch = _scratch(instruction, method) or None
            call = "delegate", {"index": instruction.delegate, "args": instruction.args, "scratch": scratch}
        case Move():
            call = "move", {"source": instruction.source, "target": instruction.target}
        case JumpIfFalse():
            call = "jump", {"condition": instruction.condition, "destination": instruction.destination}
        case Free():
            call = "free", {"value": instruction.value}
        case Unknown():
            return instruction.table
    return _updated(instruction.table, {"call": call})


def _scratch(call: DelegateCall, method: Method) -> list[Table]:
    _, old = call.table.get("call", (None, {}))
    tensors = tensors_among(method, call.scratch)
    buffers = [{"placement": _placement(tensor.placement), "size": tensor.type.nbytes} for tensor in tensors]
    return [_updated(*pair) for pair in zip_longest(old.get("scratch", ())[: len(buffers)], buffers)]


def _header(flatbuffer_size: int, segments_size: int) -> bytes:
    size = flatbuffer_size + _HEADER.size
    return _HEADER.pack(layout.PROGRAM_MAGIC, _HEADER.size, size, segments.aligned(size), segments_size)
