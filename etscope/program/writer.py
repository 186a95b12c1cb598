"""Write a program. Weights go from where they are straight to the file."""

import struct
import zlib

from etscope.files.blob import same_bytes
from etscope.flatbuffer.encode import encode
from etscope.flatbuffer.layout import Table
from etscope.program import layout, segments
from etscope.program.model import (
    Delegate,
    DelegateCall,
    Instruction,
    JumpIfFalse,
    KernelCall,
    LiteralList,
    Method,
    Move,
    Program,
    Tensor,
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
    """Pieces to write in order."""
    return _ProgramWriter().encode(program)


class _TensorSegment:
    """Tensors end to end. Equal ones are stored once, and index 0 stands for none."""

    def __init__(self) -> None:
        self.chunks: Chunks = []
        self.offsets = [0]
        self._size = 0
        self._by_fingerprint: dict[tuple[int, int], list[tuple[memoryview, int]]] = {}

    def add(self, data: memoryview) -> int:
        """Its index in `offsets`."""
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
        root = {
            "version": 0,
            "methods": methods,
            "inline_constants": [],
            "inline_payloads": [],
            "segments": segment_tables,
            "constants": {"segment": _CONSTANT_SEGMENT, "offsets": self._constants.offsets},
            "mutable_data": [{"segment": _MUTABLE_SEGMENT, "offsets": self._mutable.offsets}],
            "named_data": named_data,
        }
        flatbuffer = encode(layout.PROGRAM, root, layout.PROGRAM_IDENTIFIER)
        header = _header(len(flatbuffer), segments_size=sum(map(len, segment_chunks)))
        return segments.with_header(flatbuffer, header) + segment_chunks

    def _own_segment(self, data: memoryview) -> int:
        self._segments.append([data])
        return len(self._segments) - 1

    def _method(self, method: Method) -> Table:
        operators: dict[tuple[str, str], int] = {}
        instructions = [{"call": _instruction(instruction, operators)} for instruction in method.instructions]
        return {
            "name": method.name,
            "structure": {"inputs": "", "outputs": ""},
            "values": [{"value": self._value(value)} for value in method.values],
            "inputs": method.inputs,
            "outputs": method.outputs,
            "chains": [{"inputs": method.inputs, "outputs": method.outputs, "instructions": instructions}],
            "operators": [{"name": name, "overload": overload} for name, overload in operators],
            "delegates": [self._delegate(delegate) for delegate in method.delegates],
            "arena_sizes": method.arena_sizes,
        }

    def _delegate(self, delegate: Delegate) -> Table:
        return {
            "backend": delegate.backend,
            "payload": {"in_segment": 1, "index": self._own_segment(delegate.payload)},
            "compile_specs": [{"key": key, "value": value} for key, value in delegate.compile_specs.items()],
        }

    def _value(self, value: Value) -> tuple[str, Table]:
        if value is None:
            return "none", {}
        if isinstance(value, Tensor):
            return "tensor", self._tensor(value)
        if isinstance(value, ValueList | LiteralList):
            return value.kind, {"items": value.items}
        return type(value).__name__, {"value": value}  # The layout names these members after Python's types.

    def _tensor(self, tensor: Tensor) -> Table:
        table: Table = {
            "dtype": tensor.dtype.code,
            "shape": tensor.shape,
            "dim_order": tensor.dim_order,
            "dynamism": int(tensor.dynamic),
        }
        if tensor.data is not None:
            segment = self._mutable if tensor.placement else self._constants
            table["data_index"] = segment.add(tensor.data)
        if tensor.placement:
            high, low = divmod(tensor.placement.offset, layout.OFFSET_HIGH_UNIT)
            table["placement"] = {"arena": tensor.placement.arena, "offset_low": low, "offset_high": high}
        if tensor.name:
            table["extra"] = {"name": tensor.name, "external": int(tensor.external)}
        return table


def _instruction(instruction: Instruction, operators: dict[tuple[str, str], int]) -> tuple[str, Table]:
    """Numbers a new operator in `operators`."""
    if isinstance(instruction, KernelCall):
        index = operators.setdefault((instruction.name, instruction.overload), len(operators))
        return "kernel", {"index": index, "args": instruction.args}
    if isinstance(instruction, DelegateCall):
        return "delegate", {"index": instruction.delegate, "args": instruction.args}
    if isinstance(instruction, Move):
        return "move", {"source": instruction.source, "target": instruction.target}
    if isinstance(instruction, JumpIfFalse):
        return "jump", {"condition": instruction.condition, "destination": instruction.destination}
    return "free", {"value": instruction.value}


def _header(flatbuffer_size: int, segments_size: int) -> bytes:
    size = flatbuffer_size + _HEADER.size
    return _HEADER.pack(layout.PROGRAM_MAGIC, _HEADER.size, size, segments.aligned(size), segments_size)
