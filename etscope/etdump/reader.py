"""Decode an ETDump straight into columns."""

import struct
from collections.abc import Iterator

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.etdump.trace import (
    Allocations,
    Allocators,
    Blocks,
    DebugValues,
    Origin,
    ProfileEvents,
    Trace,
    ValueKind,
    concatenate,
)
from etscope.files.blob import Blob, Source, open_blob
from etscope.files.kinds import Kind, require
from etscope.flatbuffer.columns import Buffer, Tables
from etscope.flatbuffer.interning import Interner
from etscope.tensors import dtypes
from etscope.tensors.data import MAX_DIMENSIONS, check_shape

_EVENTS_AT_ONCE = 1 << 15  # Keeps the temporary arrays in the CPU's cache.
_SMALLEST_EVENT = 12  # Bytes: its place in the list, its table, and what that points to.


def read_trace(source: Source) -> Trace:
    blob = open_blob(source)
    require(blob, Kind.TRACE)
    try:
        buffer = Buffer(blob.data)
        return read_blocks(blob.name, block_tables(buffer))
    except Damage as damage:
        raise _explain(blob, damage) from None


def block_tables(buffer: Buffer) -> Tables:
    start = 0 if buffer.data[4:6] == b"ED" else 4
    if buffer.data[start + 4 : start + 8] != b"ED00":
        raise Damage(f"its format is {bytes(buffer.data[start + 4 : start + 8]).decode()}, and only ED00 is known")
    return Tables(buffer, buffer.follow(np.array([start]))).children(1)[1]


def read_blocks(name: str, blocks: Tables, *, skip_unknown: bool = False) -> Trace:
    """Raises Damage. `skip_unknown` passes over events that are of no kind."""
    buffer, reader = blocks.buffer, _EventReader(skip_unknown)
    vectors, lengths = blocks.vectors(3, 4)
    if lengths.sum() * _SMALLEST_EVENT > buffer.size:
        raise Damage(f"it claims {lengths.sum():,} events, more than its {buffer.size:,} bytes can hold")
    for first, last in _batches(lengths):
        references = buffer.items(vectors[first:last], lengths[first:last], 4)
        owners = np.repeat(np.arange(first, last, dtype=np.int32), lengths[first:last])
        reader.add(Tables(buffer, buffer.follow(references)), owners)
    owners, allocators = blocks.children(2)
    return Trace(
        name,
        blocks=Blocks(_codes(blocks, 0, reader.strings), blocks.scalar(1, "<i4", -1)),
        allocators=Allocators(owners.astype(np.int32), _codes(allocators, 0, reader.strings)),
        profile=concatenate(ProfileEvents, reader.profile),
        debug=concatenate(DebugValues, reader.debug),
        allocations=concatenate(Allocations, reader.allocations),
        strings=list(reader.strings.codes),
        shapes=list(reader.shapes),
    )


