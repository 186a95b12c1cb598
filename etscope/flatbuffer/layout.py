"""Describe a FlatBuffer table: its fields, in slot order. Every default is zero or empty."""

import struct
from dataclasses import dataclass
from typing import Any

SCALARS = {
    "bool": struct.Struct("<?"),
    "i8": struct.Struct("<b"),
    "u8": struct.Struct("<B"),
    "i16": struct.Struct("<h"),
    "u16": struct.Struct("<H"),
    "i32": struct.Struct("<i"),
    "u32": struct.Struct("<I"),
    "i64": struct.Struct("<q"),
    "u64": struct.Struct("<Q"),
    "f32": struct.Struct("<f"),
    "f64": struct.Struct("<d"),
}

Table = dict[str, Any]  # A decoded table: its fields by name.
NO_MEMBER = "nothing"  # The name that an empty union reads as.
UNKNOWN = "unknown fields"  # The key of a table's UnknownFields, if it has any.
UNKNOWN_INSIDE = "unknown fields inside"  # A key that the root has if any table in the document has those.


@dataclass(frozen=True)
class Vector:
    """A list of scalars of one type, or of tables."""

    item: "str | TableLayout"


@dataclass(frozen=True)
class Bytes:
    """A byte vector, read as a view."""

    alignment: int = 1


class Union:
    """One of several tables, numbered from 1. It fills two slots and reads as (member name, table)."""

    def __init__(self, **members: "TableLayout") -> None:
        self.members = list(members.items())
        self._by_tag = dict(enumerate(self.members, start=1))

    def tagged(self, tag: int) -> tuple[str, "TableLayout"]:
        """The member with this number. One from a later release is named `type 49`, and all its fields are unknown."""
        if tag not in self._by_tag:
            self._by_tag[tag] = f"type {tag}", TableLayout()
        return self._by_tag[tag]

    def member(self, name: str) -> tuple[int, "TableLayout"]:
        """Return a member's number and layout."""
        return next((tag, layout) for tag, (member_name, layout) in self._by_tag.items() if member_name == name)


class TableLayout:
    """A field is a scalar's name, "str", Bytes, a Vector, a Layout, a Union, or None for a slot that is not read."""

    def __init__(self, **fields: "Field | None") -> None:
        self.fields: list[tuple[str, int, Field]] = []  # The name, slot and type of each.
        self.slots = 0
        for name, field in fields.items():
            if field is not None:
                self.fields.append((name, self.slots, field))
            self.slots += 2 if isinstance(field, Union) else 1
        self.defaults = {name: _default(field) for name, _, field in self.fields}


Field = str | Bytes | Vector | TableLayout | Union


@dataclass(frozen=True, eq=False)
class Document:
    data: memoryview
    root: TableLayout


@dataclass(frozen=True, eq=False)
class UnknownFields:
    """The fields that a later release added to a table, after those of its layout. `encode` writes them back."""

    document: Document
    layout: TableLayout
    position: int  # Where the table starts.
    spans: dict[int, range]  # For each slot, where its bytes lie in the table, with any padding after them.


def _default(field: Field) -> object:
    if field == "str":
        return ""
    if isinstance(field, str):
        scalar = SCALARS[field]
        (zero,) = scalar.unpack(bytes(scalar.size))
        return zero
    if isinstance(field, Bytes):
        return memoryview(b"")
    if isinstance(field, Union):
        return NO_MEMBER, {}
    if isinstance(field, Vector):
        return ()
    return None
