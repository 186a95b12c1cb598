"""Make one trace of several, or of a part of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from etscope.etdump.trace import AllocationEvents, Allocators, Blocks, DebugValues, ProfileEvents, Trace, concatenate

_Item = TypeVar("_Item")
_InBlocks = TypeVar("_InBlocks", ProfileEvents, DebugValues, AllocationEvents, Allocators)


def merge(name: str, traces: Sequence[Trace]) -> Trace:
    """Join the blocks of all the traces, in order."""
    if len(traces) == 1:
        return traces[0]
    joint = _JointNumbering()
    parts = [joint.renumber(trace) for trace in traces]
    return Trace(
        name=name,
        strings=list(joint.strings),
        shapes=list(joint.shapes),
        blocks=concatenate(Blocks, [part.blocks for part in parts]),
        profile=concatenate(ProfileEvents, [part.profile for part in parts]),
        debug=concatenate(DebugValues, [part.debug for part in parts]),
        allocations=concatenate(AllocationEvents, [part.allocations for part in parts]),
        allocators=concatenate(Allocators, [part.allocators for part in parts]),
    )


class _JointNumbering:
    """Numbers the strings, shapes, blocks and profile events of each trace after those of the traces before it."""

    def __init__(self) -> None:
        self.strings: dict[bytes, int] = {}
        self.shapes: dict[tuple[int, ...], int] = {}
        self._block_count = 0
        self._event_count = 0

    def renumber(self, trace: Trace) -> Trace:
        string_code = _recoding(trace.strings, self.strings)
        shape_code = _recoding(trace.shapes, self.shapes)
        first_block = self._block_count
        first_event = self._event_count
        self._block_count += len(trace.blocks.name)
        self._event_count += len(trace.profile.name)
        return Trace(
            name=trace.name,
            blocks=replace(trace.blocks, name=string_code[trace.blocks.name]),
            profile=replace(
                trace.profile,
                block=trace.profile.block + first_block,
                name=string_code[trace.profile.name],
                metadata=string_code[trace.profile.metadata],
            ),
            debug=replace(
                trace.debug,
                block=trace.debug.block + first_block,
                before=trace.debug.before + first_event,
                name=string_code[trace.debug.name],
                sizes=shape_code[trace.debug.sizes],
                strides=shape_code[trace.debug.strides],
            ),
            allocations=replace(trace.allocations, block=trace.allocations.block + first_block),
            allocators=Allocators(block=trace.allocators.block + first_block, name=string_code[trace.allocators.name]),
        )


def _recoding(items: list[_Item], codes: dict[_Item, int]) -> np.ndarray:
    """Map each old code to its new one, adding new items to `codes`. The last entry keeps -1 as -1."""
    new_codes = [codes.setdefault(item, len(codes)) for item in items]
    return np.array([*new_codes, -1], np.int32)


def select_blocks(trace: Trace, kept: np.ndarray) -> Trace:
    """Keep the blocks for which the mask `kept` is true."""
    debug = _rows_in(trace.debug, kept)
    kept_events_before = np.concatenate([[0], np.cumsum(kept[trace.profile.block])])
    return replace(
        trace,
        blocks=Blocks(name=trace.blocks.name[kept], bundled_input=trace.blocks.bundled_input[kept]),
        profile=_rows_in(trace.profile, kept),
        debug=replace(debug, before=kept_events_before[debug.before]),
        allocations=_rows_in(trace.allocations, kept),
        allocators=_rows_in(trace.allocators, kept),
    )


def _rows_in(columns: _InBlocks, kept: np.ndarray) -> _InBlocks:
    """Return the rows of the kept blocks, with those blocks numbered from 0."""
    rows = kept[columns.block]
    kept_columns = {name: column[rows] for name, column in vars(columns).items()}
    new_block = np.cumsum(kept) - 1
    kept_columns["block"] = new_block[kept_columns["block"]]
    return replace(columns, **kept_columns)
