"""Read one field of very many tables at a time, as numpy arrays.

Positions are int64 and never negative, so numpy's own index check is the bounds check.
"""

from functools import cached_property

import numpy as np
from pandas import factorize

from etscope.errors import Damage
from etscope.flatbuffer.decode import MAX_REREAD

_CUT_SHORT = "an offset points past its end, as in a file that was cut short"


class Buffer:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.size = len(data)
        self._bytes_left = MAX_REREAD * len(data) + (1 << 16)

    def read(self, dtype: str, positions: np.ndarray) -> np.ndarray:
        """The value that starts at each position, aligned or not."""
        size = np.dtype(dtype).itemsize
        starts = max(self.size - size + 1, 0)
        try:
            if size in (4, 8) and len(positions) > 256 and not np.bitwise_or.reduce(positions) % size:  # Much quicker.
                return np.frombuffer(self.data, dtype, self.size // size).take(positions >> size.bit_length() - 1)
            return np.ndarray((starts,), dtype, self.data, strides=(1,))[positions]
        except IndexError:
            raise Damage(_CUT_SHORT) from None

    def follow(self, references: np.ndarray) -> np.ndarray:
        return references + self.read("<u4", references)

    def lengths(self, vectors: np.ndarray, itemsize: int) -> np.ndarray:
        lengths = self.read("<u4", vectors).astype(np.int64)
        if len(lengths) and (vectors + lengths * itemsize).max() + 4 > self.size:
            raise Damage("a list runs past its end, as in a file that was cut short")
        return lengths

    def items(self, vectors: np.ndarray, lengths: np.ndarray, itemsize: int) -> np.ndarray:
        """The position of every item of every vector, in order."""
        total = int(lengths.sum())
        self.spend(total * itemsize)
        firsts = np.cumsum(lengths) - lengths
        return np.repeat(vectors + 4 - firsts * itemsize, lengths) + np.arange(0, total * itemsize, itemsize)

    def spend(self, count: int) -> None:
        self._bytes_left -= count
        if self._bytes_left < 0:
            raise Damage(f"its offsets fan out to more than {MAX_REREAD} times its size")


class Tables:
    """Tables of one type. Fields go by slot number."""

    def __init__(self, buffer: Buffer, positions: np.ndarray) -> None:
        self.buffer, self.positions = buffer, positions

    def __len__(self) -> int:
        return len(self.positions)

    def scalar(self, slot: int, dtype: str, default: int = 0) -> np.ndarray:
        offsets = self._offsets(slot)
        if not offsets.any():
            return np.full(len(self), default, dtype)
        if offsets.all():
            return self.buffer.read(dtype, self.positions + self._each(offsets))
        each = self._each(offsets)
        # An absent field reads the start of the file instead, which is always in bounds.
        present = each != 0
        return np.where(present, self.buffer.read(dtype, (self.positions + each) * present), default).astype(dtype)

    def targets(self, slot: int) -> tuple[np.ndarray, np.ndarray]:
        """Which tables have this string, vector or table field, and where each one points."""
        offsets = self._offsets(slot)
        if offsets.all():
            return np.arange(len(self)), self.buffer.follow(self.positions + self._each(offsets))
        if not offsets.any():
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        each = self._each(offsets)
        owners = np.flatnonzero(each != 0)
        return owners, self.buffer.follow((self.positions + each)[owners])

    def child(self, slot: int) -> tuple[np.ndarray, "Tables"]:
        owners, positions = self.targets(slot)
        return owners, Tables(self.buffer, positions)

    def vectors(self, slot: int, itemsize: int) -> tuple[np.ndarray, np.ndarray]:
        """Each table's vector and its length; an absent one is empty."""
        owners, found = self.targets(slot)
        vectors, lengths = np.zeros((2, len(self)), np.int64)
        vectors[owners], lengths[owners] = found, self.buffer.lengths(found, itemsize)
        return vectors, lengths

    def children(self, slot: int) -> tuple[np.ndarray, "Tables"]:
        """The owner of every table in a vector field, and those tables."""
        vectors, lengths = self.vectors(slot, 4)
        positions = self.buffer.follow(self.buffer.items(vectors, lengths, 4))
        return np.repeat(np.arange(len(self)), lengths), Tables(self.buffer, positions)

    @cached_property
    def _vtables(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Few vtables serve all tables: each table's number among them, their positions, and their sizes."""
        numbers, vtables = factorize(self.positions - self.buffer.read("<i4", self.positions), size_hint=16)
        if len(vtables) and vtables.min() < 0:
            raise Damage("an offset points before its start")
        sizes = self.buffer.read("<u2", vtables)
        if ((sizes < 4) | (sizes % 2 == 1)).any():
            raise Damage("a table's header is not valid")
        return numbers, vtables, sizes

    def _offsets(self, slot: int) -> np.ndarray:
        _, vtables, sizes = self._vtables
        inside = sizes > 4 + 2 * slot
        return (self.buffer.read("<u2", vtables + (4 + 2 * slot) * inside) * inside).astype(np.int64)

    def _each(self, offsets: np.ndarray) -> np.ndarray:
        same = len(offsets) == 0 or (offsets == offsets[0]).all()
        return offsets[:1] if same else offsets.take(self._vtables[0])
