"""Number the distinct strings among millions, touching each in Python only once."""

import numpy as np

from etscope.flatbuffer.columns import ColumnBuffer, Tables
from etscope.flatbuffer.wire import LENGTH_BYTES
from etscope.support.distinct import factorize, random_words

# Looking for strings that share a position takes time. A writer that shares them shows it in the first few, and long
# strings are worth the search in any case.
_SHARING_SAMPLE = 512
_LONG_STRING_BYTES = 64

# Strings of one length are hashed together, as rows of words. Python hashes those that are few or very long.
_WORD_BYTES = 8
_FEW_STRINGS = 16
_MAX_WORDS = 256
_EXPECTED_DISTINCT = 64  # Only sizes a hash table, which would otherwise be made as large as the input.
_MIXING_SHIFT = np.uint64(29)  # A product carries bits only upwards, so the high ones are folded down first.
_ODD_MULTIPLIERS = random_words(_MAX_WORDS) | np.uint64(1)


class Interner:
    """Gives each distinct string a code, counting from 0. An empty or absent one is -1."""

    def __init__(self) -> None:
        self.codes: dict[bytes, int] = {}

    def code(self, value: bytes) -> int:
        return self.codes.setdefault(value, len(self.codes))

    def field(self, tables: Tables, slot: int) -> np.ndarray:
        """The code of a string or byte vector field, for each table."""
        owners, positions = tables.targets(slot)
        codes = np.full(len(tables), -1, np.int32)
        codes[owners] = self._read(tables.buffer, positions)
        return codes

    def _read(self, buffer: ColumnBuffer, positions: np.ndarray) -> np.ndarray:
        lengths = buffer.lengths(positions, itemsize=1)
        codes = np.full(len(positions), -1, np.int32)
        if not lengths.any():
            return codes
        if _may_be_shared(positions, lengths):
            which, distinct = factorize(positions)
            if len(distinct) < len(positions):
                return self._read(buffer, distinct).take(which)
        # Only half is charged, since a shared string is read again in each batch of tables that uses it.
        buffer.budget.spend(int(lengths.sum()) // 2)
        for group in _groups_of_equal(lengths):
            length = int(lengths[group[0]])
            if length:
                codes[group] = self._of_one_length(buffer, positions.take(group) + LENGTH_BYTES, length)
        return codes

    def _of_one_length(self, buffer: ColumnBuffer, starts: np.ndarray, length: int) -> np.ndarray:
        words = (length + _WORD_BYTES - 1) // _WORD_BYTES
        if len(starts) <= _FEW_STRINGS or words > _MAX_WORDS:
            return self._one_by_one(buffer, starts, length)
        padded = buffer.read(f"S{length}", starts).astype(f"S{_WORD_BYTES * words}")
        rows = padded.view(np.uint64).reshape(-1, words)
        if (rows[1:] == rows[:-1]).all():
            return self._one_by_one(buffer, starts[:1], length).repeat(len(starts))
        hashes = (rows ^ (rows >> _MIXING_SHIFT)) @ _ODD_MULTIPLIERS[:words]
        which, distinct = factorize(hashes, size_hint=_EXPECTED_DISTINCT)
        examples = np.empty(len(distinct), np.int64)  # A row with each hash.
        examples[which] = np.arange(len(which))
        if not np.array_equal(rows, rows[examples].take(which, axis=0)):  # Two hashes collided.
            return self._one_by_one(buffer, starts, length)
        return self._one_by_one(buffer, starts[examples], length).take(which)

    def _one_by_one(self, buffer: ColumnBuffer, starts: np.ndarray, length: int) -> np.ndarray:
        return np.array([self.code(bytes(buffer.data[start : start + length])) for start in starts.tolist()])


def _may_be_shared(positions: np.ndarray, lengths: np.ndarray) -> bool:
    sample = positions[:_SHARING_SAMPLE]
    return len(set(sample.tolist())) < len(sample) or lengths.sum() > _LONG_STRING_BYTES * len(lengths)


def _groups_of_equal(lengths: np.ndarray) -> list[np.ndarray]:
    """The indices of each length, shortest first."""
    keys = lengths
    if lengths.max() <= np.iinfo(np.uint16).max:
        keys = lengths.astype(np.uint16)  # numpy sorts 16-bit keys in linear time.
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(lengths.take(order))) + 1)
