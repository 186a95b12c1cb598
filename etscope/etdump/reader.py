"""Decode an ETDump straight into columns."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.etdump import slots
from etscope.etdump.event_reader import EventColumnReader
from etscope.etdump.repeats import BlockTemplate
from etscope.etdump.trace import AllocationEvents, Allocators, Blocks, DebugValues, Trace, concatenate
from etscope.files import text_mode
from etscope.files.blob import Blob, Source, open_blob
from etscope.files.kinds import FileKind, require
from etscope.flatbuffer.columns import ColumnBuffer, Tables
from etscope.flatbuffer.wire import IDENTIFIER_END, IDENTIFIER_START, require_identifier
from etscope.support.caller import for_caller, hint
from etscope.support.garbage import reuse_freed_memory

_EVENTS_AT_ONCE = 1 << 15  # Keeps the temporary arrays in the CPU's cache.
_SMALLEST_EVENT_BYTES = 12  # Its place in the list, its table, and what that points to.
_ANY_VERSION = b"ED"


def read_trace(source: Source) -> Trace:
    blob = open_blob(source)
    blob.require_unchanged()
    require(blob, FileKind.TRACE)
    restored = _as_it_was_before_text_mode(blob.data)
    if restored is not None:
        blob = replace(blob, data=restored)
    reuse_freed_memory(len(blob.data))
    try:
        trace = read_blocks(blob.name, block_tables(ColumnBuffer(blob.data)))
    except Damage as damage:
        raise _explain(blob, damage) from None
    return replace(trace, was_in_text_mode=restored is not None)


def _as_it_was_before_text_mode(data: memoryview) -> memoryview | None:
    """Undo text mode. Return None unless that gives exactly the size that the trace promises."""
    promised = promised_size(text_mode.head_without_returns(data))
    if not 0 < promised < len(data) or promised_size(data) == len(data):
        return None
    restored = text_mode.undo(data)
    return restored if restored is not None and len(restored) == promised else None


def promised_size(data: memoryview) -> int:
    """Return the size of the whole file according to its prefix, or 0 if it has none."""
    if data[slots.SIZE_PREFIX_BYTES :][IDENTIFIER_START:IDENTIFIER_END] != slots.IDENTIFIER:
        return 0
    return slots.SIZE_PREFIX_BYTES + int.from_bytes(data[: slots.SIZE_PREFIX_BYTES], "little")


def block_tables(buffer: ColumnBuffer) -> Tables:
    """Raises Damage."""
    is_bare = bytes(buffer.data[IDENTIFIER_START:IDENTIFIER_END]).startswith(_ANY_VERSION)
    start = 0 if is_bare else slots.SIZE_PREFIX_BYTES
    require_identifier(buffer.data[start:], slots.IDENTIFIER)
    root = Tables(buffer, buffer.follow(np.array([start])))
    _, blocks = root.children(slots.Root.BLOCKS)
    return blocks


def read_blocks(name: str, blocks: Tables, *, skip_unknown: bool = False) -> Trace:
    """Raises Damage. `skip_unknown` passes over events that are of no kind."""
    buffer = blocks.buffer
    event_lists, event_counts = blocks.vectors(slots.RunData.EVENTS)
    if event_counts.sum() * _SMALLEST_EVENT_BYTES > buffer.size:
        raise Damage(f"it claims {event_counts.sum():,} events, more than its {buffer.size:,} bytes can hold")
    reader = EventColumnReader(int(event_counts.sum()), skip_unknown=skip_unknown)
    template = None
    for first, end in _batches(event_counts):
        lists, counts = event_lists[first:end], event_counts[first:end]
        block = np.repeat(np.arange(first, end, dtype=np.int32), counts)
        if template and (timings := template.repeated(lists, counts, block)):
            reader.add_timings(timings)
            continue
        reader.add(Tables(buffer, buffer.listed_tables(lists, counts)), block)
        next_block_may_repeat = end < len(event_counts) and event_counts[end] == counts[-1]
        if next_block_may_repeat:
            template = BlockTemplate(buffer, int(lists[-1]), int(counts[-1]), reader.profile)

    allocator_blocks, allocators = blocks.children(slots.RunData.ALLOCATORS)
    block_names = reader.strings.field(blocks, slots.RunData.NAME)
    allocator_names = reader.strings.field(allocators, slots.Allocator.NAME)
    return Trace(
        name=name,
        strings=list(reader.strings.codes),
        shapes=list(reader.shapes),
        blocks=Blocks(name=block_names, bundled_input=blocks.scalar(slots.RunData.BUNDLED_INPUT, "<i4", default=-1)),
        profile=reader.profile,
        debug=concatenate(DebugValues, reader.debug),
        allocations=concatenate(AllocationEvents, reader.allocations),
        allocators=Allocators(block=allocator_blocks.astype(np.int32), name=allocator_names),
        unknown_events=reader.unknown_count,
    )


def _batches(event_counts: np.ndarray) -> Iterator[tuple[int, int]]:
    """Split the blocks into ranges with about `_EVENTS_AT_ONCE` events in each.

    The first is short, since the rest may only repeat it.
    """
    events_before = np.cumsum(event_counts) - event_counts
    batch = (events_before - _EVENTS_AT_ONCE // 8) // _EVENTS_AT_ONCE
    cuts = np.flatnonzero(np.diff(batch)) + 1
    return pairwise([0, *cuts.tolist(), len(event_counts)])


def _explain(blob: Blob, damage: Damage) -> FormatError:
    promised = promised_size(blob.data)
    if text_mode.is_evident(blob.data):
        cause = "this trace was written or copied in text mode, and its line ends cannot be put back with certainty"
        return FormatError(blob.name, cause, text_mode.REMEDY)
    if promised > len(blob.data):
        cause = f"this trace is cut short: it has {len(blob.data):,} of its {promised:,} bytes"
        remedy = "Copy it from the device again."
    else:
        cause = (
            f"this trace is damaged: {damage}. The runtime corrupts its trace when it captures a tensor type "
            "that it cannot log, such as bfloat16 or float16"
        )
        remedy = "If the model has such tensors, run it with no debug buffer; if not, copy the file again."
    salvage = for_caller(
        command=hint(" {salvage} reads the runs that are intact."),
        python=" `salvage=True` reads the runs that are intact.",
    )
    return FormatError(blob.name, cause, remedy + salvage)
