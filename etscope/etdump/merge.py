"""Make one trace of several, or of a part of one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from etscope.etdump.trace import Allocations, Allocators, Blocks, DebugValues, ProfileEvents, Trace, concatenate

_Item = TypeVar("_Item")


def merge(name: str, traces: Sequence[Trace]) -> Trace:
    if len(traces) == 1:
        return traces[0]
    strings: dict[bytes, int] = {}
    shapes: dict[tuple[int, ...], int] = {}
    moved, blocks, events = [], 0, 0
    for trace in traces:
        text, shape = _recoding(trace.strings, strings), _recoding(trace.shapes, shapes)
        profile, debug = trace.profile, trace.debug
        moved.append(
            Trace(
                name,
                blocks=replace(trace.blocks, name=text[trace.blocks.name]),
                profile=replace(
                    profile, block=profile.block + blocks, name=text[profile.name], metadata=text[profile.metadata]
                ),
                debug=replace(
                    debug,
                    block=debug.block + blocks,
                    before=debug.before + events,
                    name=text[debug.name],
                    sizes=shape[debug.sizes],
                    strides=shape[debug.strides],
                ),
                allocations=replace(trace.allocations, block=trace.allocations.block + blocks),
                allocators=Allocators(trace.allocators.block + blocks, text[trace.allocators.name]),
            )
        )
        blocks, events = blocks + len(trace.blocks.name), events + len(profile.name)
    return Trace(
        name,
        list(strings),
        list(shapes),
        concatenate(Blocks, [trace.blocks for trace in moved]),
        concatenate(ProfileEvents, [trace.profile for trace in moved]),
        concatenate(DebugValues, [trace.debug for trace in moved]),
        concatenate(Allocations, [trace.allocations for trace in moved]),
        concatenate(Allocators, [trace.allocators for trace in moved]),
    )


def select_blocks(trace: Trace, kept: np.ndarray) -> Trace:
    """The blocks for which the mask `kept` is true."""

    def rows(columns: Any) -> Any:
        chosen = type(columns)(*(column[kept[columns.block]] for column in vars(columns).values()))
        return replace(chosen, block=(np.cumsum(kept) - 1)[chosen.block])

    debug = rows(trace.debug)
    debug.before = np.concatenate([[0], np.cumsum(kept[trace.profile.block])])[debug.before]
    blocks = Blocks(trace.blocks.name[kept], trace.blocks.bundled_input[kept])
    return replace(
        trace,
        blocks=blocks,
        profile=rows(trace.profile),
        debug=debug,
        allocations=rows(trace.allocations),
        allocators=rows(trace.allocators),
    )


def _recoding(items: list[_Item], codes: dict[_Item, int]) -> np.ndarray:
    """Old code to new. The last entry keeps -1 as -1."""
    return np.array([*(codes.setdefault(item, len(codes)) for item in items), -1], np.int32)
