"""Encode a Trace as an ETDump, a column at a time.

Every table of a type has all of its fields, so that one header (vtable) serves them and they form a numpy array.
Offsets in a FlatBuffer point forward, so each part is laid down before the parts that it refers to.
"""

import numpy as np

from etscope.errors import UsageError
from etscope.etdump.trace import Origin, Trace, ValueKind

_MAX_BYTES = (1 << 31) - 1


class _Encoder:
    def __init__(self) -> None:
        self.parts: list[np.ndarray] = []
        self.size = 0

    def add(self, part: np.ndarray, *, skew: int = 0) -> int:
        """Lay `part` down `skew` bytes past a multiple of 8, and return its position."""
        padding = np.zeros((skew - self.size) % 8, np.uint8)
        self.parts += [padding, part]
        self.size += len(padding) + part.nbytes
        return self.size - part.nbytes

    def vectors(self, lengths: np.ndarray) -> tuple[np.ndarray, "_References"]:
        """Lists of references: the position of each list, and all their items in order."""
        words = np.zeros(len(lengths) + int(lengths.sum()), "<u4")
        heads = np.cumsum(lengths + 1) - lengths - 1
        words[heads] = lengths
        start, items = self.add(words), np.delete(np.arange(len(words)), heads)
        return start + 4 * heads, _References(words, items, start + 4 * items)

    def pool(self, items: list[bytes], itemsize: int) -> np.ndarray:
        """Strings or lists of scalars, and an empty one after them for the code -1."""
        chunks = [
            (len(item) // itemsize).to_bytes(4, "little") + item + bytes(8 - (len(item) + 4) % 8)
            for item in [*items, b""]
        ]
        sizes = np.array([len(chunk) for chunk in chunks])
        return self.add(np.frombuffer(b"".join(chunks), np.uint8), skew=4) + np.cumsum(sizes) - sizes


class _References:
    def __init__(self, array: np.ndarray, indices: np.ndarray | slice, positions: np.ndarray) -> None:
        self._array, self._indices, self._positions = array, indices, positions

    def point_at(self, targets: np.ndarray) -> None:
        self._array[self._indices] = targets - self._positions


class _Tables:
    """`fields` maps a slot to its type; "<u4" is a reference."""

    def __init__(self, encoder: _Encoder, count: int, fields: dict[int, str]) -> None:
        widest_first = sorted(fields, key=lambda slot: -np.dtype(fields[slot]).itemsize)
        dtype = np.dtype([("vtable", "<i4"), *((str(slot), fields[slot]) for slot in widest_first)], align=True)
        self._offsets = {slot: dtype.fields[str(slot)][1] for slot in fields}  # type: ignore[index]
        slots = [self._offsets.get(slot, 0) for slot in range(max(fields) + 1)]
        vtable = encoder.add(np.array([4 + 2 * len(slots), dtype.itemsize, *slots], "<u2"))
        self._rows = np.zeros(count, dtype)
        self.positions = encoder.add(self._rows) + dtype.itemsize * np.arange(count)
        self._rows["vtable"] = self.positions - vtable

    def set(self, slot: int, values: np.ndarray) -> "_Tables":
        self._rows[str(slot)] = values
        return self

    def point(self, slot: int, targets: np.ndarray) -> None:
        self._rows[str(slot)] = targets - self.positions - self._offsets[slot]


_Pending = list[tuple[_Tables, int, np.ndarray]]  # References to a pool that is not laid down yet, with their codes.


def encode_trace(trace: Trace) -> bytes:
    """Size-prefixed, as the C++ runtime writes it."""
    encoder, strings, shapes = _Encoder(), _Pending(), _Pending()
    header = np.frombuffer(bytearray(b"\0\0\0\0\0\0\0\0ED00"), "<u4")
    encoder.add(header)
    root = _Tables(encoder, 1, {0: "<u4", 1: "<u4"})
    count = len(trace.blocks.name)
    block_list, block_items = encoder.vectors(np.array([count]))
    root.point(1, block_list)
    blocks = _Tables(encoder, count, {0: "<u4", 1: "<i4", 2: "<u4", 3: "<u4"}).set(1, trace.blocks.bundled_input)
    block_items.point_at(blocks.positions)
    allocator_lists, allocator_items = encoder.vectors(np.bincount(trace.allocators.block, minlength=count))
    blocks.point(2, allocator_lists)
    allocators = _Tables(encoder, len(trace.allocators.name), {0: "<u4"})
    allocator_items.point_at(allocators.positions)
    strings += [(blocks, 0, trace.blocks.name), (allocators, 0, trace.allocators.name)]

    logged = np.flatnonzero(trace.debug.item == 0)
    block_of_event = np.concatenate([trace.profile.block, trace.allocations.block, trace.debug.block[logged]])
    sequence = np.concatenate(
        [
            2 * np.arange(len(trace.profile.block)) + 1,
            np.full(len(trace.allocations.block), -1),
            2 * trace.debug.before[logged],
        ]
    )
    event_lists, event_items = encoder.vectors(np.bincount(block_of_event, minlength=count))
    blocks.point(3, event_lists)
    events = [
        _Tables(encoder, size, {slot: "<u4"})
        for slot, size in enumerate(map(len, (trace.profile.block, trace.allocations.block, logged)))
    ]
    event_items.point_at(np.concatenate([each.positions for each in events])[np.lexsort((sequence, block_of_event))])
    events[0].point(0, _profile_events(encoder, trace, strings))
    allocations = _Tables(encoder, len(trace.allocations.size), {0: "<i4", 1: "<i8"})
    events[1].point(1, allocations.set(0, trace.allocations.allocator).set(1, trace.allocations.size).positions)
    events[2].point(2, _debug_events(encoder, trace, logged, strings, shapes))

    for pending, items, itemsize in (
        (shapes, [np.array(shape, "<i8").tobytes() for shape in trace.shapes], 8),
        (strings, trace.strings, 1),
    ):
        positions = encoder.pool(items, itemsize)
        for tables, slot, codes in pending:
            tables.point(slot, positions[codes])
    if encoder.size > _MAX_BYTES:
        raise UsageError(
            trace.name, f"the trace would take {encoder.size:,} bytes, and the format ends at 2 GB", "Trace fewer runs."
        )
    header[:2] = encoder.size - 4, root.positions[0] - 4
    return b"".join(part.tobytes() for part in encoder.parts)


def _identified(
    encoder: _Encoder,
    trace: Trace,
    origin: int,
    names: np.ndarray,
    name_slot: int,
    fields: dict[int, str],
    strings: _Pending,
) -> _Tables:
    """Events of one origin, each with its name or the delegate's id in the slot that suits."""
    if origin == Origin.DELEGATE_BY_NUMBER:
        distinct, which = np.unique(names, return_inverse=True)
        return _Tables(encoder, len(names), fields | {3: "<i4"}).set(
            3, np.array([int(trace.text(code)) for code in distinct], int)[which]
        )
    slot = name_slot if origin == Origin.RUNTIME else 4
    if origin == Origin.RUNTIME and (names < 0).all():
        return _Tables(encoder, len(names), fields)
    tables = _Tables(encoder, len(names), fields | {slot: "<u4"})
    strings.append((tables, slot, names))
    return tables


def _profile_events(encoder: _Encoder, trace: Trace, strings: _Pending) -> np.ndarray:
    profile, positions = trace.profile, np.zeros(len(trace.profile.name), np.int64)
    for origin in Origin:
        rows = np.flatnonzero(profile.origin == origin)
        fields = {1: "<i4", 2: "<i4", 6: "<i8", 7: "<i8"} | ({5: "<u4"} if origin != Origin.RUNTIME else {})
        tables = _identified(encoder, trace, origin, profile.name[rows], 0, fields, strings)
        tables.set(1, profile.chain[rows]).set(2, profile.instruction[rows]).set(6, profile.start[rows]).set(
            7, profile.end[rows]
        )
        if 5 in fields:
            strings.append((tables, 5, profile.metadata[rows]))
        positions[rows] = tables.positions
    return positions


def _debug_events(
    encoder: _Encoder, trace: Trace, logged: np.ndarray, strings: _Pending, shapes: _Pending
) -> np.ndarray:
    debug, positions, groups = trace.debug, np.zeros(len(logged), np.int64), []
    for origin in Origin:
        members = np.flatnonzero(debug.origin[logged] == origin)
        tables = _identified(encoder, trace, origin, debug.name[logged[members]], 5, {1: "<i4", 2: "<u4"}, strings)
        positions[members] = tables.set(1, debug.instruction[logged[members]]).positions
        groups.append((tables, members))
    values = _values(encoder, trace, logged, shapes)
    for tables, members in groups:
        tables.point(2, values[members])
    return positions


def _values(encoder: _Encoder, trace: Trace, logged: np.ndarray, shapes: _Pending) -> np.ndarray:
    debug, positions = trace.debug, np.zeros(len(logged), np.int64)
    boxes = {
        ValueKind.INT: (3, "<i8", debug.integer),
        ValueKind.FLOAT: (4, "<f4", debug.real),
        ValueKind.DOUBLE: (5, "<f8", debug.real),
        ValueKind.BOOL: (6, "u1", debug.integer),
    }
    for kind in map(ValueKind, np.unique(debug.kind).tolist()):
        members = np.flatnonzero(debug.kind[logged] == kind)
        rows = logged[members]
        slot = boxes[kind][0] if kind in boxes else {ValueKind.TENSOR: 1, ValueKind.TENSOR_LIST: 2}.get(kind, 7)
        values = _Tables(encoder, len(rows), {0: "i1", slot: "<u4", 7: "<u4"}).set(0, debug.kind[rows])
        positions[members] = values.positions
        values.point(7, _Tables(encoder, len(rows), {0: "u1"}).set(0, debug.is_output[rows]).positions)
        if kind in boxes:
            values.point(slot, _Tables(encoder, len(rows), {0: boxes[kind][1]}).set(0, boxes[kind][2][rows]).positions)
        elif kind == ValueKind.TENSOR:
            values.point(slot, _tensors(encoder, trace, rows, shapes))
        elif kind == ValueKind.TENSOR_LIST:
            lists = _Tables(encoder, len(rows), {0: "<u4"})
            values.point(slot, lists.positions)
            vectors, items = encoder.vectors(np.diff(logged, append=len(debug.kind))[members])
            lists.point(0, vectors)
            items.point_at(_tensors(encoder, trace, np.flatnonzero(debug.kind == kind), shapes))
    return positions


def _tensors(encoder: _Encoder, trace: Trace, rows: np.ndarray, shapes: _Pending) -> np.ndarray:
    debug = trace.debug
    tensors = _Tables(encoder, len(rows), {0: "i1", 1: "<u4", 2: "<u4", 3: "<i8"})
    shapes += [(tensors, 1, debug.sizes[rows]), (tensors, 2, debug.strides[rows])]
    return tensors.set(0, debug.dtype[rows]).set(3, debug.integer[rows]).positions
