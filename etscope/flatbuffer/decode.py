"""Decode a FlatBuffer into dicts, following a Layout."""

import struct
from collections.abc import Callable
from functools import partial
from typing import Any

from etscope.errors import Damage
from etscope.flatbuffer.layout import SCALARS, Bytes, Field, Layout, Union, Vector

_u32 = struct.Struct("<I").unpack_from
_i32 = struct.Struct("<i").unpack_from
_u16 = struct.Struct("<H").unpack_from

# Offsets may share a target, so a small file can describe a vast tree. A sound one is read about once.
MAX_REREAD = 4
MAX_TABLES = 5_000_000

_Reader = Callable[[int], Any]


def decode(data: memoryview, root: Layout) -> dict[str, Any]:
    """Raises Damage. Layouts cannot refer to themselves, so neither depth nor loops need a limit."""
    try:
        return _Decoder(data).table(root, 0)
    except struct.error:
        raise Damage("an offset points past its end, as in a file that was cut short") from None


class _Decoder:
    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._bytes_left = MAX_REREAD * len(data) + (1 << 16)
        self._tables_left = MAX_TABLES
        self._plans: dict[tuple[Layout, int], list[tuple[str, int, _Reader]]] = {}

    def table(self, layout: Layout, reference: int) -> dict[str, Any]:
        at = reference + _u32(self._data, reference)[0]
        vtable = at - _i32(self._data, at)[0]
        plan = self._plans.get((layout, vtable))
        if plan is None:
            plan = self._plans[layout, vtable] = self._plan(layout, vtable)
        fields = layout.defaults.copy()
        for name, offset, read in plan:
            fields[name] = read(at + offset)
        return fields

    def _plan(self, layout: Layout, vtable: int) -> list[tuple[str, int, _Reader]]:
        if vtable < 0:
            raise Damage("an offset points before its start")
        present = min(max(_u16(self._data, vtable)[0] - 4, 0) // 2, layout.slots)
        offsets = struct.unpack_from(f"<{present}H", self._data, vtable + 4) + (0,) * (layout.slots - present)
        plan: list[tuple[str, int, _Reader]] = []
        for name, slot, field in layout.fields:
            if offsets[slot] and not isinstance(field, Union):
                plan.append((name, offsets[slot], self._reader(field)))
            elif offsets[slot] and isinstance(field, Union) and offsets[slot + 1]:
                plan.append((name, offsets[slot], partial(self._union, field, offsets[slot + 1] - offsets[slot])))
        return plan

    def _reader(self, field: Field) -> _Reader:
        if isinstance(field, Layout):
            return partial(self.table, field)
        if isinstance(field, Vector):
            item = field.item
            return partial(self._tables, item) if isinstance(item, Layout) else partial(self._scalars, SCALARS[item])
        if isinstance(field, Bytes):
            return self._bytes
        if field == "str":
            return lambda reference: str(self._bytes(reference), "utf-8", "replace")
        unpack, data = SCALARS[str(field)].unpack_from, self._data
        return lambda at: unpack(data, at)[0]

    def _union(self, union: Union, distance: int, at: int) -> tuple[str, dict[str, Any]]:
        tag = SCALARS["u8"].unpack_from(self._data, at)[0]
        if not 0 < tag <= len(union.members):
            return f"type {tag}", {}
        name, layout = union.members[tag - 1]
        return name, self.table(layout, at + distance)

    def _vector(self, reference: int, itemsize: int, cost: int) -> tuple[int, int]:
        at = reference + _u32(self._data, reference)[0]
        length = _u32(self._data, at)[0]
        if at + 4 + length * itemsize > len(self._data):
            raise Damage(f"a list of {length:,} items runs past its end, as in a file that was cut short")
        self._bytes_left -= length * cost
        if self._bytes_left < 0:
            raise Damage(f"its offsets fan out to more than {MAX_REREAD} times its size")
        return at + 4, length

    def _bytes(self, reference: int) -> memoryview:
        start, length = self._vector(reference, 1, 1)
        return self._data[start : start + length]

    def _scalars(self, scalar: struct.Struct, reference: int) -> tuple[Any, ...]:
        start, length = self._vector(reference, scalar.size, scalar.size)
        return struct.unpack_from(f"<{length}{scalar.format[1]}", self._data, start)

    def _tables(self, layout: Layout, reference: int) -> list[dict[str, Any]]:
        start, length = self._vector(reference, 4, 16)
        self._tables_left -= length
        if self._tables_left < 0:
            raise Damage(f"it lists more than {MAX_TABLES:,} tables")
        return [self.table(layout, at) for at in range(start, start + 4 * length, 4)]
