"""Rebuild the table headers (vtables) of a C++ trace that was cut short.

The runtime builds a trace backwards, so the newest run is at the front, and the few headers that all tables share are
at the very end. Its writer always lays fields out in the same order, which is enough to put them back.
"""

import mmap
import struct
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from etscope.errors import Damage
from etscope.etdump import trace as names
from etscope.flatbuffer.columns import Buffer, Tables

_Slots = dict[int, int]  # A field's slot, and its offset in the table.
_TIMES = {6: 4, 7: 12}
_TIMING_HEADER_BYTES, _MAX_HEADERS = 20, 64
_RUNTIME_NAMES = (*names.INSTRUCTION_CALLS, names.NATIVE_PREFIX, "Method::", "Program::")


def is_cut(data: memoryview) -> bool:
    return data[8:12] == b"ED00" and len(data) < int.from_bytes(data[:4], "little") + 4 <= 1 << 31


class Mender:
    """`data` is the trace at its full length, with zeros where it was cut. Raises Damage."""

    def __init__(self, cut: memoryview) -> None:
        self._end = len(cut)
        try:  # Pages that are never touched cost nothing.
            self.data = memoryview(mmap.mmap(-1, int.from_bytes(cut[:4], "little") + 4, access=mmap.ACCESS_COPY))
        except OSError:
            raise Damage("the length that it claims is too large") from None
        self.data[: self._end] = cut
        self._buffer = Buffer(self.data[: self._end])

    def mend(self) -> tuple[np.ndarray, int]:
        """Returns the blocks that lie wholly before the cut, and how many there were in all."""
        buffer, whole = self._buffer, Buffer(self.data)
        root = buffer.follow(np.array([4]))
        self._restore(root, lambda _: {1: 4})
        vectors, lengths = Tables(whole, root).vectors(1, 4)
        blocks = buffer.follow(buffer.items(vectors, lengths, 4))
        blocks = blocks[blocks + 24 < self._end]
        blocks = blocks[buffer.follow(blocks + 4) + 16 < self._end]  # A block's name is written first, so it lies last.
        self._restore(blocks, self._block_fields)
        vectors, counts = Tables(whole, blocks).vectors(3, 4)
        events = buffer.follow(buffer.items(vectors, counts, 4))

        def event_fields(sample: np.ndarray) -> _Slots:
            held = buffer.follow(sample + 4)
            return {0: 4} if (whole.read("<u2", held - buffer.read("<i4", held)) == _TIMING_HEADER_BYTES).all() else {}

        self._restore(buffer.follow(events + 4), self._timing_fields)  # An event of any kind has one field.
        self._restore(events, event_fields)
        return blocks, int(lengths[0])

    def _restore(self, tables: np.ndarray, fields_of: Callable[[np.ndarray], _Slots]) -> None:
        headers = tables - self._buffer.read("<i4", tables)
        if headers.min(initial=0) < 0:
            raise Damage("it is altered as well as cut short")
        lost = np.unique(headers[headers + 20 > self._end])
        if len(lost) > _MAX_HEADERS:
            raise Damage("it is altered as well as cut short")
        for header in lost.tolist():
            fields = fields_of(tables[headers == header][:50])
            offsets = [fields.get(slot, 0) for slot in range(max(fields, default=-1) + 1)]
            with suppress(struct.error):
                struct.pack_into(f"<{len(offsets) + 2}H", self.data, header, 4 + 2 * len(offsets), 32, *offsets)

    def _block_fields(self, sample: np.ndarray) -> _Slots:
        """The list of events comes last in a block, and lies right behind it."""
        at = next((at for at in (16, 12, 8) if (self._buffer.read("<u4", sample + at) == 4).all()), None)
        return {0: 4} if at is None else {0: 4, 3: at}

    def _timing_fields(self, sample: np.ndarray) -> _Slots:
        """Empty if these are not timing events."""
        for fields in (_TIMES | {1: 20, 2: 24, 0: 28}, _TIMES | {2: 20, 0: 24}, _TIMES | {0: 20}):
            named = sum(self._text(at + fields[0]).startswith(_RUNTIME_NAMES) for at in sample.tolist())
            if 2 * named > len(sample):
                return fields
        # A logged value's table is short, and the table of its content follows at once.
        next_header = sample + 12 - self._buffer.read("<i4", sample + 12)
        if ((self._buffer.read("<u4", sample + 8) == 4) & (next_header >= 0) & (next_header < len(self.data))).all():
            return {}
        start, end, metadata = (
            self._buffer.read(kind, sample + at) for kind, at in (("<i8", 4), ("<i8", 12), ("<u4", 28))
        )
        sound_times = (start >= 0) & (start <= end) & (end - start < 1 << 40) & (sample % 8 == 4)
        if (sound_times & (metadata > 0) & (metadata <= 12)).all():
            return _TIMES | {2: 20, 4 if all(self._text(at + 24) for at in sample.tolist()) else 3: 24, 5: 28}
        return {}

    def _text(self, reference: int) -> str:
        at = reference + int.from_bytes(self.data[reference : reference + 4], "little")
        length = int.from_bytes(self.data[at : at + 4], "little")
        text = bytes(self.data[at + 4 : at + 4 + min(length, 200)]).decode("ascii", "replace")
        return text if at + 4 + length < self._end and text.isprintable() and self.data[at + 4 + length] == 0 else ""
