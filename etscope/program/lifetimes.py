"""When each tensor's memory is in use, and a plan that packs those lifetimes into an arena."""

from dataclasses import dataclass

import numpy as np

from etscope.program.dataflow import COPY_INDEX, VIEW, Access, accesses
from etscope.program.model import Instruction, JumpIfFalse, KernelCall, Method, Move, Tensor, Value

ALIGNMENT = 16  # As in ExecuTorch's own plans.


@dataclass
class Lifetime:
    """The span of instructions in which a tensor is alive, with both ends included."""

    first: int
    last: int
    writer: int | None = None  # The first instruction to write it; None for an input or a buffer.
    is_state: bool = False  # It carries over from one run to the next.

    def extend_to(self, number: int) -> None:
        self.last = max(self.last, number)


def lifetimes(method: Method) -> dict[int, Lifetime]:
    """Map each non-constant tensor's value index to its lifetime. A view keeps the tensor under it alive."""
    tracker = _LifetimeTracker(method)
    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        tracker.step(number, instruction, access)
    for index in method.outputs:
        tracker.use(index, tracker.end)
    for number, instruction in enumerate(method.instructions):
        if isinstance(instruction, JumpIfFalse) and instruction.destination <= number:
            tracker.keep_through_loop(first=instruction.destination, last=number)
    return {index: life for index, life in tracker.lives.items() if _needs_memory(method.values[index])}


class _LifetimeTracker:
    def __init__(self, method: Method) -> None:
        self.end = max(len(method.instructions) - 1, 0)
        self.lives = {index: Lifetime(first=0, last=0) for index in method.inputs}
        self._values = method.values
        self._bases: dict[int, set[int]] = {}  # The values whose memory each alias shares.

    def step(self, number: int, instruction: Instruction, access: Access) -> None:
        sources = access.sources
        if _calls(instruction, COPY_INDEX):  # It fills in its first argument, whose old contents it does not need.
            sources = sources[1:]
        for index in sources:
            self.use(index, number)
        for index in access.scratch:
            value = self._values[index]
            if isinstance(value, Tensor) and value.type.nbytes > 0:  # A kernel that needs none still gets a tensor.
                self.lives.setdefault(index, Lifetime(first=number, last=number, writer=number)).extend_to(number)
        is_alias = isinstance(instruction, Move) or _calls(instruction, VIEW)
        for index in access.writes:
            self.lives.setdefault(index, Lifetime(first=number, last=number, writer=number))
            self.use(index, number)
            if is_alias and sources:
                base = sources[0]
                self._bases.setdefault(index, set()).update({base}, self._bases.get(base, ()))

    def use(self, index: int, number: int) -> None:
        for base in self._bases.get(index, ()):
            self.lives[base].extend_to(number)
        if index not in self.lives:  # It is read before anything wrote it.
            self.lives[index] = Lifetime(first=0, last=self.end, is_state=True)
        self.lives[index].extend_to(number)

    def keep_through_loop(self, first: int, last: int) -> None:
        """What a loop takes from outside must last through every turn."""
        for life in self.lives.values():
            from_outside = life.first < first or life.writer is None
            if from_outside and life.last >= first:
                life.extend_to(last)


def _calls(instruction: Instruction, name: str) -> bool:
    return isinstance(instruction, KernelCall) and instruction.name == name


def _needs_memory(value: Value) -> bool:
    return isinstance(value, Tensor) and not value.is_constant


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def pack(sizes: list[int], lives: list[Lifetime]) -> tuple[list[int], int]:
    """Return offsets and the arena's size. The largest goes first, each into the lowest gap free for its whole life."""
    first = np.array([life.first for life in lives])
    last = np.array([life.last for life in lives])
    size = np.array([aligned(nbytes) for nbytes in sizes], np.int64)
    offset = np.zeros(len(sizes), np.int64)
    placed = np.zeros(len(sizes), bool)
    for index in np.argsort(-size, kind="stable").tolist():
        rivals = np.flatnonzero(placed & (first <= last[index]) & (last >= first[index]))
        rivals = rivals[np.argsort(offset[rivals])]
        # There is a gap below each rival, and an endless one above them all.
        gap_starts = np.concatenate([[0], np.maximum.accumulate(offset[rivals] + size[rivals])])
        fits = np.append(offset[rivals] - gap_starts[:-1] >= size[index], True)
        offset[index] = gap_starts[fits.argmax()]
        placed[index] = True
    return offset.tolist(), int((offset + size).max(initial=0))
