"""Recover the intact blocks of a damaged trace."""

import logging
from dataclasses import replace

import numpy as np

from etscope.errors import Damage, FormatError
from etscope.etdump.lost_headers import SalvageableBlocks, is_cut, mend
from etscope.etdump.merge import merge
from etscope.etdump.reader import block_tables, read_blocks, read_trace
from etscope.etdump.trace import Trace
from etscope.files.blob import Blob
from etscope.files.kinds import FileKind, require
from etscope.flatbuffer.columns import ColumnBuffer, Tables

_MAX_FAILURES = 200  # Each may have read much of the file, so this bounds the time that salvage takes.

_log = logging.getLogger(__name__)


def salvage_trace(blob: Blob) -> Trace:
    blob.require_unchanged()
    require(blob, FileKind.TRACE)
    try:
        return read_trace(blob)
    except FormatError as error:
        cause = error.cause
    was_cut = is_cut(blob.data)
    remains = _find_blocks(blob.data, was_cut=was_cut)
    pieces = _read_intact(blob.name, remains, skip_unknown=was_cut)
    intact_count = sum(len(piece.blocks.name) for piece in pieces)
    _log.debug("%s: salvaged %d of %d blocks", blob.name, intact_count, remains.original_count)
    if not intact_count:
        raise FormatError(blob.name, f"{cause}. No run in it is intact", "Copy or capture it again.")
    return replace(merge(blob.name, pieces), lost_blocks=remains.original_count - intact_count, was_cut=was_cut)


def _find_blocks(data: memoryview, *, was_cut: bool) -> SalvageableBlocks:
    try:
        if was_cut:
            return mend(data)
        blocks = block_tables(ColumnBuffer(data)).positions
    except Damage:
        blocks = np.zeros(0, np.int64)
    return SalvageableBlocks(data=data, blocks=blocks, original_count=len(blocks))


def _read_intact(name: str, remains: SalvageableBlocks, *, skip_unknown: bool) -> list[Trace]:
    """Read all the blocks at once, and halve each group that fails, down to single blocks. Order is kept."""
    _, first_mentions = np.unique(remains.blocks, return_index=True)  # Damage may list a block twice.
    pending = [remains.blocks[np.sort(first_mentions)]]
    pieces = []
    failures = 0
    while pending and failures < _MAX_FAILURES:
        group = pending.pop()
        try:
            pieces.append(read_blocks(name, Tables(ColumnBuffer(remains.data), group), skip_unknown=skip_unknown))
        except Damage:
            failures += 1
            if len(group) > 1:
                middle = len(group) // 2
                pending += [group[middle:], group[:middle]]
    return pieces
