"""Read a program. Every index is checked here, so that later stages can trust them."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from etscope.errors import Damage
from etscope.files.blob import Source, open_blob
from etscope.files.kinds import Kind, require
from etscope.flatbuffer.decode import decode
from etscope.program import layout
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
    Value,
    ValueList,
)
from etscope.tensors import dtypes
from etscope.tensors.data import check_shape

_Item = TypeVar("_Item")
_Table = dict[str, Any]


def read_program(source: Source) -> Program:
    blob = open_blob(source)
    require(blob, Kind.PROGRAM)
    with blob.decoding("program", "Copy or export it again."):
        _require_version(blob.data, b"ET12")
        reader = _ProgramReader(blob.data)
        methods = {table["name"]: reader.method(table) for table in reader.root["methods"]}
        return Program(blob.name, methods, reader.named_data, reader.sizes())


def read_external_data(source: Source) -> dict[str, memoryview]:
    """The named tensors and blobs of a .ptd file."""
    blob = open_blob(source)
    require(blob, Kind.DATA)
    with blob.decoding("weights file", "Copy or export it again."):
        _require_version(blob.data, b"FT01")
        if len(blob.data) < 8 + layout.DATA_HEADER.size or blob.data[8:12] != b"FH01":
            raise Damage("its header is missing")
        _, _, start, size, segments_start, _ = layout.DATA_HEADER.unpack_from(blob.data, 8)
        root = decode(blob.data[: start + size], layout.DATA)
        return _named_data(root, _segments(blob.data, segments_start, root))


def _require_version(data: memoryview, identifier: bytes) -> None:
    if data[4:8] != identifier:
        raise Damage(f"its format is {bytes(data[4:8]).decode()}, and only {identifier.decode()} is known")


def _segments(data: memoryview, start: int, root: _Table) -> list[memoryview]:
    needed = max((start + table["offset"] + table["size"] for table in root["segments"] if table["size"]), default=0)
    if needed > len(data):
        raise Damage(f"it is cut short, with {len(data):,} of its {needed:,} bytes")
    return [data[start + table["offset"] :][: table["size"]] for table in root["segments"]]


def _named_data(root: _Table, segments: list[memoryview]) -> dict[str, memoryview]:
    return {entry["key"]: _item(segments, entry["segment"], "segment") for entry in root["named_data"]}


def _item(items: Sequence[_Item], index: int, what: str) -> _Item:
    if not 0 <= index < len(items):
        raise Damage(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]


def _check_values(indices: Sequence[int], count: int, lowest: int = 0) -> None:
    if indices and not lowest <= min(indices) <= max(indices) < count:
        raise Damage(f"it refers to values {min(indices)} to {max(indices)}, and has {count}")


class _ProgramReader:
    def __init__(self, data: memoryview) -> None:
        self._file_size = self._flatbuffer_size = len(data)
        segments_start = 0
        if data[8:10] == b"eh" and len(data) >= 8 + layout.PROGRAM_HEADER.size:
            _, _, self._flatbuffer_size, segments_start = layout.PROGRAM_HEADER.unpack_from(data, 8)
            if self._flatbuffer_size > len(data):
                raise Damage(f"it is cut short, with {len(data):,} of at least {self._flatbuffer_size:,} bytes")
        self.root = decode(data[: self._flatbuffer_size], layout.PROGRAM)
        self._segments = _segments(data, segments_start, self.root)
        self.named_data = _named_data(self.root, self._segments)

    def method(self, table: _Table) -> Method:
        if len(table["chains"]) > 1:
            raise Damage(f"method {table['name']} has several instruction chains, which no exporter writes")
        if min(table["arena_sizes"], default=0) < 0:
            raise Damage("a memory arena has a negative size")
        method = Method(
            table["name"],
            values=[self._value(len(table["values"]), *value["value"]) for value in table["values"]],
            inputs=table["inputs"],
            outputs=table["outputs"],
            delegates=[self._delegate(delegate) for delegate in table["delegates"]],
            arena_sizes=table["arena_sizes"],
        )
        calls = table["chains"][0]["instructions"] if table["chains"] else ()
        method.instructions = [_instruction(table, len(calls), *call["call"]) for call in calls]
        _check_values(method.inputs + method.outputs, len(method.values))
        for value in method.values:
            if isinstance(value, ValueList) and any(
                isinstance(method.values[i], ValueList) for i in value.items if i >= 0
            ):
                raise Damage("a list holds another list")
        return method

    def _value(self, count: int, kind: str, table: _Table) -> Value:
        if kind == "tensor":
            return self._tensor(table)
        if kind in ("none", "int", "bool", "float", "str"):
            return table.get("value")
        if kind in ("ints", "tensors", "optional_tensors"):
            _check_values(table["items"], count, -1 if kind == "optional_tensors" else 0)
            return ValueList(kind, table["items"])  # type: ignore[arg-type]
        if kind in ("floats", "bools"):
            return LiteralList(kind, table["items"])  # type: ignore[arg-type]
        raise Damage(f"a value is of unknown {kind}")

    def _tensor(self, table: _Table) -> Tensor:
        shape, order = table["shape"], table["dim_order"] or tuple(range(len(table["shape"])))
        check_shape(shape)
        if sorted(order) != list(range(len(shape))):
            raise Damage(f"dimension order {list(order)} does not suit the shape {list(shape)}")
        tensor = Tensor(dtypes.from_code(table["dtype"]), shape, order, dynamic=table["dynamism"] != 0)
        if placed := table["placement"]:
            tensor.placement = Placement(placed["arena"], placed["offset_high"] << 32 | placed["offset_low"])
        if extra := table["extra"]:
            tensor.name, tensor.external = extra["name"], bool(extra["external"])
        if table["data_index"] and not tensor.external:
            data = self._tensor_data(table["data_index"], placed is not None, extra["mutable_segment"] if extra else 0)
            size = tensor.type.nbytes
            if len(data) < size:
                raise Damage(f"the data of a {tensor.type} constant is cut short")
            tensor.data = data[:size]
        return tensor

    def _tensor_data(self, index: int, mutable: bool, mutable_segment: int) -> memoryview:
        source = _item(self.root["mutable_data"], mutable_segment, "buffer") if mutable else self.root["constants"]
        if not source or not source["offsets"]:
            return _item(self.root["inline_constants"], index, "constant")["data"]
        return _item(self._segments, source["segment"], "segment")[_item(source["offsets"], index, "constant") :]

    def _delegate(self, table: _Table) -> Delegate:
        where = table["payload"]
        if where is None:
            raise Damage("a delegate has no payload")
        if where["in_segment"]:
            payload = _item(self._segments, where["index"], "segment")
        else:
            payload = _item(self.root["inline_payloads"], where["index"], "payload")["data"]
        return Delegate(
            table["backend"], payload, {spec["key"]: bytes(spec["value"]) for spec in table["compile_specs"]}
        )

    def sizes(self) -> dict[str, int]:
        """Every byte of the file, by what it is for."""
        root, parts = self.root, {"instructions and tables": self._flatbuffer_size}

        def add(part: str, sizes: Iterable[int]) -> int:
            total = sum(sizes)
            parts[part] = parts.get(part, 0) + total
            return total

        uses = {entry["segment"]: "named data (delegates' weights)" for entry in root["named_data"]}
        uses |= {entry["segment"]: "initial buffer contents" for entry in root["mutable_data"]}
        if root["constants"] and root["constants"]["offsets"]:
            uses[root["constants"]["segment"]] = "constants"
        inline_uses: dict[int, str] = {}
        for delegate in (delegate for method in root["methods"] for delegate in method["delegates"]):
            where = delegate["payload"]
            (uses if where["in_segment"] else inline_uses)[where["index"]] = f"{delegate['backend']} payloads"
        inline = add("constants", (len(entry["data"]) for entry in root["inline_constants"]))
        for index, entry in enumerate(root["inline_payloads"]):
            inline += add(inline_uses.get(index, "unused data"), [len(entry["data"])])
        parts["instructions and tables"] -= inline
        for index, segment in enumerate(self._segments):
            add(uses.get(index, "unused data"), [len(segment)])
        parts["padding"] = self._file_size - sum(parts.values())
        return {part: size for part, size in parts.items() if size}


def _instruction(method: _Table, instruction_count: int, kind: str, call: _Table) -> Instruction:
    count = len(method["values"])
    if kind == "kernel":
        _check_values(call["args"], count)
        operator = _item(method["operators"], call["index"], "operator")
        return KernelCall(operator["name"], operator["overload"], call["args"])
    if kind == "delegate":
        _check_values(call["args"], count)
        _item(method["delegates"], call["index"], "delegate")
        return DelegateCall(call["index"], call["args"])
    if kind == "move":
        _check_values((call["source"], call["target"]), count)
        return Move(call["source"], call["target"])
    if kind == "jump":
        _check_values((call["condition"],), count)
        _item(range(instruction_count + 1), call["destination"], "instruction")
        return JumpIfFalse(call["condition"], call["destination"])
    if kind == "free":
        _check_values((call["value"],), count)
        return Free(call["value"])
    raise Damage(f"an instruction is of unknown {kind}")
