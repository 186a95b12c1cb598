"""Rebuild the table headers (vtables) of a C++ trace that was cut short.

The runtime builds a trace backwards, so the newest run is at the front, and the few headers that all tables share are
at the very end. Its writer always lays fields out in the same order, which is enough to put them back.
"""

import mmap
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from etscope.errors import Damage
from etscope.etdump import slots
from etscope.etdump.reader import promised_size
from etscope.etdump.trace import INSTRUCTION_CALLS, NATIVE_PREFIX
from etscope.flatbuffer.columns import ColumnBuffer, Tables
from etscope.flatbuffer.wire import LENGTH_BYTES, MAX_BYTES, REFERENCE_BYTES, vtable_bytes

_Offsets = dict[int, int]  # Each field's offset in its table, by slot.

# Where the runtime's writer puts fields.
_FIRST_FIELD = 4  # Behind the table's distance to its header.
_TIMES = {slots.ProfileEvent.START: 4, slots.ProfileEvent.END: 12}
_RUNTIME_TIMINGS = (  # A field at its default is left out, and the rest move up.
    _TIMES | {slots.ProfileEvent.CHAIN: 20, slots.ProfileEvent.INSTRUCTION: 24, slots.ProfileEvent.NAME: 28},
    _TIMES | {slots.ProfileEvent.INSTRUCTION: 20, slots.ProfileEvent.NAME: 24},
    _TIMES | {slots.ProfileEvent.NAME: 20},
)
_DELEGATE_TIMING = _TIMES | {slots.ProfileEvent.INSTRUCTION: 20, slots.ProfileEvent.METADATA: 28}
_DELEGATE_ID_OFFSET = 24  # A name or a number.
_EVENT_LIST_OFFSETS = (16, 12, 8)  # In a block: the last of four, three or two fields.
_LOGGED_VALUE_OFFSET = 8  # In a debug event, as its last field.
_RIGHT_BEHIND = REFERENCE_BYTES  # A reference to whatever follows it.
_MAX_METADATA_DISTANCE = 12  # A delegate's metadata follows its event, after any padding.

_TIMING_HEADER_BYTES = vtable_bytes(slots.ProfileEvent.END + 1)  # No other kind of event has as many slots.
_LARGEST_TABLE_BYTES = 32
_BLOCK_TABLE_BYTES = 24  # With room for all of a block's fields.
_BLOCK_NAME_BYTES = 16  # With room for "Execute" or "Default", and its length.

_RUNTIME_NAMES = (*INSTRUCTION_CALLS, NATIVE_PREFIX, "Method::", "Program::")
_MAX_LOST_HEADERS = 64  # A sound trace has only a few.
_SAMPLE_TABLES = 50  # This many of the tables that share a header are examined.
_SAMPLE_TEXT_BYTES = 200
_MAX_EVENT_TICKS = 1 << 40  # 18 minutes in nanoseconds. Fields that are further apart are not a start and an end.
_ALTERED = "it is altered as well as cut short"


@dataclass(frozen=True, kw_only=True)
class SalvageableBlocks:
    """The blocks of a damaged trace that may be readable."""

    data: memoryview
    blocks: np.ndarray  # Their positions in `data`.
    original_count: int


def is_cut(data: memoryview) -> bool:
    return len(data) < promised_size(data) <= MAX_BYTES + 1


def mend(cut: memoryview) -> SalvageableBlocks:
    """Restore the trace's full length and its headers, and find the blocks before the cut. Raises Damage."""
    return _Mender(cut).mend()


