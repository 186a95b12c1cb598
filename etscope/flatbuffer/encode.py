"""Encode dicts as a FlatBuffer, following a Layout. Fields that a dict lacks are left out."""

import math
from dataclasses import dataclass
from typing import Any

import flatbuffers
import numpy as np

from etscope.flatbuffer.layout import (
    NO_MEMBER,
    SCALARS,
    UNKNOWN,
    Bytes,
    Document,
    Field,
    Table,
    TableLayout,
    Union,
    UnknownFields,
    Vector,
)
from etscope.flatbuffer.unknown import ReferenceSurvey
from etscope.flatbuffer.wire import LENGTH_BYTES, MAX_BYTES, REFERENCE_BYTES

_SLOT_WRITERS = {
    "bool": flatbuffers.Builder.PrependBoolSlot,
    "i8": flatbuffers.Builder.PrependInt8Slot,
    "u8": flatbuffers.Builder.PrependUint8Slot,
    "i16": flatbuffers.Builder.PrependInt16Slot,
    "u16": flatbuffers.Builder.PrependUint16Slot,
    "i32": flatbuffers.Builder.PrependInt32Slot,
    "u32": flatbuffers.Builder.PrependUint32Slot,
    "i64": flatbuffers.Builder.PrependInt64Slot,
    "u64": flatbuffers.Builder.PrependUint64Slot,
    "f32": flatbuffers.Builder.PrependFloat32Slot,
    "f64": flatbuffers.Builder.PrependFloat64Slot,
}
_INITIAL_BYTES = 1 << 16  # The builder grows as it needs to.
_CHEAP_TO_COPY_BYTES = 1 << 12
_LARGEST_SCALAR = 8
_LARGEST_ALIGNMENT = 16  # ExecuTorch's schemas ask for no more.


def encode(root: TableLayout, table: Table, identifier: bytes) -> bytearray:
    return _Encoder(defer_large=False).document(root, table, identifier)


def encode_chunks(root: TableLayout, table: Table, identifier: bytes) -> list[Any]:
    """Return pieces to write in order. Large byte vectors follow the tables as they are, so they are never copied."""
    encoder = _Encoder(defer_large=True)
    head = encoder.document(root, table, identifier)
    chunks: list[Any] = [head]
    size = len(head)
    for vector in encoder.deferred:
        padding = -(size + LENGTH_BYTES) % vector.alignment
        position = size + padding
        size = position + LENGTH_BYTES + len(vector.data)
        if size > MAX_BYTES:
            raise OverflowError("a FlatBuffer ends at 2 GB")
        reference = len(head) - vector.reference_from_end
        SCALARS["u32"].pack_into(head, reference, position - reference)
        chunks += [bytes(padding) + SCALARS["u32"].pack(len(vector.data)), vector.data]
    return chunks


@dataclass(frozen=True, kw_only=True)
class _DeferredVector:
    """Bytes that were left out of the tables, with a blank reference to them."""

    data: Any
    alignment: int
    reference_from_end: int  # The builder works backwards, so that is all it knows of a position.


class _Encoder:
    def __init__(self, *, defer_large: bool) -> None:
        self._builder = flatbuffers.Builder(_INITIAL_BYTES)
        self._builder.ForceDefaults(True)  # Otherwise -0.0 would be taken for the default.
        self._defer_large = defer_large
        self.deferred: list[_DeferredVector] = []
        self._surveys: dict[Document, ReferenceSurvey] = {}
        self._copies: dict[Document, int] = {}  # Where each one's unknown parts start, counted from the end.

    def document(self, root: TableLayout, table: Table, identifier: bytes) -> bytearray:
        self._builder.Finish(self._table(root, table), file_identifier=identifier)
        return self._builder.Output()

    def _table(self, layout: TableLayout, table: Table) -> int:
        # The builder makes one object at a time, so all that a table refers to is built before the table starts.
        scalars: dict[int, tuple[str, Any]] = {}
        references: dict[int, int] = {}
        deferred: dict[int, tuple[Bytes, Any]] = {}
        for name, slot, field in layout.fields:
            value = table.get(name)
            if value is None or (isinstance(field, Union) and value[0] == NO_MEMBER):
                continue
            if isinstance(field, Union):
                member_name, member = value
                tag, member_layout = field.member(member_name)
                scalars[slot] = ("u8", tag)
                references[slot + 1] = self._table(member_layout, member)
            elif isinstance(field, Bytes) and self._defer_large and len(value) > _CHEAP_TO_COPY_BYTES:
                deferred[slot] = (field, value)
            elif field in SCALARS:
                scalars[slot] = (str(field), value)
            else:
                references[slot] = self._referenced(field, value)
        unknown: UnknownFields | None = table.get(UNKNOWN)
        if unknown:
            references |= self._unknown_references(unknown)
        self._builder.StartObject(max(unknown.spans) + 1 if unknown else layout.slots)
        self._fill_slots(scalars, references, deferred)
        if unknown:
            self._copy_slots(unknown, [slot for slot in unknown.spans if slot not in references])
        return self._builder.EndObject()

    def _unknown_references(self, unknown: UnknownFields) -> dict[int, int]:
        """Point unknown references into a copy of the old document, since nothing says where their targets end."""
        document = unknown.document
        if document not in self._surveys:
            self._surveys[document] = ReferenceSurvey(document)
        survey = self._surveys[document]
        references = {}
        for slot, span in unknown.spans.items():
            target = survey.target(unknown.layout, slot, unknown.position + span.start)
            if target is None:
                continue
            if document not in self._copies:
                copy = self._referenced(Bytes(_LARGEST_ALIGNMENT), survey.unknown_parts())
                self._copies[document] = copy - LENGTH_BYTES
            references[slot] = self._copies[document] - target
        return references

    def _copy_slots(self, unknown: UnknownFields, slots: list[int]) -> None:
        for slot in slots:
            start = unknown.position + unknown.spans[slot].start
            raw = bytes(unknown.document.data[start:][: len(unknown.spans[slot])])
            self._builder.Prep(math.gcd(start, _LARGEST_SCALAR), len(raw))
            for byte in reversed(raw):
                self._builder.PrependUint8(byte)
            self._builder.Slot(slot)

    def _fill_slots(
        self, scalars: dict[int, tuple[str, Any]], references: dict[int, int], deferred: dict[int, tuple[Bytes, Any]]
    ) -> None:
        builder = self._builder
        for slot, (kind, value) in scalars.items():
            _SLOT_WRITERS[kind](builder, slot, value, 0)
        for slot, offset in references.items():
            builder.PrependUOffsetTRelativeSlot(slot, offset, 0)
        for slot, (field, data) in deferred.items():
            builder.PrependUint32Slot(slot, 0, 0)
            vector = _DeferredVector(data=data, alignment=_alignment(field), reference_from_end=builder.Offset())
            self.deferred.append(vector)

    def _referenced(self, field: Field, value: Any) -> int:
        builder = self._builder
        if isinstance(field, TableLayout):
            return self._table(field, value)
        if isinstance(field, Bytes):
            builder.Prep(_alignment(field), len(value))
            return builder.CreateByteVector(bytes(value))
        if not isinstance(field, Vector):
            return builder.CreateString(value)
        if not isinstance(field.item, TableLayout):
            return builder.CreateNumpyVector(np.array(value, SCALARS[field.item].format))
        offsets = [self._table(field.item, item) for item in value]
        builder.StartVector(REFERENCE_BYTES, len(offsets), REFERENCE_BYTES)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()


def _alignment(field: Bytes) -> int:
    """The length in front of the bytes must be aligned too."""
    return max(field.alignment, LENGTH_BYTES)
