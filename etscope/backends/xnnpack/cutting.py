"""Make a payload of some of another's nodes."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from etscope.backends.xnnpack import layout
from etscope.backends.xnnpack.payload import (
    GRAPH_MARKS,
    HEADER_MARK,
    INPUT_FLAG,
    NO_VALUE,
    OUTPUT_FLAG,
    XnnpackPayload,
    sections,
)
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.encode import encode
from etscope.flatbuffer.layout import Table

_ALIGNMENT = 64
_CANNOT_LEAVE = ("ArgMaxPooling2d",)  # Its indices are not of the type that the payload says.


@dataclass(frozen=True, kw_only=True)
class PayloadCut:
    payload: memoryview
    inputs: list[int]  # The ids of the values that its call takes, and then returns.
    outputs: list[int]
    keys: list[str]  # The named data that it needs.


def can_cut(payload: XnnpackPayload) -> bool:
    return not payload.unknown_parts and all(node.kind not in _CANNOT_LEAVE for node in payload.nodes)


def separable_nodes(payload: XnnpackPayload) -> list[int]:
    """Return all nodes but dynamic quantization, whose result cannot leave a payload and so stays with its takers."""
    return [position for position, node in enumerate(payload.nodes) if not payload.quantizes_dynamically(node)]


def cut(data: memoryview, payload: XnnpackPayload, positions: Collection[int]) -> PayloadCut:
    """Cut out the separable nodes at `positions`. The outputs are what other nodes or the program take from them."""
    taken = {value for position in positions for value in payload.nodes[position].inputs}
    kept = [
        position
        for position, node in enumerate(payload.nodes)
        if position in positions or (payload.quantizes_dynamically(node) and node.outputs[0] in taken)
    ]
    results = [value for position in kept for value in payload.nodes[position].outputs]
    used = dict.fromkeys(value for position in kept for value in payload.nodes[position].inputs)
    others = [position for position in separable_nodes(payload) if position not in positions]
    needed = {*payload.outputs, *_taken_by(payload, others)}
    inputs = [value for value in used if value not in results and not payload.values[value].constant]
    outputs = [value for value in results if value in needed and payload.values[value].scheme != "dynamic"]

    root = decode(sections(data)[0], layout.GRAPH)
    constants = _Constants(payload, root["constants"])
    entries = {_tensor_of(entry)["id"]: entry for entry in root["values"]}
    arguments = [*inputs, *outputs]
    ids = dict.fromkeys([*used, *results])
    graph = root | {
        "nodes": [root["nodes"][position] for position in kept],
        "values": [_rewritten(entries[value], arguments, len(inputs), constants) for value in ids],
        "external_count": len(arguments),
        "input_ids": inputs,
        "output_ids": outputs,
        "inline_constants": None,
        "constants": constants.tables,
    }
    flatbuffer = encode(layout.GRAPH, graph, GRAPH_MARKS[-1])
    return PayloadCut(
        payload=_with_header(flatbuffer, constants.data), inputs=inputs, outputs=outputs, keys=constants.keys
    )


def _taken_by(payload: XnnpackPayload, positions: Sequence[int]) -> set[int]:
    taken = {value for position in positions for value in payload.nodes[position].inputs}
    quantizing = filter(payload.quantizes_dynamically, payload.nodes)
    return taken | {node.inputs[0] for node in quantizing if node.outputs[0] in taken}


class _Constants:
    """The constants that a cut keeps, numbered anew from 1."""

    def __init__(self, payload: XnnpackPayload, tables: Sequence[Table]) -> None:
        self._payload = payload
        self._old_tables = tables
        self._numbers = {0: 0}
        self.tables: list[Table] = [{"offset": 0, "size": 0}]
        self.data = bytearray()
        self.keys: list[str] = []

    def keep(self, index: int) -> int:
        if index not in self._numbers:
            self._numbers[index] = len(self.tables)
            stored = self._payload.constants[index]
            if isinstance(stored, str):
                self.tables.append(self._old_tables[index])
                self.keys.append(stored)
            else:
                self.tables.append({"offset": len(self.data), "size": len(stored)})
                self.data += bytes(stored) + bytes(-len(stored) % _ALIGNMENT)
        return self._numbers[index]


def _tensor_of(entry: Table) -> Table:
    kind, table = entry["value"]
    return table if kind == "plain" else table["tensor"]


def _rewritten(entry: Table, arguments: list[int], input_count: int, constants: _Constants) -> Table:
    tensor = _tensor_of(entry)
    changes: dict[str, Any] = {"external": NO_VALUE, "flags": 0, "constant": constants.keep(tensor["constant"])}
    if tensor["id"] in arguments:
        place = arguments.index(tensor["id"])
        changes |= {"external": place, "flags": INPUT_FLAG if place < input_count else OUTPUT_FLAG}
    kind, table = entry["value"]
    if kind == "plain":
        return entry | {"value": (kind, tensor | changes)}
    scheme, parameters = table["quantization"]
    if "scale_constant" in parameters:
        parameters = parameters | {"scale_constant": constants.keep(parameters["scale_constant"])}
    return entry | {"value": (kind, table | {"tensor": tensor | changes, "quantization": (scheme, parameters)})}


def _with_header(flatbuffer: bytearray, constants: bytearray) -> memoryview:
    flatbuffer = flatbuffer + bytes(-len(flatbuffer) % _ALIGNMENT)
    header = layout.HEADER.pack(
        HEADER_MARK, layout.HEADER.size, _ALIGNMENT, len(flatbuffer), _ALIGNMENT + len(flatbuffer), len(constants)
    )
    return memoryview(header.ljust(_ALIGNMENT, b"\0") + flatbuffer + constants)
