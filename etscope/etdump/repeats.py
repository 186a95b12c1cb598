"""Runs whose bytes are an earlier run's, apart from their times. Checking that is far quicker than decoding them."""

from dataclasses import fields

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from etscope.etdump import slots
from etscope.etdump.trace import ProfileEvents
from etscope.flatbuffer.columns import ColumnBuffer, Tables
from etscope.flatbuffer.wire import LENGTH_BYTES

_WORD = 4  # Blocks are compared in words of this many bytes.
_TIME_BYTES = 8
_TIMES = {"start": slots.ProfileEvent.START, "end": slots.ProfileEvent.END}
_TEXTS = slots.ProfileEvent.NAME, slots.ProfileEvent.METADATA, slots.DelegateId.NAME
_NUMBERS = slots.ProfileEvent.CHAIN, slots.ProfileEvent.INSTRUCTION, slots.DelegateId.NUMBER


class BlockTemplate:
    """A block that was decoded already. Its bytes reach from its list of events to the last byte that was read."""

    def __init__(self, buffer: ColumnBuffer, event_list: int, count: int, decoded: ProfileEvents) -> None:
        """`decoded` ends with this block's timings."""
        self._buffer = buffer
        self._origin = event_list
        self._count = count
        self._decoded = decoded
        events = Tables(buffer, buffer.listed_tables(np.array([event_list]), np.array([count])))
        _, timings = events.child(slots.EventWrapper.PROFILE)
        self._tables = np.concatenate([events.positions, timings.positions]) - event_list
        self._times = {name: timings.places(slot) for name, slot in _TIMES.items()}

        times = np.concatenate([places for _, places in self._times.values()])
        texts = np.concatenate([timings.targets(slot)[1] for slot in _TEXTS])
        one_word_fields = [events.places(slots.EventWrapper.PROFILE)[1]]
        one_word_fields += [timings.places(slot)[1] for slot in (*_TEXTS, *_NUMBERS)]
        ends = np.concatenate(
            [
                times + _TIME_BYTES,
                texts + LENGTH_BYTES + buffer.lengths(texts, itemsize=1),
                np.concatenate([timings.positions, *one_word_fields]) + _WORD,
            ]
        )
        self._word_count = (int(ends.max(initial=event_list)) - event_list + _WORD - 1) // _WORD
        self._time_places = times - event_list
        is_aligned = not (np.concatenate([self._tables, self._time_places, [event_list]]) % _WORD).any()
        has_only_timings = count > 0 and len(timings) == count
        self._is_usable = is_aligned and has_only_timings

    def repeated(self, event_lists: np.ndarray, counts: np.ndarray, block: np.ndarray) -> ProfileEvents | None:
        """Return these blocks' timings if all repeat this one. `block` is the block of each event."""
        if not (self._is_usable and (counts == self._count).all() and self._are_alike(event_lists)):
            return None
        columns = {
            column.name: np.tile(getattr(self._decoded, column.name)[-self._count :], (len(counts), 1))
            for column in fields(ProfileEvents)
        }
        shifts = event_lists - self._origin
        for name, (owners, places) in self._times.items():
            times = self._buffer.read("<i8", np.add.outer(shifts, places).ravel())
            columns[name][:, owners] = times.reshape(len(counts), len(owners))
        return ProfileEvents(**{name: values.ravel() for name, values in columns.items()} | {"block": block})

    def _are_alike(self, event_lists: np.ndarray) -> bool:
        # The runtime fills its buffer from the end, so each block must end before the previous one starts.
        starts = np.concatenate([[self._origin], event_lists])
        size = self._word_count * _WORD
        if (starts % _WORD).any() or (-np.diff(starts) < size).any() or self._origin + size > self._buffer.size:
            return False
        self._buffer.budget.spend(size * len(event_lists))
        words = np.frombuffer(self._buffer.data, "<u4", self._buffer.size // _WORD)
        windows = sliding_window_view(words, self._word_count)
        template = windows[self._origin // _WORD]
        others = windows[event_lists // _WORD]
        # A table begins with its distance from a header that all the blocks share.
        table_words = self._tables // _WORD
        distances = others.take(table_words, axis=1)
        distances -= (event_lists - self._origin).astype(np.uint32)[:, None]
        differs = (others != template).any(axis=0)
        differs[table_words] = (distances != template[table_words]).any(axis=0)
        time_words = self._time_places // _WORD
        differs[time_words] = differs[time_words + 1] = False  # Only the times may differ, and each takes two words.
        return not differs.any()