def _batches(lengths: np.ndarray) -> Iterator[tuple[int, int]]:
    cuts = np.flatnonzero(np.diff((np.cumsum(lengths) - lengths) // _EVENTS_AT_ONCE)) + 1
    edges = [0, *cuts.tolist(), len(lengths)]
    return zip(edges, edges[1:], strict=False)


def _codes(tables: Tables, slot: int, strings: Interner) -> np.ndarray:
    owners, positions = tables.targets(slot)
    codes = np.full(len(tables), -1, np.int32)
    codes[owners] = strings.read(tables.buffer, positions)
    return codes


class _EventReader:
    def __init__(self, skip_unknown: bool) -> None:
        self._skip_unknown = skip_unknown
        self.strings = Interner()
        self.shapes: dict[tuple[int, ...], int] = {}
        self.profile: list[ProfileEvents] = []
        self.debug: list[DebugValues] = []
        self.allocations: list[Allocations] = []
        self._profile_count = 0

    def add(self, events: Tables, block: np.ndarray) -> None:
        (timed, profile), (allocated, allocations), (logged, debug) = (events.child(slot) for slot in range(3))
        if len(timed) + len(allocated) + len(logged) != len(events) and not self._skip_unknown:
            raise Damage("an event is not exactly one of a timing, an allocation and a value")
        if len(logged):
            self._add_debug(debug, block[logged], self._profile_count + np.searchsorted(timed, logged))
        if len(allocated):
            sizes = allocations.scalar(1, "<i8")
            self.allocations.append(Allocations(block[allocated], allocations.scalar(0, "<i4"), sizes))
        name, origin = self._identify(profile, name_slot=0)
        self.profile.append(
            ProfileEvents(
                block=block.take(timed),
                name=name,
                origin=origin,
                chain=profile.scalar(1, "<i4"),
                instruction=profile.scalar(2, "<i4", -1),
                metadata=_codes(profile, 5, self.strings),
                start=profile.scalar(6, "<i8"),
                end=profile.scalar(7, "<i8"),
            )
        )
        self._profile_count += len(timed)

    def _identify(self, events: Tables, name_slot: int) -> tuple[np.ndarray, np.ndarray]:
        """Both kinds of event keep a delegate's number in slot 3 and its name in slot 4."""
        delegate_name = _codes(events, 4, self.strings)
        by_name = delegate_name >= 0
        name = np.where(by_name, delegate_name, _codes(events, name_slot, self.strings))
        origin = by_name.astype(np.int8)
        number = events.scalar(3, "<i4", -1)
        if len(numbered := np.flatnonzero((number != -1) & ~by_name)):
            distinct, which = np.unique(number[numbered], return_inverse=True)
            name[numbered] = np.array([self.strings.code(b"%d" % value) for value in distinct.tolist()])[which]
            origin[numbered] = Origin.DELEGATE_BY_NUMBER
        return name, origin

    def _add_debug(self, events: Tables, block: np.ndarray, before: np.ndarray) -> None:
        owners, values = events.child(2)
        if len(owners) != len(events):
            raise Damage("a logged value has no content")
        kind = values.scalar(0, "i1")
        if ((kind < 0) | (kind > max(ValueKind))).any():
            raise Damage("a logged value has a type that does not exist")
        integer, real, is_output = np.zeros(len(kind), np.int64), np.zeros(len(kind)), np.zeros(len(kind), bool)
        for slot, dtype, wanted, column in (
            (3, "<i8", ValueKind.INT, integer),
            (4, "<f4", ValueKind.FLOAT, real),
            (5, "<f8", ValueKind.DOUBLE, real),
            (6, "u1", ValueKind.BOOL, integer),
        ):
            owners, boxes = values.child(slot)
            with np.errstate(invalid="ignore"):
                column[owners[kind[owners] == wanted]] = boxes.scalar(0, dtype)[kind[owners] == wanted]
        owners, boxes = values.child(7)
        is_output[owners] = boxes.scalar(0, "u1") != 0
        kind[kind == ValueKind.STRING] = ValueKind.NULL  # The format has the tag but no field for the text.

        tensor_owners, tensors = _tensors(values, kind)
        scalars = np.flatnonzero(kind < ValueKind.TENSOR)
        event = np.concatenate([tensor_owners, scalars])
        order = np.argsort(event, kind="stable")
        event = event[order]

        def spread(of_tensors: np.ndarray, of_scalars: np.ndarray | int) -> np.ndarray:
            return np.concatenate([of_tensors, np.broadcast_to(of_scalars, len(scalars))])[order]

        dtype_codes = tensors.scalar(0, "i1")
        for code in np.unique(dtype_codes).tolist():
            dtypes.from_code(code)
        name, origin = self._identify(events, name_slot=5)
        self.debug.append(
            DebugValues(
                block=block[event],
                before=before[event],
                name=name[event],
                origin=origin[event],
                instruction=events.scalar(1, "<i4", -1)[event],
                kind=kind[event],
                is_output=is_output[event],
                item=np.arange(len(event)) - np.searchsorted(event, event),
                integer=spread(tensors.scalar(3, "<i8"), integer[scalars]),
                real=real[event],
                dtype=spread(dtype_codes, 0),
                sizes=spread(self._shape_codes(tensors, 1, check=True), -1),
                strides=spread(self._shape_codes(tensors, 2, check=False), -1),
            )
        )

    def _shape_codes(self, tensors: Tables, slot: int, *, check: bool) -> np.ndarray:
        vectors, ranks = tensors.vectors(slot, 8)
        if ranks.max(initial=0) > MAX_DIMENSIONS:
            raise Damage(f"a tensor has {ranks.max()} dimensions; the limit is {MAX_DIMENSIONS}")
        codes = np.full(len(tensors), -1, np.int32)
        for rank in np.unique(ranks[ranks > 0]).tolist():
            group = np.flatnonzero(ranks == rank)
            distinct, which = np.unique(tensors.buffer.read(f"V{8 * rank}", vectors[group] + 4), return_inverse=True)
            shapes = [struct.unpack(f"<{rank}q", row.tobytes()) for row in distinct]
            for shape in shapes if check else ():
                check_shape(shape)
            codes[group] = np.array([self.shapes.setdefault(shape, len(self.shapes)) for shape in shapes])[which]
        return codes


def _tensors(values: Tables, kind: np.ndarray) -> tuple[np.ndarray, Tables]:
    """Every tensor, alone or in a list, and the value that holds it."""
    owners, alone = values.targets(1)
    wanted = kind[owners] == ValueKind.TENSOR
    if wanted.sum() != (kind == ValueKind.TENSOR).sum():
        raise Damage("a logged tensor has no description")
    list_owners, lists = values.child(2)
    in_list, listed = lists.children(0)
    listed_owners = list_owners[in_list]
    kept = kind[listed_owners] == ValueKind.TENSOR_LIST
    positions = np.concatenate([alone[wanted], listed.positions[kept]])
    return np.concatenate([owners[wanted], listed_owners[kept]]), Tables(values.buffer, positions)


def _explain(blob: Blob, damage: Damage) -> FormatError:
    salvage = "--salvage reads the runs that are intact."
    if blob.data[8:12] == b"ED00":
        promised = int.from_bytes(blob.data[:4], "little") + 4
        if promised > len(blob.data):
            cause = f"this trace is cut short: it has {len(blob.data):,} of its {promised:,} bytes"
            return FormatError(blob.name, cause, f"Copy it from the device again. {salvage}")
    cause = (
        f"this trace is damaged: {damage}. The runtime corrupts its trace when it captures a tensor type "
        "that it cannot log, such as bfloat16 or float16"
    )
    remedy = f"If the model has such tensors, run it with no debug buffer; if not, copy the file again. {salvage}"
    return FormatError(blob.name, cause, remedy)
