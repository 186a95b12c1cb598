"""Read one field of very many tables at a time, as numpy arrays.

Positions are int64 and never negative, so numpy's own index check is the bounds check.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from etscope.errors import Damage
from etscope.flatbuffer.limits import BEFORE_THE_START, PAST_THE_END, ReadBudget
from etscope.flatbuffer.wire import LENGTH_BYTES, REFERENCE_BYTES, VTABLE_ENTRY_BYTES, VTABLE_HEAD_BYTES, vtable_bytes
from etscope.support.distinct import factorize

# Aligned values of these sizes are much quicker to gather, once there are enough to repay checking that they are.
_SHIFT_BY_ITEMSIZE = {4: 2, 8: 3}
_FEW_POSITIONS = 256
_EXPECTED_VTABLES = 16  # Only sizes a hash table, which would otherwise be made as large as the input.


class ColumnBuffer:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.size = len(data)
        self.budget = ReadBudget(len(data))

    def read(self, dtype: str, positions: np.ndarray) -> np.ndarray:
        """The value that starts at each position, aligned or not."""
        itemsize = np.dtype(dtype).itemsize
        worth_checking = itemsize in _SHIFT_BY_ITEMSIZE and len(positions) > _FEW_POSITIONS
        try:
            if worth_checking and np.bitwise_or.reduce(positions) % itemsize == 0:
                aligned_values = np.frombuffer(self.data, dtype, self.size // itemsize)
                return aligned_values.take(positions >> _SHIFT_BY_ITEMSIZE[itemsize])
            start_count = max(self.size - itemsize + 1, 0)
            value_at_every_byte: np.ndarray = np.ndarray((start_count,), dtype, self.data, strides=(1,))
            return value_at_every_byte[positions]
        except IndexError:
            raise Damage(PAST_THE_END) from None

    def follow(self, references: np.ndarray) -> np.ndarray:
        """Where the reference at each position points."""
        return references + self.read("<u4", references)

    def vtables_of(self, tables: np.ndarray) -> np.ndarray:
        """Where each table says that its vtable is. These positions may be negative."""
        return tables - self.read("<i4", tables)

    def lengths(self, vectors: np.ndarray, itemsize: int) -> np.ndarray:
        lengths = self.read("<u4", vectors).astype(np.int64)
        if len(lengths) and (vectors + lengths * itemsize).max() + LENGTH_BYTES > self.size:
            raise Damage("a list runs past its end, as in a file that was cut short")
        return lengths

    def listed_tables(self, vectors: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The position of every table in every vector, in order."""
        total_bytes = int(lengths.sum()) * REFERENCE_BYTES
        self.budget.spend(total_bytes)
        # Lay all the items end to end, then move each vector's run of them to where that vector is.
        end_to_end = np.arange(0, total_bytes, REFERENCE_BYTES)
        items_before = np.cumsum(lengths) - lengths
        shifts = vectors + LENGTH_BYTES - items_before * REFERENCE_BYTES
        return self.follow(np.repeat(shifts, lengths) + end_to_end)


class _Vtables(NamedTuple):
    """The few vtables that serve many tables."""

    of_table: np.ndarray  # For each table, an index into the other two.
    positions: np.ndarray
    sizes: np.ndarray


class Tables:
    """Tables of one type. Fields go by slot number, and an owner is the index of one of these tables."""

    def __init__(self, buffer: ColumnBuffer, positions: np.ndarray) -> None:
        self.buffer = buffer
        self.positions = positions

    def __len__(self) -> int:
        return len(self.positions)

    def scalar(self, slot: int, dtype: str, default: int = 0) -> np.ndarray:
        offsets = self._offset_by_vtable(slot)
        if not offsets.any():
            return np.full(len(self), default, dtype)
        if offsets.all():
            return self.buffer.read(dtype, self.positions + self._per_table(offsets))
        owners, fields = self._present_fields(offsets)
        values = np.full(len(self), default, dtype)
        values[owners] = self.buffer.read(dtype, fields)
        return values

    def targets(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The owners of this string, vector or table field, and where each one points."""
        offsets = self._offset_by_vtable(slot)
        if offsets.all():
            return np.arange(len(self)), self.buffer.follow(self.positions + self._per_table(offsets))
        if not offsets.any():
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        owners, fields = self._present_fields(offsets)
        return owners, self.buffer.follow(fields)

    def count_longer_than(self, slots: int) -> int:
        """How many of the tables have a field after their first `slots`."""
        return int((self._vtables.sizes > vtable_bytes(slots)).take(self._vtables.of_table).sum())

    def places(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """The owners of a field, and its position in each."""
        return self._present_fields(self._offset_by_vtable(slot))

    def child(self, slot: int) -> tuple[np.ndarray, "Tables"]:
        """The owners of a table field, and those tables."""
        owners, positions = self.targets(slot)
        return owners, Tables(self.buffer, positions)

    def vectors(self, slot: int, itemsize: int = REFERENCE_BYTES) -> tuple[np.ndarray, np.ndarray]:
        """Each table's vector and its length; an absent one is empty."""
        owners, targets = self.targets(slot)
        vectors = np.zeros(len(self), np.int64)
        vectors[owners] = targets
        lengths = np.zeros(len(self), np.int64)
        lengths[owners] = self.buffer.lengths(targets, itemsize)
        return vectors, lengths

    def children(self, slot: int) -> tuple[np.ndarray, "Tables"]:
        """The owner of every table in a vector field, and those tables."""
        vectors, lengths = self.vectors(slot)
        positions = self.buffer.listed_tables(vectors, lengths)
        return np.repeat(np.arange(len(self)), lengths), Tables(self.buffer, positions)

    @cached_property
    def _vtables(self) -> _Vtables:
        of_table, positions = factorize(self.buffer.vtables_of(self.positions), size_hint=_EXPECTED_VTABLES)
        if len(positions) and positions.min() < 0:
            raise Damage(BEFORE_THE_START)
        sizes = self.buffer.read("<u2", positions)
        if ((sizes < VTABLE_HEAD_BYTES) | (sizes % VTABLE_ENTRY_BYTES != 0)).any():
            raise Damage("a table's header is not valid")
        return _Vtables(of_table, positions, sizes)

    def _offset_by_vtable(self, slot: int) -> np.ndarray:
        """The field's offset in the tables of each vtable; 0 where it is absent."""
        vtables = self._vtables
        entry = vtable_bytes(slot)
        long_enough = vtables.sizes > entry
        offsets = np.zeros(len(vtables.positions), np.int64)
        offsets[long_enough] = self.buffer.read("<u2", vtables.positions[long_enough] + entry)
        return offsets

    def _per_table(self, offsets: np.ndarray) -> np.ndarray:
        """Each table's offset, or just one if they are all the same."""
        if len(offsets) == 0 or (offsets == offsets[0]).all():
            return offsets[:1]
        return offsets.take(self._vtables.of_table)

    def _present_fields(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The owners of a field that only some tables have, and its position in each."""
        per_table = offsets.take(self._vtables.of_table)
        owners = np.flatnonzero(per_table != 0)
        return owners, (self.positions + per_table).take(owners)
