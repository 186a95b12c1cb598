"""When each tensor's memory is in use, and a plan that packs those lifetimes into an arena."""

from dataclasses import dataclass

import numpy as np

from etscope.program.dataflow import VIEW, accesses
from etscope.program.model import JumpIfFalse, KernelCall, Method, Move, Tensor

ALIGNMENT = 16


@dataclass
class Lifetime:
    first: int
    last: int
    writer: int | None = None  # The first instruction to write it; None for an input or a buffer.
    is_state: bool = False  # It carries over from one run to the next.


def lifetimes(method: Method) -> dict[int, Lifetime]:
    """By value index, for each tensor that is not a constant. A view keeps the tensor under it alive."""
    end = max(len(method.instructions) - 1, 0)
    found = {index: Lifetime(0, 0) for index in method.inputs}
    owners: dict[int, set[int]] = {}

    def use(index: int, number: int) -> None:
        for owner in owners.get(index, ()):
            found[owner].last = max(found[owner].last, number)
        life = found.setdefault(index, Lifetime(0, end, is_state=True))  # Read before anything wrote it.
        life.last = max(life.last, number)

    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        is_alias = isinstance(instruction, Move) or (isinstance(instruction, KernelCall) and instruction.name == VIEW)
        fills_in = isinstance(instruction, KernelCall) and instruction.op == "et_copy_index"
        for index in access.sources[fills_in:]:
            use(index, number)
        for index in access.writes:
            found.setdefault(index, Lifetime(number, number, number))
            use(index, number)
            if is_alias and access.sources:
                owners.setdefault(index, set()).update({access.sources[0]}, owners.get(access.sources[0], ()))
    for index in method.outputs:
        use(index, end)
    for number, instruction in enumerate(method.instructions):
        if isinstance(instruction, JumpIfFalse) and instruction.destination <= number:
            for life in found.values():  # What a loop takes from outside must last through every turn.
                if life.first < instruction.destination <= life.last or (
                    life.writer is None and life.last >= instruction.destination
                ):
                    life.last = max(life.last, number)
    return {
        index: life
        for index, life in found.items()
        if isinstance(value := method.values[index], Tensor) and not value.is_constant
    }


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


def pack(sizes: list[int], lives: list[Lifetime]) -> tuple[list[int], int]:
    """Offsets and the arena's size. Largest first, each into the lowest gap that is free for its whole life."""
    first, last = np.array([life.first for life in lives]), np.array([life.last for life in lives])
    size = np.array([aligned(each) for each in sizes], np.int64)
    offset, placed = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), bool)
    for index in np.argsort(-size, kind="stable").tolist():
        rivals = np.flatnonzero(placed & (first <= last[index]) & (last >= first[index]))
        rivals = rivals[np.argsort(offset[rivals])]
        free_from = np.concatenate([[0], np.maximum.accumulate(offset[rivals] + size[rivals])])
        fits = np.append(offset[rivals] - free_from[:-1] >= size[index], True)
        offset[index], placed[index] = free_from[fits.argmax()], True
    return offset.tolist(), int((offset + size).max(initial=0))
