"""Faults of a memory plan: tensors that are alive at once, and share bytes."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from etscope.ops import kinds
from etscope.program.liveness import Effect, Flow
from etscope.program.model import KernelCall, Method, Tensor


@dataclass(frozen=True, kw_only=True)
class Overlap:
    """Writing one tensor destroys another that is still needed, on some path through the method."""

    destroyed: int  # A value index, as is the next.
    written: int
    arena: int
    offset: int  # Where the shared bytes start.
    bytes: int
    instruction: int | None  # The first to do it. None if setting the inputs does, or two buffers share bytes.


class _Extent(NamedTuple):
    arena: int
    start: int
    end: int


class _ValueLocation(NamedTuple):
    """After a move or a view, a value's contents lie in the memory of another."""

    value: int
    storage: int


def overlaps(method: Method) -> list[Overlap]:
    """List each overlapping pair once, in instruction order. Dynamic tensors count at their upper bounds."""
    flow = Flow(method)
    extents = _extents(method)
    by_pair: dict[frozenset[int], Overlap] = {}
    for destroyed, written, number in _rivals(method, flow):
        old, new = extents.get(destroyed), extents.get(written)
        if old and new and old.arena == new.arena and old.start < new.end and new.start < old.end:
            start = max(old.start, new.start)
            overlap = Overlap(
                destroyed=destroyed,
                written=written,
                arena=old.arena,
                offset=start,
                bytes=min(old.end, new.end) - start,
                instruction=number,
            )
            by_pair.setdefault(frozenset((destroyed, written)), overlap)
    return list(by_pair.values())


def _extents(method: Method) -> dict[int, _Extent]:
    """Locate the planned tensors that are not empty."""
    return {
        index: _Extent(value.placement.arena, value.placement.offset, value.placement.offset + value.type.nbytes)
        for index, value in enumerate(method.values)
        if isinstance(value, Tensor) and value.placement and value.type.nbytes
    }


def _rivals(method: Method, flow: Flow) -> Iterator[tuple[int, int, int | None]]:
    """Each tensor that must survive a write, the tensor that is written, and the instruction."""
    at_start = sorted(flow.buffers.union(method.inputs))
    for written in at_start:
        yield from ((other, written, None) for other in at_start if other < written and other in flow.needed_before[0])
    for number, before in sorted(_contents(flow, at_start).items()):
        effect = flow.effects[number]
        needed = flow.needed_after(number)
        surviving = {held.storage for held in _after(effect, before) if held.value in needed}
        read = {held.storage for held in before if held.value in effect.reads}
        for written in sorted(_written_storage(effect, before)):
            at_risk = {other for other in read if not _may_work_in_place(method, number, other, written)}
            # A result that is meant to lie on an input, as a view's does, leaves that input as it should be.
            meant = read if _chooses_its_own_place(method, number) else set()
            yield from ((other, written, number) for other in sorted((surviving | at_risk) - meant - {written}))


def _contents(flow: Flow, at_start: list[int]) -> dict[int, frozenset[_ValueLocation]]:
    """For each reachable instruction, find where the values that are still needed may lie before it runs."""
    end = len(flow.effects)
    if not end:
        return {}
    before = {0: frozenset(_ValueLocation(index, index) for index in at_start)}
    waiting = [0]
    while waiting:
        number = heapq.heappop(waiting)
        after = _after(flow.effects[number], before[number])
        for following in flow.successors[number]:
            arriving = frozenset(held for held in after if held.value in flow.needed_before[following])
            if following != end and (following not in before or not arriving <= before[following]):
                before[following] = arriving | before.get(following, frozenset())
                heapq.heappush(waiting, following)
    return before


def _after(effect: Effect, before: frozenset[_ValueLocation]) -> frozenset[_ValueLocation]:
    kept = {held for held in before if held.value not in effect.discards}
    kept.update(_ValueLocation(index, index) for index in effect.makes)
    kept.update(_ValueLocation(index, storage) for index in effect.updates for storage in _storage_of(index, before))
    if effect.alias:
        target, source = effect.alias
        kept.update(_ValueLocation(target, storage) for storage in _storage_of(source, before))
    return frozenset(kept)


def _storage_of(index: int, contents: frozenset[_ValueLocation]) -> set[int]:
    return {held.storage for held in contents if held.value == index} or {index}


def _written_storage(effect: Effect, before: frozenset[_ValueLocation]) -> set[int]:
    return set(effect.makes).union(*(_storage_of(index, before) for index in effect.updates))


def _chooses_its_own_place(method: Method, number: int) -> bool:
    """Whether it is an in-place op, or a vendor's, whose passes may plan a slice or a concatenation with no copy."""
    call = method.instructions[number]
    return isinstance(call, KernelCall) and (call.op.endswith("_") or call.operator not in kinds.SELF_CONTAINED)


def _may_work_in_place(method: Method, number: int, read: int, written: int) -> bool:
    call = method.instructions[number]
    source, result = method.values[read], method.values[written]
    if not (isinstance(call, KernelCall) and isinstance(source, Tensor) and isinstance(result, Tensor)):
        return False
    is_same_memory = source.placement == result.placement and source.type.nbytes == result.type.nbytes
    return is_same_memory and call.operator in kinds.ELEMENTWISE
