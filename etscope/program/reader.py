"""Read a program. Every index is checked here, so that later stages can trust them."""

from collections.abc import Sequence
from typing import TypeVar

from etscope.errors import Damage
from etscope.files.blob import Source, open_blob
from etscope.files.kinds import FileKind, require
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import NO_MEMBER, Table
from etscope.flatbuffer.wire import require_identifier
from etscope.program import layout, segments
from etscope.program.file_sizes import sizes_by_purpose
from etscope.program.model import (
    NO_VALUE,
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
from etscope.tensors import dtypes
from etscope.tensors.data import check_dim_order, check_shape

_Item = TypeVar("_Item")
_REMEDY = "Copy or export it again."


def read_program(source: Source) -> Program:
    blob = open_blob(source)
    with blob.decoding("program", _REMEDY):
        require(blob, FileKind.PROGRAM)
        require_identifier(blob.data, layout.PROGRAM_IDENTIFIER)
        return _ProgramReader(blob.data).program(blob.name)


def _check_index(index: int, count: int, what: str) -> None:
    if not 0 <= index < count:
        raise Damage(f"it refers to {what} {index}, and has {count}")


def _item(items: Sequence[_Item], index: int, what: str) -> _Item:
    _check_index(index, len(items), what)
    return items[index]


def _check_values(indices: Sequence[int], count: int, lowest: int = 0) -> None:
    if indices and (min(indices) < lowest or max(indices) >= count):
        raise Damage(f"it refers to values {min(indices)} to {max(indices)}, and has {count}")


def _read_header(data: memoryview) -> tuple[int, int]:
    """The size of the FlatBuffer, and the start of the segments. A program with no segments may have no header."""
    header = data[layout.HEADER_START :]
    any_version = layout.PROGRAM_MAGIC.rstrip(b"0")
    if len(header) < layout.PROGRAM_HEADER.size or header[: len(any_version)] != any_version:
        return len(data), 0
    _, _, flatbuffer_size, segments_start = layout.PROGRAM_HEADER.unpack_from(header)
    if flatbuffer_size > len(data):
        raise Damage(f"it is cut short, with {len(data):,} of at least {flatbuffer_size:,} bytes")
    return flatbuffer_size, segments_start


class _ProgramReader:
    def __init__(self, data: memoryview) -> None:
        self._file_size = len(data)
        self._flatbuffer_size, segments_start = _read_header(data)
        self._root = decode(data[: self._flatbuffer_size], layout.PROGRAM)
        self._segments = segments.read(data, segments_start, self._root)

    def program(self, name: str) -> Program:
        named_data = segments.named_data(self._root, self._segments)
        methods = {table["name"]: self._method(table) for table in self._root["methods"]}
        sizes = sizes_by_purpose(self._root, flatbuffer_size=self._flatbuffer_size, file_size=self._file_size)
        return Program(name=name, methods=methods, named_data=named_data, sizes=sizes, table=self._root)

    def _method(self, table: Table) -> Method:
        if len(table["chains"]) > 1:
            raise Damage(f"method {table['name']} has several instruction chains, which no exporter writes")
        if min(table["arena_sizes"], default=0) < 0:
            raise Damage("a memory arena has a negative size")
        value_count = len(table["values"])
        calls = table["chains"][0]["instructions"] if table["chains"] else ()
        values = [self._value(entry, value_count) for entry in table["values"]]
        method = Method(
            name=table["name"],
            values=values,
            inputs=table["inputs"],
            outputs=table["outputs"],
            delegates=[self._delegate(delegate) for delegate in table["delegates"]],
            instructions=[_instruction(entry, table, len(calls), values) for entry in calls],
            arena_sizes=table["arena_sizes"],
            table=table,
        )
        _check_values(method.inputs + method.outputs, value_count)
        _check_lists_are_flat(method.values)
        return method

    def _value(self, entry: Table, value_count: int) -> Value:
        kind, table = entry["value"]
        if kind == "tensor":
            return self._tensor(entry)
        if kind in ("none", "int", "bool", "float", "str"):
            return table.get("value")
        if kind in ("ints", "tensors", "optional_tensors"):
            _check_values(table["items"], value_count, lowest=NO_VALUE if kind == "optional_tensors" else 0)
            return ValueList(kind, table["items"])
        if kind in ("floats", "bools"):
            return LiteralList(kind, table["items"])
        return _unknown(kind, entry)

    def _tensor(self, entry: Table) -> Tensor:
        _, table = entry["value"]
        shape = table["shape"]
        dim_order = table["dim_order"] or tuple(range(len(shape)))
        check_shape(shape)
        check_dim_order(shape, dim_order)
        dtype = dtypes.from_code_or_unknown(table["dtype"])
        tensor = Tensor(dtype, shape, dim_order, table["dynamism"] != 0, _placement(table["placement"]), table=entry)
        if extra := table["extra"]:
            tensor.name = extra["name"]
            tensor.external = bool(extra["external"])
        if table["data_index"] and not tensor.external:
            data = self._data_from(table)
            size = len(data) if dtype.is_unknown else tensor.type.nbytes
            if len(data) < size:
                raise Damage(f"the data of a {tensor.type} constant is cut short")
            tensor.data = data[:size]
        return tensor

    def _data_from(self, tensor: Table) -> memoryview:
        """The bytes from a tensor's first to the end of whatever holds it."""
        if tensor["placement"]:  # The first contents of a mutable buffer.
            number = tensor["extra"]["mutable_segment"] if tensor["extra"] else 0
            store = _item(self._root["mutable_data"], number, "buffer")
        else:
            store = self._root["constants"]
        if not store or not store["offsets"]:
            return _item(self._root["inline_constants"], tensor["data_index"], "constant")["data"]
        segment = _item(self._segments, store["segment"], "segment")
        start = _item(store["offsets"], tensor["data_index"], "constant")
        return segment[start:]

    def _delegate(self, table: Table) -> Delegate:
        where = table["payload"]
        if where is None:
            raise Damage("a delegate has no payload")
        if where["in_segment"]:
            payload = _item(self._segments, where["index"], "segment")
        else:
            payload = _item(self._root["inline_payloads"], where["index"], "payload")["data"]
        compile_specs = {spec["key"]: bytes(spec["value"]) for spec in table["compile_specs"]}
        return Delegate(backend=table["backend"], payload=payload, compile_specs=compile_specs, table=table)


def _check_lists_are_flat(values: list[Value]) -> None:
    lists = {index: value for index, value in enumerate(values) if isinstance(value, ValueList)}
    for value in lists.values():
        if not lists.keys().isdisjoint(value.items):
            raise Damage("a list holds another list")


def _placement(table: Table | None) -> Placement | None:
    if table is None:
        return None
    return Placement(table["arena"], table["offset_high"] * layout.OFFSET_HIGH_UNIT + table["offset_low"])


def _unknown(kind: str, entry: Table) -> Unknown:
    if kind == NO_MEMBER:
        raise Damage("a value or an instruction is empty")
    return Unknown(kind, table=entry)


def _added_scratch(buffer: Table, values: list[Value]) -> int:
    check_shape((buffer["size"],))
    values.append(Tensor(dtypes.BY_NAME["uint8"], (buffer["size"],), (0,), placement=_placement(buffer["placement"])))
    return len(values) - 1


def _instruction(entry: Table, method: Table, instruction_count: int, values: list[Value]) -> Instruction:
    """Adds a delegate call's scratch buffers to `values`."""
    kind, call = entry["call"]
    value_count = len(method["values"])
    if kind == "kernel":
        _check_values(call["args"], value_count)
        operator = _item(method["operators"], call["index"], "operator")
        return KernelCall(operator["name"], operator["overload"], call["args"], table=entry)
    if kind == "delegate":
        _check_values(call["args"], value_count)
        _check_index(call["index"], len(method["delegates"]), "delegate")
        scratch = tuple(_added_scratch(buffer, values) for buffer in call["scratch"])
        return DelegateCall(call["index"], call["args"], scratch, table=entry)
    if kind == "move":
        _check_values((call["source"], call["target"]), value_count)
        return Move(call["source"], call["target"], table=entry)
    if kind == "jump":
        _check_values((call["condition"],), value_count)
        _check_index(call["destination"], instruction_count + 1, "instruction")  # It may jump to the end.
        return JumpIfFalse(call["condition"], call["destination"], table=entry)
    if kind == "free":
        _check_values((call["value"],), value_count)
        return Free(call["value"], table=entry)
    return _unknown(kind, entry)
