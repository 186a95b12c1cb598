"""Encode dicts as a FlatBuffer, following a Layout. Fields that a dict lacks are left out."""

from typing import Any

import flatbuffers
import numpy as np

from etscope.flatbuffer.layout import SCALARS, Bytes, Field, Layout, Union, Vector

_SLOT_WRITERS = {
    "bool": "Bool", "i8": "Int8", "u8": "Uint8", "i16": "Int16", "u16": "Uint16", "i32": "Int32", "u32": "Uint32",
    "i64": "Int64", "u64": "Uint64", "f32": "Float32", "f64": "Float64",
}  # fmt: skip


_LARGE = 1 << 12


class _Builder(flatbuffers.Builder):
    def __init__(self, large: int | None) -> None:
        super().__init__(1 << 16)
        self.large = large
        self.deferred: list[tuple[int, Bytes, Any]] = []  # Each with its reference's distance from the end.


def encode(root: Layout, table: dict[str, Any], identifier: bytes) -> bytearray:
    return _finish(_Builder(None), root, table, identifier)


def encode_chunks(root: Layout, table: dict[str, Any], identifier: bytes) -> list[Any]:
    """Pieces to write in order. Large byte vectors follow the tables as they are, so they are never copied."""
    builder = _Builder(_LARGE)
    head = _finish(builder, root, table, identifier)
    chunks, size = list[Any]([head]), len(head)
    for from_end, field, data in builder.deferred:
        padding, reference = -(size + 4) % max(field.alignment, 4), len(head) - from_end
        if size + padding + 4 + len(data) >= 1 << 31:
            raise OverflowError("a FlatBuffer ends at 2 GB")
        SCALARS["u32"].pack_into(head, reference, size + padding - reference)
        chunks += [bytes(padding) + SCALARS["u32"].pack(len(data)), data]
        size += padding + 4 + len(data)
    return chunks


def _finish(builder: _Builder, root: Layout, table: dict[str, Any], identifier: bytes) -> bytearray:
    builder.ForceDefaults(True)  # Or -0.0 would be taken for the default.
    builder.Finish(_table(builder, root, table), file_identifier=identifier)
    return builder.Output()


def _table(builder: _Builder, layout: Layout, table: dict[str, Any]) -> int:
    scalars, references, deferred = [], [], []
    for name, slot, field in layout.fields:
        if (value := table.get(name)) is None:
            continue
        if isinstance(field, Union):
            tag = [member for member, _ in field.members].index(value[0])
            scalars.append(("u8", slot, tag + 1))
            references.append((slot + 1, _table(builder, field.members[tag][1], value[1])))
        elif isinstance(field, Bytes) and builder.large and len(value) > builder.large:
            deferred.append((slot, field, value))
        elif field in SCALARS:
            scalars.append((str(field), slot, value))
        else:
            references.append((slot, _referenced(builder, field, value)))
    builder.StartObject(layout.slots)
    for kind, slot, value in scalars:
        getattr(builder, f"Prepend{_SLOT_WRITERS[kind]}Slot")(slot, value, 0)
    for slot, offset in references:
        builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
    for slot, field, value in deferred:
        builder.PrependUint32Slot(slot, 0, 0)
        builder.deferred.append((builder.Offset(), field, value))
    return builder.EndObject()


def _referenced(builder: _Builder, field: Field, value: Any) -> int:
    if isinstance(field, Layout):
        return _table(builder, field, value)
    if isinstance(field, Bytes):
        builder.Prep(max(field.alignment, 4), len(value))
        return builder.CreateByteVector(bytes(value))
    if not isinstance(field, Vector):
        return builder.CreateString(value)
    if not isinstance(field.item, Layout):
        return builder.CreateNumpyVector(np.array(value, SCALARS[field.item].format))
    offsets = [_table(builder, field.item, item) for item in value]
    builder.StartVector(4, len(offsets), 4)
    for offset in reversed(offsets):
        builder.PrependUOffsetTRelative(offset)
    return builder.EndVector()
