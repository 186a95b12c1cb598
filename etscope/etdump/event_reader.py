"""Turn the event tables of an ETDump into columns, a batch at a time. All of it raises Damage."""

import struct
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from etscope.errors import Damage
from etscope.etdump import slots
from etscope.etdump.trace import AllocationEvents, DebugValues, EventOrigin, ProfileEvents, ValueKind
from etscope.flatbuffer.columns import Tables
from etscope.flatbuffer.interning import Interner
from etscope.flatbuffer.wire import LENGTH_BYTES
from etscope.tensors import dtypes
from etscope.tensors.data import check_rank, check_shape


class EventColumnReader:
    """Collects the columns of each kind of event, and the strings and shapes that they share."""

    def __init__(self, event_count: int, *, skip_unknown: bool) -> None:
        self._skip_unknown = skip_unknown
        # Timings are most of a trace, so they go straight to their place. Room that stays unused costs no memory.
        self._profile = {field.name: np.empty(event_count, field.metadata["dtype"]) for field in fields(ProfileEvents)}
        self._profile_count = 0
        self.unknown_count = 0  # The events and values of a later release's kinds, which are passed over.
        self.strings = Interner()
        self.shapes: dict[tuple[int, ...], int] = {}
        self.debug: list[DebugValues] = []
        self.allocations: list[AllocationEvents] = []

    @property
    def profile(self) -> ProfileEvents:
        return ProfileEvents(**{name: values[: self._profile_count] for name, values in self._profile.items()})

    def add(self, events: Tables, block: np.ndarray) -> None:
        """`block` is the block of each event."""
        timed, profile = events.child(slots.EventWrapper.PROFILE)
        allocated, allocations = events.child(slots.EventWrapper.ALLOCATION)
        logged, debug = events.child(slots.EventWrapper.DEBUG)
        others = len(events) - len(timed) - len(allocated) - len(logged)
        if others and others != events.count_longer_than(slots.EventWrapper.COUNT) and not self._skip_unknown:
            raise Damage("an event is not exactly one of a timing, an allocation and a value")
        self.unknown_count += max(others, 0)
        if len(logged):
            next_profile_event = self._profile_count + np.searchsorted(timed, logged)
            self.debug.append(self._debug_values(debug, block[logged], next_profile_event))
        if len(allocated):
            self.allocations.append(_allocations(allocations, block[allocated]))
        self.add_timings(self._profile_events(profile, block.take(timed)))

    def add_timings(self, timings: ProfileEvents) -> None:
        start = self._profile_count
        self._profile_count += len(timings.block)
        for name, values in self._profile.items():
            values[start : self._profile_count] = getattr(timings, name)

    def _profile_events(self, events: Tables, block: np.ndarray) -> ProfileEvents:
        name, origin = self._names_and_origins(events, slots.ProfileEvent.NAME)
        return ProfileEvents(
            block=block,
            name=name,
            origin=origin,
            chain=events.scalar(slots.ProfileEvent.CHAIN, "<i4"),
            instruction=events.scalar(slots.ProfileEvent.INSTRUCTION, "<i4", default=-1),
            metadata=self.strings.field(events, slots.ProfileEvent.METADATA),
            start=events.scalar(slots.ProfileEvent.START, "<i8"),
            end=events.scalar(slots.ProfileEvent.END, "<i8"),
        )

    def _names_and_origins(self, events: Tables, name_slot: int) -> tuple[np.ndarray, np.ndarray]:
        """A delegate's name for an event wins over its number, and both over the runtime's name."""
        delegate_name = self.strings.field(events, slots.DelegateId.NAME)
        by_name = delegate_name >= 0
        name = np.where(by_name, delegate_name, self.strings.field(events, name_slot))
        origin = np.where(by_name, np.int8(EventOrigin.DELEGATE_BY_NAME), np.int8(EventOrigin.RUNTIME))
        number = events.scalar(slots.DelegateId.NUMBER, "<i4", default=slots.NO_DELEGATE_NUMBER)
        numbered = np.flatnonzero((number != slots.NO_DELEGATE_NUMBER) & ~by_name)
        if len(numbered):
            distinct, which = np.unique(number[numbered], return_inverse=True)
            codes = np.array([self.strings.code(b"%d" % event_id) for event_id in distinct.tolist()])
            name[numbered] = codes[which]
            origin[numbered] = EventOrigin.DELEGATE_BY_NUMBER
        return name, origin

    def _debug_values(self, events: Tables, block: np.ndarray, before: np.ndarray) -> DebugValues:
        owners, values = events.child(slots.DebugEvent.VALUE)
        if len(owners) != len(events):
            raise Damage("a logged value has no content")
        kind = _kinds(values)
        is_unknown = kind > max(ValueKind)
        kind[is_unknown] = ValueKind.NULL
        scalars = _scalars(values, kind)
        tensor_events, tensors = _tensors(values, kind)
        scalar_events = np.flatnonzero(kind < ValueKind.TENSOR)

        # There is a row for each tensor and each scalar, in the order of their events.
        unsorted_events = np.concatenate([tensor_events, scalar_events])
        order = np.argsort(unsorted_events, kind="stable")
        event = unsorted_events[order]
        first_row_of_event = np.searchsorted(event, event)

        def in_row_order(of_tensors: np.ndarray, of_scalars: np.ndarray | int) -> np.ndarray:
            return np.concatenate([of_tensors, np.broadcast_to(of_scalars, len(scalar_events))])[order]

        dtype = tensors.scalar(slots.DebugTensor.DTYPE, "i1")
        if (dtype < 0).any():
            raise Damage("a logged tensor has a type that does not exist")
        is_readable = np.isin(dtype, list(dtypes.BY_CODE))
        self.unknown_count += int(is_unknown.sum() + (~is_readable).sum())
        name, origin = self._names_and_origins(events, slots.DebugEvent.NAME)
        return DebugValues(
            block=block[event],
            before=before[event],
            name=name[event],
            origin=origin[event],
            instruction=events.scalar(slots.DebugEvent.INSTRUCTION, "<i4", default=-1)[event],
            kind=np.where(in_row_order(is_readable, True), kind[event], ValueKind.NULL),
            is_output=_output_flags(values)[event],
            item=np.arange(len(event)) - first_row_of_event,
            integer=in_row_order(tensors.scalar(slots.DebugTensor.OFFSET, "<i8"), scalars.integer[scalar_events]),
            real=scalars.real[event],
            dtype=in_row_order(dtype, 0),
            sizes=in_row_order(np.where(is_readable, self._shape_codes(tensors, slots.DebugTensor.SIZES), -1), -1),
            strides=in_row_order(self._shape_codes(tensors, slots.DebugTensor.STRIDES), -1),
        )

    def _shape_codes(self, tensors: Tables, slot: int) -> np.ndarray:
        """Return each tensor's sizes or strides as a code into `shapes`, or -1 if it has none."""
        vectors, ranks = tensors.vectors(slot, slots.SHAPE_ITEM_BYTES)
        check_rank(int(ranks.max(initial=0)))
        codes = np.full(len(tensors), -1, np.int32)
        for rank in np.unique(ranks[ranks > 0]).tolist():
            group = np.flatnonzero(ranks == rank)
            packed = tensors.buffer.read(f"V{slots.SHAPE_ITEM_BYTES * rank}", vectors[group] + LENGTH_BYTES)
            distinct, which = np.unique(packed, return_inverse=True)
            shapes = [struct.unpack(f"<{rank}q", raw_shape.tobytes()) for raw_shape in distinct]
            if slot == slots.DebugTensor.SIZES:
                for shape in shapes:
                    check_shape(shape)
            distinct_codes = np.array([self.shapes.setdefault(shape, len(self.shapes)) for shape in shapes])
            codes[group] = distinct_codes[which]
        return codes


