"""Recover the intact blocks of a damaged trace."""

from dataclasses import replace

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.etdump.lost_headers import Mender, is_cut
from etscope.etdump.merge import merge
from etscope.etdump.reader import block_tables, read_blocks, read_trace
from etscope.etdump.trace import Trace
from etscope.files.blob import Blob
from etscope.files.kinds import Kind, require
from etscope.flatbuffer.columns import Buffer, Tables

_MAX_FAILURES = 200


def salvage_trace(blob: Blob) -> Trace:
    require(blob, Kind.TRACE)
    try:
        return read_trace(blob)
    except FormatError as error:
        failure = error
    data, cut = blob.data, is_cut(blob.data)
    try:
        if cut:
            mender = Mender(data)
            data, (positions, count) = mender.data, mender.mend()
        else:
            positions = block_tables(Buffer(data)).positions
            count = len(positions)
    except Damage:
        positions, count = np.zeros(0, np.int64), 0
    pieces, pending, failures = list[Trace](), [positions[np.sort(np.unique(positions, return_index=True)[1])]], 0
    while pending and failures < _MAX_FAILURES:  # Halve each group that fails, down to single blocks.
        group = pending.pop()
        try:
            pieces.append(read_blocks(blob.name, Tables(Buffer(data), group), skip_unknown=cut))
        except Damage:
            failures += 1
            pending += [group[len(group) // 2 :], group[: len(group) // 2]] if len(group) > 1 else []
    trace = merge(blob.name, pieces) if pieces else Trace(blob.name)
    if not len(trace.blocks.name):
        raise FormatError(blob.name, f"{failure.cause}. No run in it is intact", "Copy or capture it again.")
    return replace(trace, lost_blocks=count - len(trace.blocks.name), was_cut=cut)
