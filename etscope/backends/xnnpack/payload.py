"""An XNNPACK payload as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

from etscope.backends.xnnpack import layout
from etscope.errors import Damage
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import NO_MEMBER, UNKNOWN
from etscope.tensors import dtypes
from etscope.tensors.data import TensorType, check_shape

HEADER_MARK = b"XH00"
GRAPH_MARKS = (b"XN00", b"XN01")
_MARK = slice(4, 8)  # Where the header and the FlatBuffer each have theirs.
_INSERTED_HANDLE = 65535
NO_VALUE = 0xFFFFFFFF
INPUT_FLAG = 1
OUTPUT_FLAG = 2
_NO_CLAMP = (float("-inf"), float("inf"))
_SCHEMES = (None, "tensor", "channel", "group", "dynamic")
_WEIGHTED = ("FullyConnected", "Conv2d", "DepthwiseConv2d", "ConvTranspose2d")
# All other formats are stored as int8.
_STORED_AS = {
    "fp32": "float32",
    "pfp32": "float32",
    "fp16": "float16",
    "bf16": "bfloat16",
    "quint8": "uint8",
    "int32": "int32",
    "qint32": "int32",
    "qcint32": "int32",
    "qcint4": "int4",
    "qbint4": "int4",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class PayloadValue:
    dtype: str  # XNNPACK's name for it.
    shape: tuple[int, ...]
    constant: int  # An index into the constants; 0 for none.
    scheme: str | None  # How it is quantized: one of `_SCHEMES`, unless it is a later release's.
    quantization: dict[str, Any]  # The fields of that scheme's table.

    @cached_property
    def type(self) -> TensorType:
        return TensorType(_STORED_AS.get(self.dtype, "int8") if self.is_known else dtypes.UNKNOWN, self.shape)

    @property
    def is_known(self) -> bool:
        return self.dtype in layout.DTYPES.values() and self.scheme in _SCHEMES

    @property
    def constants(self) -> list[int]:
        """The constants that hold its data and its scales, as far as it has them."""
        return [index for index in (self.constant, self.quantization.get("scale_constant")) if index]


@dataclass(frozen=True, eq=False, kw_only=True)
class PayloadNode:
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    handle: int | None  # None if the compiler inserted it.
    clamp: tuple[float, float] | None
    params: dict[str, Any]  # The fields of its kind's table.
    is_known: bool = True  # False for a later release's kind, which has no inputs or outputs here, or its new fields.


@dataclass(frozen=True, eq=False, kw_only=True)
class XnnpackPayload:
    nodes: list[PayloadNode]
    values: dict[int, PayloadValue]
    inputs: list[int]  # In the order of the delegate call's arguments, like `outputs`.
    outputs: list[int]
    constants: list[memoryview | str]  # A string is a key into the program's named data.

    def constant(self, index: int, named_data: Mapping[str, memoryview]) -> memoryview | None:
        """Return None if the constant lies in a weights file that is not at hand."""
        if not 0 < index < len(self.constants):
            raise Damage(f"it refers to constant {index}, and has {len(self.constants)}")
        stored = self.constants[index]
        return named_data.get(stored) if isinstance(stored, str) else stored

    @cached_property
    def unknown_parts(self) -> list[str]:
        """Descriptions of the parts that are newer than etscope. Such a payload can be neither replayed nor cut."""
        nodes = [node.kind for node in self.nodes if not node.is_known]
        parts = [f"a node of {kind}" if kind.startswith("type") else f"a {kind} with new fields" for kind in nodes]
        if not all(value.is_known for value in self.values.values()):
            parts.append("a new number format")
        return list(dict.fromkeys(parts))

    def weight_of(self, node: PayloadNode) -> PayloadValue | None:
        if node.kind not in _WEIGHTED or len(node.inputs) < 2:
            return None
        weight = self.values[node.inputs[1]]
        return weight if weight.is_known else None

    def quantizes_dynamically(self, node: PayloadNode) -> bool:
        return node.kind == "Convert" and self.values[node.outputs[0]].scheme == "dynamic"


def read_payload(data: memoryview) -> XnnpackPayload:
    """Raises Damage."""
    flatbuffer, constant_data = sections(data)
    root = decode(flatbuffer, layout.GRAPH)
    values = {}
    tensors = []
    has_unknown_values = False
    for entry in root["values"]:
        kind, table = entry["value"]
        if kind not in ("plain", "quantized", NO_MEMBER):
            has_unknown_values = True
            continue
        tensor = table if kind == "plain" else table.get("tensor")
        if not tensor:
            raise Damage("a value has no tensor")
        values[tensor["id"]] = _value(tensor, table.get("quantization"))
        tensors.append(tensor)
    nodes = list(map(_node, root["nodes"]))
    for node in nodes:
        for missing in {*node.inputs, *node.outputs} - values.keys():
            if not has_unknown_values:
                raise Damage(f"a {node.kind} node refers to a value that does not exist")
            values[missing] = PayloadValue(dtype=dtypes.UNKNOWN, shape=(), constant=0, scheme=None, quantization={})
    return XnnpackPayload(
        nodes=nodes,
        values=values,
        inputs=_arguments(tensors, INPUT_FLAG),
        outputs=_arguments(tensors, OUTPUT_FLAG),
        constants=_constants(root, constant_data),
    )


def read_named_sizes(data: memoryview) -> dict[str, int]:
    """Return the size of each constant that lies in the named data, by key. Raises Damage."""
    flatbuffer, _ = sections(data)
    constants = decode(flatbuffer, layout.GRAPH_CONSTANTS)["constants"]
    return {entry["key"]: entry["size"] for entry in constants if entry["key"]}


def sections(data: memoryview) -> tuple[memoryview, memoryview]:
    """Return the FlatBuffer and the constants' data. An old payload has no header, and is all FlatBuffer."""
    flatbuffer = data
    constant_data = data[:0]
    if data[_MARK] == HEADER_MARK and len(data) >= layout.HEADER.size:
        _, _, start, size, constants_start, constants_size = layout.HEADER.unpack_from(data)
        flatbuffer = data[start : start + size]
        constant_data = data[constants_start : constants_start + constants_size]
    if flatbuffer[_MARK] not in GRAPH_MARKS:
        raise Damage("it is not an XNNPACK graph")
    return flatbuffer, constant_data


