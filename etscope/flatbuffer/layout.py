"""Describe a FlatBuffer table: its fields, in slot order. Every default is zero or empty."""

import struct
from dataclasses import dataclass

SCALARS = {
    name: struct.Struct("<" + code)
    for name, code in {
        "bool": "?", "i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I",
        "i64": "q", "u64": "Q", "f32": "f", "f64": "d",
    }.items()
}  # fmt: skip


@dataclass(frozen=True)
class Vector:
    item: "str | Layout"


@dataclass(frozen=True)
class Bytes:
    """A byte vector, read as a view."""

    alignment: int = 1


class Union:
    """One of several tables, numbered from 1. It fills two slots and reads as (member name, table)."""

    def __init__(self, **members: "Layout") -> None:
        self.members = list(members.items())


class Layout:
    """A field is a scalar's name, "str", Bytes, a Vector, a Layout, a Union, or None for a slot that is not read."""

    def __init__(self, **fields: "Field | None") -> None:
        self.fields: list[tuple[str, int, Field]] = []
        self.slots = 0
        for name, field in fields.items():
            if field is not None:
                self.fields.append((name, self.slots, field))
            self.slots += 2 if isinstance(field, Union) else 1
        self.defaults = {name: _default(field) for name, _, field in self.fields}


Field = str | Bytes | Vector | Layout | Union


def _default(field: Field) -> object:
    if field == "str":
        return ""
    if isinstance(field, str):
        return SCALARS[field].unpack(bytes(SCALARS[field].size))[0]
    if isinstance(field, Bytes):
        return memoryview(b"")
    if isinstance(field, Union):
        return "nothing", {}
    return () if isinstance(field, Vector) else None
