"""Write very many tables at a time, from numpy arrays.

Every table of a group has all of its fields, so that one vtable serves them and they form a numpy array.
References point forward, so lay each part down before the parts that it refers to, and fill the references in later.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from etscope.flatbuffer.wire import LENGTH_BYTES, REFERENCE_BYTES, vtable_bytes

REFERENCE = "<u4"  # The type of a field that points at a string, vector or table.
_ALIGNMENT = 8  # That of the widest scalar.

FieldTypes = Mapping[int, str]  # Numpy types by slot.


class ColumnWriter:
    """The parts of a FlatBuffer, in order. They may be changed until `to_bytes`."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self.size = 0

    def add(self, part: np.ndarray, *, skew: int = 0) -> int:
        """Lay `part` down `skew` bytes past an aligned position, and return where it is."""
        padding = np.zeros((skew - self.size) % _ALIGNMENT, np.uint8)
        self._parts += [padding, part]
        position = self.size + len(padding)
        self.size = position + part.nbytes
        return position

    def to_bytes(self) -> bytes:
        return b"".join(part.tobytes() for part in self._parts)


class TableGroup:
    """Lays down `count` tables with the same fields."""

    def __init__(self, writer: ColumnWriter, count: int, fields: FieldTypes) -> None:
        widest_first = sorted(fields, key=lambda slot: -np.dtype(fields[slot]).itemsize)
        columns = [(str(slot), fields[slot]) for slot in widest_first]
        row_type = np.dtype([("vtable", "<i4"), *columns], align=True)
        assert row_type.fields is not None
        self._offsets = {slot: row_type.fields[str(slot)][1] for slot in fields}

        entries = [self._offsets.get(slot, 0) for slot in range(max(fields) + 1)]
        vtable = writer.add(np.array([vtable_bytes(len(entries)), row_type.itemsize, *entries], "<u2"))
        self._rows = np.zeros(count, row_type)
        self.positions = writer.add(self._rows) + row_type.itemsize * np.arange(count)
        self._rows["vtable"] = self.positions - vtable

    def set(self, slot: int, values: np.ndarray) -> None:
        self._rows[str(slot)] = values

    def point(self, slot: int, targets: np.ndarray) -> None:
        self.set(slot, targets - self.positions - self._offsets[slot])


class TableLists:
    """Lays down vectors of references to tables, one of each length."""

    def __init__(self, writer: ColumnWriter, lengths: np.ndarray) -> None:
        # A length and a reference each take one 32-bit word.
        self._words = np.zeros(len(lengths) + int(lengths.sum()), REFERENCE)
        length_words = np.cumsum(lengths + 1) - (lengths + 1)
        self._words[length_words] = lengths
        self._item_words = np.delete(np.arange(len(self._words)), length_words)
        self._start = writer.add(self._words)
        self.positions = self._start + REFERENCE_BYTES * length_words

    def point(self, targets: np.ndarray) -> None:
        """Fill in the items of all the lists, in order."""
        self._words[self._item_words] = targets - (self._start + REFERENCE_BYTES * self._item_words)


@dataclass(frozen=True)
class _PoolUse:
    tables: TableGroup
    slot: int
    codes: np.ndarray


class Pool:
    """Strings, or vectors of scalars, that tables share. Tables name them by index, with -1 for an empty one."""

    def __init__(self, items: Sequence[bytes], itemsize: int) -> None:
        self._items = items
        self._itemsize = itemsize
        self._uses: list[_PoolUse] = []

    def refer(self, tables: TableGroup, slot: int, codes: np.ndarray) -> None:
        self._uses.append(_PoolUse(tables, slot, codes))

    def lay_down(self, writer: ColumnWriter) -> None:
        """Call this after all the tables that refer to the pool."""
        vectors = [self._vector(item) for item in [*self._items, b""]]
        sizes = np.array([len(vector) for vector in vectors])
        # The skew aligns each vector's first item, which follows its length.
        start = writer.add(np.frombuffer(b"".join(vectors), np.uint8), skew=_ALIGNMENT - LENGTH_BYTES)
        positions = start + np.cumsum(sizes) - sizes
        for use in self._uses:
            use.tables.point(use.slot, positions[use.codes])

    def _vector(self, item: bytes) -> bytes:
        length = (len(item) // self._itemsize).to_bytes(LENGTH_BYTES, "little")
        padding = _ALIGNMENT - (LENGTH_BYTES + len(item)) % _ALIGNMENT  # At least the zero that ends a string.
        return length + item + bytes(padding)
