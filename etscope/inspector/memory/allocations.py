"""What the trace saw allocated."""

from collections import defaultdict
from dataclasses import dataclass

from etscope.etdump.trace import Trace
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.memory.sizes import MAX_BYTES
from etscope.support.garbage import gc_paused
from etscope.support.results import Result

_NO_EVENTS = "There are no allocation events; an application logs them through its tracer's track_allocation."


@dataclass(frozen=True, kw_only=True)
class AllocatorUse:
    """What one allocator gave out, in all the trace's blocks of one name."""

    block: str
    allocator: str
    count: int
    bytes: int
    largest_bytes: int


@dataclass(frozen=True, eq=False, kw_only=True)
class AllocatorUses(Result[AllocatorUse]):
    row_type = AllocatorUse


@gc_paused()
def allocation_table(profile: Profile) -> AllocatorUses:
    trace = profile.capture.trace
    if trace is None or not len(trace.allocations.size):
        return AllocatorUses(rows=[], notes=[_NO_EVENTS])
    rows = [
        AllocatorUse(
            block=block,
            allocator=allocator,
            count=len(sizes),
            bytes=max(min(sum(sizes), MAX_BYTES), 0),
            largest_bytes=max(sizes),
        )
        for (block, allocator), sizes in _sizes_by_allocator(trace).items()
    ]
    return AllocatorUses(rows=rows)


def _sizes_by_allocator(trace: Trace) -> dict[tuple[str, str], list[int]]:
    """Group the sizes by the names of their block and allocator."""
    names = _allocator_names(trace)
    events = trace.allocations
    sizes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for block, number, size in zip(events.block.tolist(), events.allocator.tolist(), events.size.tolist(), strict=True):
        allocator = names[block].get(number, f"allocator {number}")
        sizes[trace.text(trace.blocks.name[block]), allocator].append(size)
    return sizes


def _allocator_names(trace: Trace) -> dict[int, dict[int, str]]:
    """Return the names by block, then by the number that events use. Each block counts its allocators from 1."""
    names: dict[int, dict[int, str]] = defaultdict(dict)
    for block, code in zip(trace.allocators.block.tolist(), trace.allocators.name.tolist(), strict=True):
        number = len(names[block]) + 1
        names[block][number] = trace.text(code)
    return names
