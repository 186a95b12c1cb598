"""Encode a Trace as an ETDump, a column at a time."""

import numpy as np

from etscope.errors import UsageError
from etscope.etdump import slots
from etscope.etdump.trace import EventOrigin, Trace, ValueKind
from etscope.flatbuffer.column_writer import REFERENCE, ColumnWriter, Pool, TableGroup, TableLists
from etscope.flatbuffer.wire import MAX_BYTES

_HEADER = np.dtype([("size", "<u4"), ("root", "<u4"), ("identifier", "S4")])
_CONTENT_SLOTS = {
    ValueKind.TENSOR: slots.DebugValue.TENSOR,
    ValueKind.TENSOR_LIST: slots.DebugValue.TENSOR_LIST,
    **{kind: field.slot for kind, field in slots.SCALAR_FIELDS.items()},
}


def encode_trace(trace: Trace) -> bytes:
    """Encode the trace with a size prefix, as the C++ runtime does."""
    return _TraceWriter(trace).encode()


class _TraceWriter:
    """Each step lays down one level of tables, then those below it, and returns where its own lie."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._writer = ColumnWriter()
        self._strings = Pool(trace.strings, itemsize=1)
        self._shapes = Pool([np.array(shape, "<i8").tobytes() for shape in trace.shapes], slots.SHAPE_ITEM_BYTES)
        self._block_count = len(trace.blocks.name)
        # The first row of each debug event. A tensor list is one event, with a row per tensor.
        self._debug_rows = np.flatnonzero(trace.debug.item == 0)

    def encode(self) -> bytes:
        writer = self._writer
        header = np.zeros(1, _HEADER)
        writer.add(header)
        root = TableGroup(writer, 1, {slots.Root.VERSION: "<u4", slots.Root.BLOCKS: REFERENCE})
        block_list = TableLists(writer, np.array([self._block_count]))
        root.point(slots.Root.BLOCKS, block_list.positions)
        block_list.point(self._blocks())
        self._shapes.lay_down(writer)
        self._strings.lay_down(writer)
        if writer.size > MAX_BYTES:
            cause = f"the trace would take {writer.size:,} bytes, and the format ends at 2 GB"
            raise UsageError(self._trace.name, cause, "Trace fewer runs.")
        header["size"] = writer.size - slots.SIZE_PREFIX_BYTES
        header["root"] = root.positions - slots.SIZE_PREFIX_BYTES
        header["identifier"] = slots.IDENTIFIER
        return writer.to_bytes()

    def _blocks(self) -> np.ndarray:
        fields = {
            slots.RunData.NAME: REFERENCE,
            slots.RunData.BUNDLED_INPUT: "<i4",
            slots.RunData.ALLOCATORS: REFERENCE,
            slots.RunData.EVENTS: REFERENCE,
        }
        blocks = TableGroup(self._writer, self._block_count, fields)
        self._strings.refer(blocks, slots.RunData.NAME, self._trace.blocks.name)
        blocks.set(slots.RunData.BUNDLED_INPUT, self._trace.blocks.bundled_input)
        blocks.point(slots.RunData.ALLOCATORS, self._allocator_lists())
        blocks.point(slots.RunData.EVENTS, self._event_lists())
        return blocks.positions

    def _allocator_lists(self) -> np.ndarray:
        allocators = self._trace.allocators
        lists = TableLists(self._writer, np.bincount(allocators.block, minlength=self._block_count))
        tables = TableGroup(self._writer, len(allocators.name), {slots.Allocator.NAME: REFERENCE})
        self._strings.refer(tables, slots.Allocator.NAME, allocators.name)
        lists.point(tables.positions)
        return lists.positions

    def _event_lists(self) -> np.ndarray:
        trace = self._trace
        block = np.concatenate([trace.profile.block, trace.allocations.block, trace.debug.block[self._debug_rows]])
        lists = TableLists(self._writer, np.bincount(block, minlength=self._block_count))
        timed = TableGroup(self._writer, len(trace.profile.block), {slots.EventWrapper.PROFILE: REFERENCE})
        allocated = TableGroup(self._writer, len(trace.allocations.block), {slots.EventWrapper.ALLOCATION: REFERENCE})
        logged = TableGroup(self._writer, len(self._debug_rows), {slots.EventWrapper.DEBUG: REFERENCE})

        # In a block, allocations come first, and each value lies just before the profile event that followed it.
        timed_rank = 2 * np.arange(len(trace.profile.block)) + 1
        allocated_rank = np.full(len(trace.allocations.block), -1)
        logged_rank = 2 * trace.debug.before[self._debug_rows]
        order = np.lexsort((np.concatenate([timed_rank, allocated_rank, logged_rank]), block))
        lists.point(np.concatenate([timed.positions, allocated.positions, logged.positions])[order])

        timed.point(slots.EventWrapper.PROFILE, self._profile_events())
        allocated.point(slots.EventWrapper.ALLOCATION, self._allocation_events())
        logged.point(slots.EventWrapper.DEBUG, self._debug_events())
        return lists.positions

    def _named_events(
        self, origin: EventOrigin, names: np.ndarray, name_slot: int, fields: dict[int, str]
    ) -> TableGroup:
        """Lay down events of one origin, with `fields` and with the runtime's name or the delegate's id."""
        if origin == EventOrigin.DELEGATE_BY_NUMBER:
            distinct, which = np.unique(names, return_inverse=True)
            numbers = np.array([int(self._trace.text(code)) for code in distinct], int)
            events = TableGroup(self._writer, len(names), fields | {slots.DelegateId.NUMBER: "<i4"})
            events.set(slots.DelegateId.NUMBER, numbers[which])
            return events
        if origin == EventOrigin.RUNTIME and (names < 0).all():
            return TableGroup(self._writer, len(names), fields)
        slot = name_slot if origin == EventOrigin.RUNTIME else slots.DelegateId.NAME
        events = TableGroup(self._writer, len(names), fields | {slot: REFERENCE})
        self._strings.refer(events, slot, names)
        return events

    def _profile_events(self) -> np.ndarray:
        profile = self._trace.profile
        positions = np.zeros(len(profile.name), np.int64)
        for origin in EventOrigin:
            rows = np.flatnonzero(profile.origin == origin)
            fields = {
                slots.ProfileEvent.CHAIN: "<i4",
                slots.ProfileEvent.INSTRUCTION: "<i4",
                slots.ProfileEvent.START: "<i8",
                slots.ProfileEvent.END: "<i8",
            }
            has_metadata = origin != EventOrigin.RUNTIME
            if has_metadata:
                fields[slots.ProfileEvent.METADATA] = REFERENCE
            events = self._named_events(origin, profile.name[rows], slots.ProfileEvent.NAME, fields)
            events.set(slots.ProfileEvent.CHAIN, profile.chain[rows])
            events.set(slots.ProfileEvent.INSTRUCTION, profile.instruction[rows])
            events.set(slots.ProfileEvent.START, profile.start[rows])
            events.set(slots.ProfileEvent.END, profile.end[rows])
            if has_metadata:
                self._strings.refer(events, slots.ProfileEvent.METADATA, profile.metadata[rows])
            positions[rows] = events.positions
        return positions

    def _allocation_events(self) -> np.ndarray:
        allocations = self._trace.allocations
        fields = {slots.AllocationEvent.ALLOCATOR: "<i4", slots.AllocationEvent.SIZE: "<i8"}
        events = TableGroup(self._writer, len(allocations.size), fields)
        events.set(slots.AllocationEvent.ALLOCATOR, allocations.allocator)
        events.set(slots.AllocationEvent.SIZE, allocations.size)
        return events.positions

    def _debug_events(self) -> np.ndarray:
        debug = self._trace.debug
        fields = {slots.DebugEvent.INSTRUCTION: "<i4", slots.DebugEvent.VALUE: REFERENCE}
        positions = np.zeros(len(self._debug_rows), np.int64)
        groups = []
        for origin in EventOrigin:
            members = np.flatnonzero(debug.origin[self._debug_rows] == origin)
            rows = self._debug_rows[members]
            events = self._named_events(origin, debug.name[rows], slots.DebugEvent.NAME, fields)
            events.set(slots.DebugEvent.INSTRUCTION, debug.instruction[rows])
            positions[members] = events.positions
            groups.append((events, members))
        values = self._values()
        for events, members in groups:
            events.point(slots.DebugEvent.VALUE, values[members])
        return positions

    def _values(self) -> np.ndarray:
        debug = self._trace.debug
        positions = np.zeros(len(self._debug_rows), np.int64)
        for kind in map(ValueKind, np.unique(debug.kind).tolist()):
            members = np.flatnonzero(debug.kind[self._debug_rows] == kind)
            rows = self._debug_rows[members]
            fields = {slots.DebugValue.KIND: "i1"}
            if kind in _CONTENT_SLOTS:
                fields[_CONTENT_SLOTS[kind]] = REFERENCE
            values = TableGroup(self._writer, len(rows), fields | {slots.DebugValue.IS_OUTPUT: REFERENCE})
            values.set(slots.DebugValue.KIND, debug.kind[rows])
            values.point(slots.DebugValue.IS_OUTPUT, self._boxes(debug.is_output[rows], "u1"))
            if kind in _CONTENT_SLOTS:
                values.point(_CONTENT_SLOTS[kind], self._contents(kind, members))
            positions[members] = values.positions
        return positions

    def _contents(self, kind: ValueKind, members: np.ndarray) -> np.ndarray:
        """Lay down what the debug events `members` logged. They are all the events of one kind."""
        debug = self._trace.debug
        rows = self._debug_rows[members]
        if kind == ValueKind.TENSOR:
            return self._tensors(rows)
        if kind == ValueKind.TENSOR_LIST:
            row_counts = np.diff(self._debug_rows, append=len(debug.kind))
            boxes = TableGroup(self._writer, len(rows), {slots.ValueBox.CONTENT: REFERENCE})
            lists = TableLists(self._writer, row_counts[members])
            boxes.point(slots.ValueBox.CONTENT, lists.positions)
            lists.point(self._tensors(np.flatnonzero(debug.kind == kind)))
            return boxes.positions
        field = slots.SCALAR_FIELDS[kind]
        column = debug.real if field.is_real else debug.integer
        return self._boxes(column[rows], field.dtype)

    def _boxes(self, scalars: np.ndarray, dtype: str) -> np.ndarray:
        boxes = TableGroup(self._writer, len(scalars), {slots.ValueBox.CONTENT: dtype})
        boxes.set(slots.ValueBox.CONTENT, scalars)
        return boxes.positions

    def _tensors(self, rows: np.ndarray) -> np.ndarray:
        debug = self._trace.debug
        fields = {
            slots.DebugTensor.DTYPE: "i1",
            slots.DebugTensor.SIZES: REFERENCE,
            slots.DebugTensor.STRIDES: REFERENCE,
            slots.DebugTensor.OFFSET: "<i8",
        }
        tensors = TableGroup(self._writer, len(rows), fields)
        tensors.set(slots.DebugTensor.DTYPE, debug.dtype[rows])
        tensors.set(slots.DebugTensor.OFFSET, debug.integer[rows])
        self._shapes.refer(tensors, slots.DebugTensor.SIZES, debug.sizes[rows])
        self._shapes.refer(tensors, slots.DebugTensor.STRIDES, debug.strides[rows])
        return tensors.positions
