"""Recover the intact blocks of a damaged trace.

The C++ runtime builds a trace backwards: the index comes first, then the newest block, and the table headers
(vtables) that all events share come last. So a trace that is cut short has lost the headers of every block.
"""

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.etdump.merge import merge
from etscope.etdump.reader import read_blocks, read_trace
from etscope.etdump.trace import Trace
from etscope.files.blob import Blob
from etscope.files.kinds import Kind, require
from etscope.flatbuffer.columns import Buffer, Tables

_MAX_FAILURES = 400


def salvage_trace(blob: Blob) -> Trace:
    require(blob, Kind.TRACE)
    try:
        return read_trace(blob)
    except FormatError as error:
        failure = error
    try:
        positions = _block_positions(blob.data)
    except Damage:
        positions = np.zeros(0, np.int64)
    pieces, pending, failures = list[Trace](), [positions], 0
    while pending and failures < _MAX_FAILURES:
        group = pending.pop()
        try:
            pieces.append(read_blocks(blob.name, Tables(Buffer(blob.data), group)))
        except Damage:
            failures += 1
            pending += [group[len(group) // 2 :], group[: len(group) // 2]] if len(group) > 1 else []
    trace = merge(blob.name, pieces) if pieces else Trace(blob.name)
    if not len(trace.blocks.name):
        raise FormatError(blob.name, f"{failure.cause}. No run in it is intact", "Copy or capture it again.")
    trace.lost_blocks = len(positions) - len(trace.blocks.name)
    return trace


def _block_positions(data: memoryview) -> np.ndarray:
    buffer = Buffer(data)
    root = Tables(buffer, buffer.follow(np.array([0 if data[4:6] == b"ED" else 4])))
    return buffer.follow(buffer.items(*root.vectors(1, 4), 4))
