"""Write a program. Weights go from where they are straight to the file."""

import zlib
from typing import Any

from etscope.flatbuffer.encode import encode
from etscope.program import layout
from etscope.program.model import (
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

_SEGMENT_ALIGNMENT, _TENSOR_ALIGNMENT = 128, 64
_HEADER_BYTES = 32  # A multiple of the FlatBuffer's own alignment, which inserting it must keep.

Chunks = list[bytes | memoryview]


class _Segment:
    """Tensors end to end. Equal ones are stored once, and index 0 stands for none."""

    def __init__(self) -> None:
        self.chunks: Chunks = []
        self.offsets, self.size = [0], 0
        self._seen: dict[tuple[int, int], list[tuple[memoryview, int]]] = {}

    def add(self, data: memoryview) -> int:
        alike = self._seen.setdefault((len(data), zlib.crc32(data[:4096])), [])
        for earlier, index in alike:
            if _equal(earlier, data):
                return index
        padding = -self.size % _TENSOR_ALIGNMENT
        self.chunks += [bytes(padding), data]
        self.offsets.append(self.size + padding)
        self.size += padding + len(data)
        alike.append((data, len(self.offsets) - 1))
        return len(self.offsets) - 1


def _equal(a: memoryview, b: memoryview) -> bool:
    step = 1 << 20  # Comparing memoryviews themselves goes a byte at a time.
    return all(bytes(a[at : at + step]) == bytes(b[at : at + step]) for at in range(0, len(a), step))


def encode_program(program: Program) -> Chunks:
    constants, mutable = _Segment(), _Segment()
    blobs: list[memoryview] = []

    def segment_for(data: memoryview) -> int:
        blobs.append(data)
        return len(blobs) + 1

    methods = [_method(method, constants, mutable, segment_for) for method in program.methods.values()]
    named_data = [{"key": key, "segment": segment_for(data)} for key, data in program.named_data.items()]
    chunks: Chunks = []
    segments, size = [], 0
    for parts in [constants.chunks, mutable.chunks, *(Chunks([blob]) for blob in blobs)]:
        padding, length = -size % _SEGMENT_ALIGNMENT, sum(map(len, parts))
        segments.append({"offset": size + padding, "size": length})
        chunks += [bytes(padding), *parts]
        size += padding + length
    root = {
        "version": 0,
        "methods": methods,
        "inline_constants": [],
        "inline_payloads": [],
        "segments": segments,
        "constants": {"segment": 0, "offsets": constants.offsets},
        "mutable_data": [{"segment": 1, "offsets": mutable.offsets}],
        "named_data": named_data,
    }
    flatbuffer = encode(layout.PROGRAM, root, b"ET12")
    length = len(flatbuffer) + _HEADER_BYTES
    start = length + -length % _SEGMENT_ALIGNMENT
    root_offset = int.from_bytes(flatbuffer[:4], "little") + _HEADER_BYTES
    header = layout.PROGRAM_HEADER.pack(b"eh00", _HEADER_BYTES, length, start) + size.to_bytes(8, "little")
    return [root_offset.to_bytes(4, "little") + b"ET12" + header, bytes(flatbuffer[8:]), bytes(start - length), *chunks]


def _method(method: Method, constants: _Segment, mutable: _Segment, segment_for: Any) -> dict[str, Any]:
    operators: dict[tuple[str, str], int] = {}
    instructions = [{"call": _instruction(instruction, operators)} for instruction in method.instructions]
    ports = {"inputs": method.inputs, "outputs": method.outputs}
    return ports | {
        "name": method.name,
        "structure": {"inputs": "", "outputs": ""},
        "values": [{"value": _value(value, constants, mutable)} for value in method.values],
        "chains": [ports | {"instructions": instructions}],
        "operators": [{"name": name, "overload": overload} for name, overload in operators],
        "delegates": [
            {
                "backend": delegate.backend,
                "payload": {"in_segment": 1, "index": segment_for(delegate.payload)},
                "compile_specs": [{"key": key, "value": value} for key, value in delegate.compile_specs.items()],
            }
            for delegate in method.delegates
        ],
        "arena_sizes": method.arena_sizes,
    }


def _value(value: Value, constants: _Segment, mutable: _Segment) -> tuple[str, dict[str, Any]]:
    if isinstance(value, ValueList | LiteralList):
        return value.kind, {"items": value.items}
    if not isinstance(value, Tensor):
        return ("none", {}) if value is None else (type(value).__name__, {"value": value})
    table: dict[str, Any] = {
        "dtype": value.dtype.code,
        "shape": value.shape,
        "dim_order": value.dim_order,
        "dynamism": int(value.dynamic),
    }
    if value.data is not None:
        table["data_index"] = (mutable if value.placement else constants).add(value.data)
    if value.placement:
        offset = value.placement.offset
        table["placement"] = {
            "arena": value.placement.arena,
            "offset_low": offset & 0xFFFFFFFF,
            "offset_high": offset >> 32,
        }
    if value.name:
        table["extra"] = {"name": value.name, "external": int(value.external)}
    return "tensor", table


def _instruction(instruction: Instruction, operators: dict[tuple[str, str], int]) -> tuple[str, dict[str, Any]]:
    if isinstance(instruction, KernelCall):
        index = operators.setdefault((instruction.name, instruction.overload), len(operators))
        return "kernel", {"index": index, "args": instruction.args}
    if isinstance(instruction, DelegateCall):
        return "delegate", {"index": instruction.delegate, "args": instruction.args}
    return "move" if isinstance(instruction, Move) else "jump" if isinstance(
        instruction, JumpIfFalse
    ) else "free", vars(instruction)