def _value(tensor: dict[str, Any], quantization: tuple[str, dict[str, Any]] | None) -> PayloadValue:
    check_shape(tensor["shape"])
    scheme, parameters = quantization or (None, {})
    return PayloadValue(
        dtype=layout.DTYPES.get(tensor["dtype"], f"type {tensor['dtype']}"),
        shape=tensor["shape"],
        constant=tensor["constant"],
        scheme=scheme,
        quantization=parameters,
    )


def _arguments(tensors: list[dict[str, Any]], flag: int) -> list[int]:
    flagged = [tensor for tensor in tensors if tensor["flags"] & flag]
    return [tensor["id"] for tensor in sorted(flagged, key=itemgetter("external", "id"))]


def _constants(root: dict[str, Any], constant_data: memoryview) -> list[memoryview | str]:
    if not root["constants"]:
        return [entry["data"] for entry in root["inline_constants"]]
    return [
        entry["key"] or constant_data[entry["offset"] : entry["offset"] + entry["size"]] for entry in root["constants"]
    ]


def _node(entry: dict[str, Any]) -> PayloadNode:
    kind, params = entry["node"]
    if kind.startswith("Concatenate"):  # These share one table, and their names say how many of its inputs count.
        count = int(kind.removeprefix("Concatenate"))
        inputs = tuple(params[f"in_{number}"] for number in range(1, count + 1))
    else:
        inputs = tuple(value for key, value in params.items() if key.startswith("in_") and value != NO_VALUE)
    outputs = tuple(value for key, value in params.items() if key.startswith("out"))
    if kind == NO_MEMBER or (outputs and not inputs):
        raise Damage(f"a {kind} node takes no value")
    clamp = (entry["clamp"]["low"], entry["clamp"]["high"]) if entry["clamp"] else _NO_CLAMP
    return PayloadNode(
        kind=kind,
        inputs=inputs,
        outputs=outputs,
        handle=None if entry["handle"] == _INSERTED_HANDLE else entry["handle"],
        clamp=None if clamp == _NO_CLAMP else clamp,
        params=params,
        is_known=bool(outputs) and UNKNOWN not in params and UNKNOWN not in entry,
    )