def _allocations(events: Tables, block: np.ndarray) -> AllocationEvents:
    return AllocationEvents(
        block=block,
        allocator=events.scalar(slots.AllocationEvent.ALLOCATOR, "<i4"),
        size=events.scalar(slots.AllocationEvent.SIZE, "<i8"),
    )


def _kinds(values: Tables) -> np.ndarray:
    kind = values.scalar(slots.DebugValue.KIND, "i1")
    if (kind < 0).any():
        raise Damage("a logged value has a type that does not exist")
    kind[kind == ValueKind.STRING] = ValueKind.NULL  # The format has the tag but no field for the text.
    return kind


class _Scalars(NamedTuple):
    """Each column has a row per value, which is 0 for a value of another kind."""

    integer: np.ndarray
    real: np.ndarray


def _scalars(values: Tables, kind: np.ndarray) -> _Scalars:
    scalars = _Scalars(integer=np.zeros(len(values), np.int64), real=np.zeros(len(values)))
    for wanted_kind, field in slots.SCALAR_FIELDS.items():
        owners, boxes = values.child(field.slot)
        wanted = kind[owners] == wanted_kind
        column = scalars.real if field.is_real else scalars.integer
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN warns.
            column[owners[wanted]] = boxes.scalar(slots.ValueBox.CONTENT, field.dtype)[wanted]
    return scalars


def _output_flags(values: Tables) -> np.ndarray:
    owners, boxes = values.child(slots.DebugValue.IS_OUTPUT)
    is_output = np.zeros(len(values), bool)
    is_output[owners] = boxes.scalar(slots.ValueBox.CONTENT, "u1") != 0
    return is_output


def _tensors(values: Tables, kind: np.ndarray) -> tuple[np.ndarray, Tables]:
    """Return the value that holds each tensor, alone or in a list, and those tensors."""
    lone_owners, lone_positions = values.targets(slots.DebugValue.TENSOR)
    lone_wanted = kind[lone_owners] == ValueKind.TENSOR
    if lone_wanted.sum() != (kind == ValueKind.TENSOR).sum():
        raise Damage("a logged tensor has no description")

    list_owners, lists = values.child(slots.DebugValue.TENSOR_LIST)
    list_of_tensor, listed = lists.children(slots.ValueBox.CONTENT)
    listed_owners = list_owners[list_of_tensor]
    listed_wanted = kind[listed_owners] == ValueKind.TENSOR_LIST

    owners = np.concatenate([lone_owners[lone_wanted], listed_owners[listed_wanted]])
    positions = np.concatenate([lone_positions[lone_wanted], listed.positions[listed_wanted]])
    return owners, Tables(values.buffer, positions)
