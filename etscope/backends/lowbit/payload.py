"""The payload: a list of linear layers, each with packed weights that begin with their own header."""

import struct
from dataclasses import dataclass
from typing import Any

from etscope.backends import container
from etscope.errors import Damage

BITS = {"lut1": 1, "lut2": 2, "lut3": 3, "lut4": 4, "int4": 4, "int8": 8}
WEIGHTS_VERSION = 1
_MAGIC = b"ETLB"
_WEIGHTS_MAGIC = b"LBWT"
_FLOAT32_BYTES = 4
# Magic, version, format name, outputs, inputs, group size.
_WEIGHTS_HEADER = struct.Struct("<4sI12sIII")


@dataclass(frozen=True, eq=False, kw_only=True)
class PackedWeights:
    """`table` is float32 for each group of each row: every level (lut), the step and the lowest level (int4), or the
    step (int8). `codes` holds each row's levels in `BITS[format]` bits apiece, lowest bit first.
    """

    format: str
    outputs: int
    inputs: int
    group_size: int
    table: memoryview
    codes: memoryview

    def to_bytes(self) -> bytes:
        header = _WEIGHTS_HEADER.pack(
            _WEIGHTS_MAGIC, WEIGHTS_VERSION, self.format.encode(), self.outputs, self.inputs, self.group_size
        )
        return b"".join([header, self.table, self.codes])


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear:
    id: str
    handle: int | None
    input: str
    output: str
    rows: int  # In the input; an upper bound if that is dynamic.
    weights: PackedWeights
    bias: memoryview  # float32, or empty.

    @property
    def nbytes(self) -> int:
        return len(self.weights.table) + len(self.weights.codes) + len(self.bias)


@dataclass(frozen=True, kw_only=True)
class LowbitPlan:
    inputs: list[str]
    outputs: list[str]
    layers: list[Linear]


def read_weights(data: memoryview) -> PackedWeights:
    if len(data) < _WEIGHTS_HEADER.size or data[: len(_WEIGHTS_MAGIC)] != _WEIGHTS_MAGIC:
        raise Damage("its packed weights have no header")
    _, version, padded_name, outputs, inputs, group_size = _WEIGHTS_HEADER.unpack_from(data)
    name = padded_name.rstrip(b"\0").decode("ascii", "replace")
    if name not in BITS or version != WEIGHTS_VERSION:
        raise Damage(
            f"weight format {name} version {version} is not supported; "
            f"version {WEIGHTS_VERSION} of {', '.join(BITS)} is"
        )
    if not outputs or not inputs or not group_size or inputs % group_size:
        raise Damage(f"groups of {group_size} do not divide a {outputs} by {inputs} matrix")
    groups = outputs * (inputs // group_size)
    entries_per_group = {"int8": 1, "int4": 2}.get(name, 1 << BITS[name])
    table_end = _WEIGHTS_HEADER.size + groups * entries_per_group * _FLOAT32_BYTES
    bytes_per_row = (inputs * BITS[name] + 7) // 8
    if len(data) != table_end + outputs * bytes_per_row:
        raise Damage("its packed weights are not the size that their header gives")
    return PackedWeights(
        format=name,
        outputs=outputs,
        inputs=inputs,
        group_size=group_size,
        table=data[_WEIGHTS_HEADER.size : table_end],
        codes=data[table_end:],
    )


def write_plan(plan: LowbitPlan) -> bytes:
    layers = [[layer.id, layer.handle, layer.input, layer.output, layer.rows] for layer in plan.layers]
    blobs: list[bytes | memoryview] = []
    for layer in plan.layers:
        blobs += [layer.weights.to_bytes(), layer.bias]
    return container.pack(_MAGIC, {"inputs": plan.inputs, "outputs": plan.outputs, "layers": layers}, blobs)


def read_plan(payload: memoryview) -> LowbitPlan:
    """Raises Damage."""
    description, blobs = container.unpack(_MAGIC, payload)
    try:
        stored_layers = zip(description["layers"], blobs[::2], blobs[1::2], strict=True)
        return LowbitPlan(
            inputs=[str(name) for name in description["inputs"]],
            outputs=[str(name) for name in description["outputs"]],
            layers=[_read_layer(fields, weights, bias) for fields, weights, bias in stored_layers],
        )
    except Damage:
        raise
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise Damage(f"its plan is not valid ({error})") from None


def _read_layer(fields: list[Any], weights: memoryview, bias: memoryview) -> Linear:
    name, handle, input_name, output_name, rows = fields
    return Linear(
        id=str(name),
        handle=None if handle is None else int(handle),
        input=str(input_name),
        output=str(output_name),
        rows=int(rows),
        weights=read_weights(weights),
        bias=bias,
    )
