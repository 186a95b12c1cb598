"""Decode a FlatBuffer into dicts, following a Layout."""

import struct
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

from etscope.errors import Damage
from etscope.flatbuffer.layout import (
    SCALARS,
    UNKNOWN,
    UNKNOWN_INSIDE,
    Bytes,
    Document,
    Field,
    Table,
    TableLayout,
    Union,
    UnknownFields,
    Vector,
)
from etscope.flatbuffer.limits import BEFORE_THE_START, PAST_THE_END, ReadBudget
from etscope.flatbuffer.wire import LENGTH_BYTES, REFERENCE_BYTES, VTABLE_ENTRY_BYTES, VTABLE_HEAD_BYTES

MAX_TABLES = 5_000_000  # Each becomes a dict, so this bounds the memory that a file can ask for.
_LISTED_TABLE_COST = 16  # Bytes of budget: a table's own fields are not counted, so its place in a list pays for them.

_u32 = struct.Struct("<I").unpack_from
_i32 = struct.Struct("<i").unpack_from
_u16 = struct.Struct("<H").unpack_from

_Reader = Callable[[int], Any]  # From a field's position to its value.
_Plan = list[tuple[str, int, _Reader]]  # The name, offset and reader of each field that a vtable has.


def decode(data: memoryview, root: TableLayout) -> Table:
    """Raises Damage. Layouts cannot refer to themselves, so neither depth nor loops need a limit."""
    decoder = TableDecoder(Document(data, root))
    try:
        table = decoder.root()
    except struct.error:
        raise Damage(PAST_THE_END) from None
    return table | {UNKNOWN_INSIDE: True} if decoder.met_unknown_fields else table


class TableDecoder:
    def __init__(self, document: Document) -> None:
        self.met_unknown_fields = False
        self._document = document
        self._data = document.data
        self._budget = ReadBudget(len(document.data))
        self._tables_left = MAX_TABLES
        self._plans: dict[tuple[TableLayout, int], _Plan] = {}

    def root(self) -> Table:
        table = self.table(self._document.root, 0)
        self._plans.clear()  # They refer to the decoder, which would leave them all to the cycle collector.
        return table

    def table(self, layout: TableLayout, reference: int) -> Table:
        position = reference + _u32(self._data, reference)[0]
        vtable = position - _i32(self._data, position)[0]
        plan = self._plans.get((layout, vtable))
        if plan is None:
            plan = self._plans[layout, vtable] = self._plan(layout, vtable)
        fields = layout.defaults.copy()
        for name, offset, read in plan:
            fields[name] = read(position + offset)
        return fields

    def _plan(self, layout: TableLayout, vtable: int) -> _Plan:
        offsets = self._offsets(vtable, layout.slots)
        plan: _Plan = []
        for name, slot, field in layout.fields:
            offset = offsets[slot]
            if not offset:
                continue
            if not isinstance(field, Union):
                plan.append((name, offset, self._reader(field)))
            elif member_offset := offsets[slot + 1]:
                plan.append((name, offset, partial(self._union, field, member_offset - offset)))
        if any(offsets[layout.slots :]):
            self.met_unknown_fields = True
            spans = self._spans(vtable, offsets, first_slot=layout.slots)
            plan.append((UNKNOWN, 0, partial(UnknownFields, self._document, layout, spans=spans)))
        return plan

    def _spans(self, vtable: int, offsets: tuple[int, ...], first_slot: int) -> dict[int, range]:
        """The format gives no field's size, but each one ends where the next begins."""
        table_size = _u16(self._data, vtable + VTABLE_ENTRY_BYTES)[0]
        end_of = dict(pairwise(sorted({*offsets, table_size})))
        if max(offsets) >= table_size:
            raise Damage("a field lies outside its table")
        return {slot: range(start, end_of[start]) for slot, start in enumerate(offsets) if start and slot >= first_slot}

    def _offsets(self, vtable: int, slots: int) -> tuple[int, ...]:
        """Each slot's offset in the table; 0 for an absent field, as for all past the vtable's end."""
        if vtable < 0:
            raise Damage(BEFORE_THE_START)
        entry_bytes = max(_u16(self._data, vtable)[0] - VTABLE_HEAD_BYTES, 0)
        self._budget.spend(entry_bytes)
        listed = entry_bytes // VTABLE_ENTRY_BYTES
        offsets = struct.unpack_from(f"<{listed}H", self._data, vtable + VTABLE_HEAD_BYTES)
        return offsets + (0,) * (slots - listed)

    def _reader(self, field: Field) -> _Reader:
        if isinstance(field, TableLayout):
            return partial(self.table, field)
        if isinstance(field, Vector):
            if isinstance(field.item, TableLayout):
                return partial(self._tables, field.item)
            return partial(self._scalars, SCALARS[field.item])
        if isinstance(field, Bytes):
            return self._bytes
        if field == "str":
            return self._text
        unpack = SCALARS[str(field)].unpack_from
        data = self._data
        return lambda position: unpack(data, position)[0]

    def _union(self, union: Union, tag_to_member: int, tag_position: int) -> tuple[str, Table]:
        tag = SCALARS["u8"].unpack_from(self._data, tag_position)[0]
        name, layout = union.tagged(tag)
        return name, self.table(layout, tag_position + tag_to_member)

    def _vector(self, reference: int, itemsize: int, cost_per_item: int) -> tuple[int, int]:
        """Return the position of a vector's first item, and its length."""
        position = reference + _u32(self._data, reference)[0]
        length = _u32(self._data, position)[0]
        start = position + LENGTH_BYTES
        if start + length * itemsize > len(self._data):
            raise Damage(f"a list of {length:,} items runs past its end, as in a file that was cut short")
        self._budget.spend(length * cost_per_item)
        return start, length

    def _bytes(self, reference: int) -> memoryview:
        start, length = self._vector(reference, itemsize=1, cost_per_item=1)
        return self._data[start : start + length]

    def _text(self, reference: int) -> str:
        return str(self._bytes(reference), "utf-8", "replace")

    def _scalars(self, scalar: struct.Struct, reference: int) -> tuple[Any, ...]:
        start, length = self._vector(reference, scalar.size, scalar.size)
        type_code = scalar.format[-1]
        return struct.unpack_from(f"<{length}{type_code}", self._data, start)

    def _tables(self, layout: TableLayout, reference: int) -> list[Table]:
        start, length = self._vector(reference, REFERENCE_BYTES, _LISTED_TABLE_COST)
        self._tables_left -= length
        if self._tables_left < 0:
            raise Damage(f"it lists more than {MAX_TABLES:,} tables")
        items = range(start, start + REFERENCE_BYTES * length, REFERENCE_BYTES)
        return [self.table(layout, item) for item in items]
