"""Number the distinct strings among millions, touching each in Python only once."""

import numpy as np
from pandas import factorize

from etscope.flatbuffer.columns import Buffer

_SHORT = 256  # Words; rows wider than this are few, and hashed by Python.
_MIXERS = np.random.default_rng(0).integers(0, 1 << 63, _SHORT, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


class Interner:
    def __init__(self) -> None:
        self.codes: dict[bytes, int] = {}

    def code(self, value: bytes) -> int:
        return self.codes.setdefault(value, len(self.codes))

    def read(self, buffer: Buffer, positions: np.ndarray) -> np.ndarray:
        """The code of the string or byte vector at each position; -1 where it is empty."""
        lengths = buffer.lengths(positions, 1)
        codes = np.full(len(positions), -1, np.int32)
        if not lengths.any():
            return codes
        first = positions[:512]
        # A writer that shares strings shows it early. Long ones are worth the search in any case.
        if len(np.unique(first)) < len(first) or lengths.sum() > 64 * len(lengths):
            numbers, distinct = factorize(positions)
            if len(distinct) < len(positions):
                return self.read(buffer, distinct).take(numbers)
        buffer.spend(int(lengths.sum()) // 2)
        order = np.argsort(lengths.astype(np.uint16) if lengths.max() < 1 << 16 else lengths, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(lengths.take(order))) + 1):
            if length := int(lengths[group[0]]):
                codes[group] = self._of_length(buffer, positions.take(group) + 4, length)
        return codes

    def _of_length(self, buffer: Buffer, starts: np.ndarray, length: int) -> np.ndarray:
        words = -(-length // 8)
        if len(starts) > 16 and words <= _SHORT:
            rows = buffer.read(f"S{length}", starts).astype(f"S{8 * words}").view(np.uint64).reshape(-1, words)
            if (rows[1:] == rows[:-1]).all():
                return np.full(len(starts), self._at(buffer, starts[0], length))
            numbers, hashes = factorize((rows ^ (rows >> np.uint64(29))) @ _MIXERS[:words], size_hint=64)
            examples = np.empty(len(hashes), np.int64)
            examples[numbers] = np.arange(len(numbers))
            if np.array_equal(rows, rows[examples].take(numbers, axis=0)):  # Otherwise two hashes collided.
                return np.array([self._at(buffer, start, length) for start in starts[examples]]).take(numbers)
        return np.array([self._at(buffer, start, length) for start in starts.tolist()])

    def _at(self, buffer: Buffer, start: int, length: int) -> int:
        return self.code(bytes(buffer.data[start : start + length]))
