"""An XNNPACK payload as plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from etscope.backends.xnnpack import layout
from etscope.errors import Damage
from etscope.flatbuffer.decode import decode
from etscope.tensors.data import TensorType, check_shape

_INSERTED_HANDLE = 65535
_NO_VALUE = 0xFFFFFFFF
_INPUT_FLAG, _OUTPUT_FLAG = 1, 2
_STORED_AS = {"fp32": "float32", "pfp32": "float32", "fp16": "float16", "bf16": "bfloat16", "quint8": "uint8"}


@dataclass(eq=False)
class Value:
    dtype: str
    shape: tuple[int, ...]
    constant: int  # An index into the constants; 0 for none.
    scheme: str | None = None  # "tensor", "channel", "group" or "dynamic"
    quantization: dict[str, Any] = field(default_factory=dict)

    @property
    def type(self) -> TensorType:
        integer = "int32" if self.dtype.endswith("32") else "int4" if self.dtype.endswith("4") else "int8"
        return TensorType(_STORED_AS.get(self.dtype, integer), self.shape)


@dataclass(eq=False)
class PayloadNode:
    kind: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    handle: int | None  # None if the compiler inserted it.
    clamp: tuple[float, float] | None
    params: dict[str, Any]


@dataclass(eq=False)
class Payload:
    nodes: list[PayloadNode]
    values: dict[int, Value]
    inputs: list[int]  # In the order of the delegate call's arguments, like `outputs`.
    outputs: list[int]
    constants: list[memoryview | str]  # A string is a key into the program's named data.

    def constant(self, index: int, named_data: Mapping[str, memoryview]) -> memoryview | None:
        """None if it lies in a weights file that is not at hand."""
        if not 0 < index < len(self.constants):
            raise Damage(f"it refers to constant {index}, and has {len(self.constants)}")
        stored = self.constants[index]
        return named_data.get(stored) if isinstance(stored, str) else stored


def read_payload(data: memoryview) -> Payload:
    """Raises Damage."""
    flatbuffer, constant_data = data, data[:0]
    if data[4:8] == b"XH00" and len(data) >= layout.HEADER.size:
        _, _, start, size, constants_start, constants_size = layout.HEADER.unpack_from(data)
        flatbuffer, constant_data = data[start : start + size], data[constants_start:][:constants_size]
    if flatbuffer[4:8] not in (b"XN00", b"XN01"):
        raise Damage("it is not an XNNPACK graph")
    root = decode(flatbuffer, layout.GRAPH)
    values: dict[int, Value] = {}
    externals: dict[int, list[tuple[int, int]]] = {_INPUT_FLAG: [], _OUTPUT_FLAG: []}
    for kind, table in (entry["value"] for entry in root["values"]):
        tensor = table if kind == "plain" else table.get("tensor")
        if not tensor:
            raise Damage("a value has no tensor")
        check_shape(tensor["shape"])
        dtype = layout.DTYPES.get(tensor["dtype"], f"type {tensor['dtype']}")
        values[tensor["id"]] = Value(dtype, tensor["shape"], tensor["constant"], *table.get("quantization", ()))
        for flag, found in externals.items():
            if tensor["flags"] & flag:
                found.append((tensor["external"], tensor["id"]))
    constants = [entry["key"] or constant_data[entry["offset"] :][: entry["size"]] for entry in root["constants"]]
    inputs, outputs = ([value for _, value in sorted(found)] for found in externals.values())
    nodes = [_node(entry, values) for entry in root["nodes"]]
    return Payload(nodes, values, inputs, outputs, constants or [entry["data"] for entry in root["inline_constants"]])


def _node(entry: dict[str, Any], values: dict[int, Value]) -> PayloadNode:
    kind, params = entry["node"]
    inputs = tuple(value for key, value in params.items() if key.startswith("in_") and value != _NO_VALUE)
    if kind.startswith("Concatenate"):
        inputs = tuple(params[f"in_{position + 1}"] for position in range(int(kind[-1])))
    outputs = tuple(value for key, value in params.items() if key.startswith("out"))
    if not all(value in values for value in inputs + outputs) or (params and not inputs):
        raise Damage(f"a {kind} node refers to a value that does not exist")
    clamp = (entry["clamp"]["low"], entry["clamp"]["high"]) if entry["clamp"] else None
    if clamp == (float("-inf"), float("inf")):
        clamp = None
    return PayloadNode(
        kind, inputs, outputs, None if entry["handle"] == _INSERTED_HANDLE else entry["handle"], clamp, params
    )
