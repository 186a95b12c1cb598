"""A Vulkan payload as plain data."""

import struct
from dataclasses import dataclass
from typing import Any

from etscope.backends.vulkan.operators import Argument, Operator, VulkanTensor
from etscope.errors import Damage
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import TableLayout, Union, Vector
from etscope.tensors.data import TensorType, check_shape

_HEADER = struct.Struct("<4x4s2xII")  # A mark, then the FlatBuffer's start and size.
_MARK = b"VH00"
_DTYPES = dict(enumerate(("bool", "uint8", "int8", "int32", "float16", "float32", "float64", "int64")))
_UNREAD = TableLayout()
# A member's position is its number in the format.
_VALUE = Union(
    null=_UNREAD,
    integer=TableLayout(value="i64"),
    real=_UNREAD,
    boolean=_UNREAD,
    tensor=TableLayout(dtype="i8", shape=Vector("u32"), constant="i32"),
    integers=TableLayout(values=Vector("i64")),
    reals=_UNREAD,
    booleans=_UNREAD,
    list=TableLayout(refs=Vector("i32")),
    string=_UNREAD,
    size=_UNREAD,
)
_CONSTANTS = Vector(TableLayout(offset=None, size="u64", key="str"))
_GRAPH = TableLayout(
    version=None,
    calls=Vector(TableLayout(node_id="u32", target="str", arguments=Vector("i32"))),
    values=Vector(TableLayout(value=_VALUE)),
    input_ids=None,
    output_ids=None,
    constants=_CONSTANTS,
)
# The same table, for when the operators are not worth decoding.
_GRAPH_CONSTANTS = TableLayout(
    version=None, calls=None, values=None, input_ids=None, output_ids=None, constants=_CONSTANTS
)

_Value = tuple[str, dict[str, Any]]  # A member of the union, and its fields.


@dataclass(frozen=True, kw_only=True)
class VulkanConstant:
    key: str  # Into the program's named data; empty if its bytes are in the payload.
    nbytes: int


@dataclass(frozen=True, eq=False, kw_only=True)
class VulkanPayload:
    operators: dict[int, Operator]  # In running order, by the id that their events carry.
    constants: dict[int, VulkanConstant]  # By the `ref` of the tensor that has this data.


def read_payload(data: memoryview) -> VulkanPayload:
    """Raises Damage."""
    root = decode(_flatbuffer(data), _GRAPH)
    values: list[_Value] = [entry["value"] for entry in root["values"]]
    tensors = {ref: _tensor(ref, fields) for ref, (kind, fields) in enumerate(values) if kind == "tensor"}
    arguments = [_argument(ref, value, tensors) for ref, value in enumerate(values)]
    operators = {}
    for call in root["calls"]:
        called_with = [_item(arguments, ref, "value") for ref in call["arguments"]]
        operators[call["node_id"]] = Operator.of_call(call["target"], called_with)
    stored = [VulkanConstant(key=entry["key"], nbytes=entry["size"]) for entry in root["constants"]]
    indices = {ref: values[ref][1]["constant"] for ref, tensor in tensors.items() if tensor.is_stored}
    constants = {ref: _item(stored, index, "constant") for ref, index in indices.items()}
    return VulkanPayload(operators=operators, constants=constants)


def read_named_sizes(data: memoryview) -> dict[str, int]:
    """Return the size of each constant that lies in the named data, by key. Raises Damage."""
    constants = decode(_flatbuffer(data), _GRAPH_CONSTANTS)["constants"]
    return {entry["key"]: entry["size"] for entry in constants if entry["key"]}


def _flatbuffer(data: memoryview) -> memoryview:
    if len(data) < _HEADER.size:
        raise Damage("it is cut short")
    mark, start, size = _HEADER.unpack_from(data)
    if mark != _MARK:
        raise Damage("it is not a Vulkan graph")
    return data[start : start + size]


def _tensor(ref: int, fields: dict[str, Any]) -> VulkanTensor:
    check_shape(fields["shape"])
    tensor_type = TensorType(_DTYPES.get(fields["dtype"], "unknown"), tuple(fields["shape"]))
    return VulkanTensor(ref=ref, type=tensor_type, is_stored=fields["constant"] >= 0)


def _argument(ref: int, value: _Value, tensors: dict[int, VulkanTensor]) -> Argument:
    kind, fields = value
    if kind == "list":
        return [tensors.get(item, VulkanTensor(ref=item)) for item in fields["refs"]]
    if kind == "integers":
        return tuple(fields["values"])
    return fields["value"] if kind == "integer" else tensors.get(ref)


def _item(items: list[Any], index: int, what: str) -> Any:
    if not 0 <= index < len(items):
        raise Damage(f"it refers to {what} {index}, and has {len(items)}")
    return items[index]