class _Mender:
    def __init__(self, cut: memoryview) -> None:
        self._end = len(cut)
        try:  # Pages that are never touched cost nothing.
            self._data = memoryview(mmap.mmap(-1, promised_size(cut), access=mmap.ACCESS_COPY))
        except OSError:
            raise Damage("the length that it claims is too large") from None
        self._data[: self._end] = cut
        self._kept = ColumnBuffer(self._data[: self._end])
        self._whole = ColumnBuffer(self._data)  # Only this one reaches the restored headers.

    def mend(self) -> SalvageableBlocks:
        root = self._kept.follow(np.array([slots.SIZE_PREFIX_BYTES]))
        self._restore(root, lambda _: {slots.Root.BLOCKS: _FIRST_FIELD})
        all_blocks = self._listed(root, slots.Root.BLOCKS)

        blocks = all_blocks[all_blocks + _BLOCK_TABLE_BYTES < self._end]
        names = self._kept.follow(blocks + _FIRST_FIELD)  # A block's name is written first, so it lies last.
        blocks = blocks[names + _BLOCK_NAME_BYTES < self._end]
        self._restore(blocks, self._block_fields)

        events = self._listed(blocks, slots.RunData.EVENTS)
        self._restore(self._contents(events), self._timing_fields)
        self._restore(events, self._event_fields)
        return SalvageableBlocks(data=self._data, blocks=blocks, original_count=len(all_blocks))

    def _listed(self, tables: np.ndarray, slot: int) -> np.ndarray:
        vectors, lengths = Tables(self._whole, tables).vectors(slot)
        return self._kept.listed_tables(vectors, lengths)

    def _contents(self, events: np.ndarray) -> np.ndarray:
        """An event of any kind has one field."""
        return self._kept.follow(events + _FIRST_FIELD)

    def _restore(self, tables: np.ndarray, fields_of: Callable[[np.ndarray], _Offsets]) -> None:
        """Write the lost headers of `tables`. `fields_of` works one out from a sample of the tables that share it."""
        headers = self._kept.vtables_of(tables)
        if headers.min(initial=0) < 0:
            raise Damage(_ALTERED)
        lost = np.unique(headers[headers + _TIMING_HEADER_BYTES > self._end])
        if len(lost) > _MAX_LOST_HEADERS:
            raise Damage(_ALTERED)
        for header in lost.tolist():
            fields = fields_of(tables[headers == header][:_SAMPLE_TABLES])
            offsets = [fields.get(slot, 0) for slot in range(max(fields, default=-1) + 1)]
            words = [vtable_bytes(len(offsets)), _LARGEST_TABLE_BYTES, *offsets]
            with suppress(struct.error):  # It lies outside the file, so reading its tables will fail.
                struct.pack_into(f"<{len(words)}H", self._data, header, *words)

    def _block_fields(self, sample: np.ndarray) -> _Offsets:
        """The list of events comes last in a block, and lies right behind it."""
        for offset in _EVENT_LIST_OFFSETS:
            if (self._kept.read("<u4", sample + offset) == _RIGHT_BEHIND).all():
                return {slots.RunData.NAME: _FIRST_FIELD, slots.RunData.EVENTS: offset}
        return {slots.RunData.NAME: _FIRST_FIELD}

    def _event_fields(self, sample: np.ndarray) -> _Offsets:
        """Return no fields unless these events hold timings, which are all that is salvaged."""
        header_sizes = self._whole.read("<u2", self._kept.vtables_of(self._contents(sample)))
        if (header_sizes == _TIMING_HEADER_BYTES).all():
            return {slots.EventWrapper.PROFILE: _FIRST_FIELD}
        return {}

    def _timing_fields(self, sample: np.ndarray) -> _Offsets:
        """Return no fields if these tables are not timings."""
        for fields in _RUNTIME_TIMINGS:
            names = self._texts(sample + fields[slots.ProfileEvent.NAME])
            if sum(name.startswith(_RUNTIME_NAMES) for name in names) > len(sample) / 2:
                return fields
        if self._are_logged_values(sample) or not self._are_delegate_timings(sample):
            return {}
        by_name = all(self._texts(sample + _DELEGATE_ID_OFFSET))
        id_slot = slots.DelegateId.NAME if by_name else slots.DelegateId.NUMBER
        return _DELEGATE_TIMING | {id_slot: _DELEGATE_ID_OFFSET}

    def _are_logged_values(self, sample: np.ndarray) -> bool:
        """A debug event's table is short, and the table of its value follows at once."""
        references = sample + _LOGGED_VALUE_OFFSET
        value_headers = self._kept.vtables_of(references + _RIGHT_BEHIND)
        follows = self._kept.read("<u4", references) == _RIGHT_BEHIND
        return bool((follows & (value_headers >= 0) & (value_headers < len(self._data))).all())

    def _are_delegate_timings(self, sample: np.ndarray) -> bool:
        start_positions = sample + _TIMES[slots.ProfileEvent.START]
        start = self._kept.read("<i8", start_positions)
        end = self._kept.read("<i8", sample + _TIMES[slots.ProfileEvent.END])
        metadata = self._kept.read("<u4", sample + _DELEGATE_TIMING[slots.ProfileEvent.METADATA])
        aligned = start_positions % start.itemsize == 0
        sound_times = (start >= 0) & (start <= end) & (end - start < _MAX_EVENT_TICKS)
        metadata_follows = (metadata > 0) & (metadata <= _MAX_METADATA_DISTANCE)
        return bool((aligned & sound_times & metadata_follows).all())

    def _texts(self, references: np.ndarray) -> list[str]:
        return [self._text(reference) for reference in references.tolist()]

    def _text(self, reference: int) -> str:
        """Return the start of the string that `reference` points at, or "" if no whole, printable one is there."""
        position = reference + int.from_bytes(self._data[reference : reference + REFERENCE_BYTES], "little")
        start = position + LENGTH_BYTES
        length = int.from_bytes(self._data[position:start], "little")
        if start + length >= self._end or self._data[start + length] != 0:
            return ""
        text = str(self._data[start : start + min(length, _SAMPLE_TEXT_BYTES)], "ascii", "replace")
        return text if text.isprintable() else ""
