"""Turn a recorder's blocks into the columns of a trace, in the order in which the real runtime writes events."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from etscope.etdump import trace as etdump
from etscope.etdump.trace import EventOrigin
from etscope.runtime.recorder import Labels, RecorderBlock

_ABSENT = -1  # The code for no text, no shape and no bundled input.

# A child is written before its parent. So when an instruction ends, its kernel's event comes first, then its own, and
# then whatever is logged during the next instruction, whose ranks count from 0.
_KERNEL_RANK = -2
_CALL_RANK = -1
_RANK_BITS = 32

_Count = TypeVar("_Count", int, np.ndarray)


def build_trace(name: str, blocks: Sequence[RecorderBlock]) -> etdump.Trace:
    return _TraceAssembler().build(name, blocks)


@dataclass(frozen=True)
class _Events:
    """Events of one block, each with the key that gives its place in the file."""

    columns: etdump.ProfileEvents
    keys: np.ndarray


class _TraceAssembler:
    def __init__(self) -> None:
        self._strings: dict[bytes, int] = {}
        self._shapes: dict[tuple[int, ...], int] = {}
        self._label_codes: dict[Labels, dict[int, np.ndarray]] = {}

    def build(self, name: str, blocks: Sequence[RecorderBlock]) -> etdump.Trace:
        profile = []
        values = []
        events_written = 0
        for number, block in enumerate(blocks):
            events = _in_order([self._logged_events(number, block), *self._instruction_events(number, block)])
            profile.append(events.columns)
            if block.values:
                values.append(self._values(number, block, events.keys, events_written))
            events_written += len(events.keys)
        block_rows = [(self._text(block.name), _ABSENT) for block in blocks]
        allocators, allocations = self._allocations(blocks)
        return etdump.Trace(
            name=name,
            strings=list(self._strings),
            shapes=list(self._shapes),
            blocks=etdump.from_rows(etdump.Blocks, block_rows),
            profile=etdump.concatenate(etdump.ProfileEvents, profile),
            debug=etdump.concatenate(etdump.DebugValues, values),
            allocations=allocations,
            allocators=allocators,
        )

    def _logged_events(self, number: int, block: RecorderBlock) -> _Events:
        events = block.events
        columns = etdump.ProfileEvents(
            block=np.full(len(events), number),
            name=_integers([self._text(event.name) for event in events]),
            origin=_integers([_origin(event.name if event.by_delegate else None) for event in events]),
            chain=np.zeros(len(events), np.int32),
            instruction=_integers([event.instruction for event in events]),
            metadata=_integers([self._text(event.metadata) for event in events]),
            start=_integers([event.start for event in events]),
            end=_integers([event.end for event in events]),
        )
        return _Events(columns, _integers([_key(event.steps_done, rank) for rank, event in enumerate(events)]))

    def _instruction_events(self, number: int, block: RecorderBlock) -> list[_Events]:
        """Return the events of the kernels, and of the calls that wrap them. Both come from the same stamps."""
        if block.labels is None:
            return []
        finished = np.array(block.path, np.int32)[: block.steps_done()]
        parts = []
        for rank, codes in self._codes_by_rank(block.labels).items():
            steps = np.flatnonzero(codes[finished] != _ABSENT)
            instructions = finished[steps]
            columns = etdump.ProfileEvents(
                block=np.full(len(steps), number, np.int32),
                name=codes[instructions],
                origin=np.full(len(steps), EventOrigin.RUNTIME.value, np.int8),
                chain=np.zeros(len(steps), np.int32),
                instruction=instructions,
                metadata=np.full(len(steps), _ABSENT, np.int32),
                start=block.stamps[steps],
                end=block.stamps[steps + 1],
            )
            parts.append(_Events(columns, _key(steps + 1, rank)))
        return parts

    def _codes_by_rank(self, labels: Labels) -> dict[int, np.ndarray]:
        """The codes are worked out once for all the runs of a method."""
        if labels not in self._label_codes:
            self._label_codes[labels] = {
                _KERNEL_RANK: np.array([self._text(label) for label in labels.natives], np.int32),
                _CALL_RANK: np.array([self._text(label) for label in labels.calls], np.int32),
            }
        return self._label_codes[labels]

    def _values(
        self, number: int, block: RecorderBlock, event_keys: np.ndarray, events_written: int
    ) -> etdump.DebugValues:
        values = block.values
        keys = [_key(value.steps_done, value.events_before) for value in values]
        return etdump.DebugValues(
            block=np.full(len(values), number),
            before=events_written + event_keys.searchsorted(keys),
            name=_integers([self._text(value.debug_id) for value in values]),
            origin=_integers([_origin(value.debug_id) for value in values]),
            instruction=_integers([value.instruction for value in values]),
            kind=_integers([value.kind for value in values]),
            is_output=np.array([value.is_output for value in values]),
            item=_integers([value.item for value in values]),
            integer=_integers([value.integer for value in values]),
            real=np.array([value.real for value in values]),
            dtype=_integers([value.dtype for value in values]),
            sizes=_integers([self._shape(value.shape) for value in values]),
            strides=_integers([self._shape(value.strides) for value in values]),
        )

    def _allocations(self, blocks: Sequence[RecorderBlock]) -> tuple[etdump.Allocators, etdump.AllocationEvents]:
        """Each allocation has an allocator of its own, which gives it its name."""
        allocators = []
        allocations = []
        for number, block in enumerate(blocks):
            for allocator, (name, size) in enumerate(block.allocations.items(), 1):
                allocators.append((number, self._text(name)))
                allocations.append((number, allocator, size))
        return etdump.from_rows(etdump.Allocators, allocators), etdump.from_rows(etdump.AllocationEvents, allocations)

    def _text(self, text: str | int | bytes | None) -> int:
        if text is None or text == b"":
            return _ABSENT
        encoded = text if isinstance(text, bytes) else str(text).encode()
        return self._strings.setdefault(encoded, len(self._strings))

    def _shape(self, shape: tuple[int, ...]) -> int:
        return self._shapes.setdefault(shape, len(self._shapes)) if shape else _ABSENT


def _key(steps_done: _Count, rank: int) -> _Count:
    """Return one number that sorts as the pair would."""
    return (steps_done << _RANK_BITS) + rank


def _in_order(parts: list[_Events]) -> _Events:
    joined = etdump.concatenate(etdump.ProfileEvents, [part.columns for part in parts])
    keys = np.concatenate([part.keys for part in parts])
    order = np.argsort(keys)
    columns = etdump.ProfileEvents(**{name: column[order] for name, column in vars(joined).items()})
    return _Events(columns, keys[order])


def _origin(debug_id: str | int | None) -> EventOrigin:
    if debug_id is None:
        return EventOrigin.RUNTIME
    return EventOrigin.DELEGATE_BY_NUMBER if isinstance(debug_id, int) else EventOrigin.DELEGATE_BY_NAME


def _integers(numbers: list[int]) -> np.ndarray:
    return np.array(numbers, np.int64)
