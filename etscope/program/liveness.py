"""Which tensors are still needed after each instruction, on any path through the branches and loops.

`lifetimes` gives each tensor one span, which errs long and suits a planner. This is exact enough to check a plan.
"""

from dataclasses import dataclass

from etscope.program.dataflow import COPY_INDEX, VIEW, Access, accesses
from etscope.program.model import Instruction, JumpIfFalse, KernelCall, Method, Move, Placement, Tensor
from etscope.program.state import mutable_buffers

_COPY_INTO = "aten::copy_"


@dataclass(frozen=True, kw_only=True)
class Effect:
    """What an instruction does to tensors. A static view goes by the index of the tensor under it."""

    reads: frozenset[int]  # Those whose contents matter to it.
    makes: frozenset[int]  # Those that it writes into their own memory.
    updates: frozenset[int] = frozenset()  # Those that it writes in place, wherever they lie by then.
    alias: tuple[int, int] | None = None  # The first comes to share the memory of the second.
    discards: frozenset[int]  # Those whose earlier contents are of no use after it.


class Flow:
    """A method's instructions as a graph. The number after the last instruction's stands for the end."""

    def __init__(self, method: Method) -> None:
        all_accesses = accesses(method)
        written = {index for access in all_accesses for index in access.writes + access.scratch}
        self._method = method
        self.buffers = frozenset(buffer.index for buffer in mutable_buffers(method))
        self._bases = _bases_of_static_views(method, written | self.buffers | set(method.inputs))
        self.effects = [self._effect(*pair) for pair in zip(method.instructions, all_accesses, strict=True)]
        self.successors = [self._successors(number, written) for number in range(len(method.instructions))]
        self._find_needed()

    def needed_after(self, number: int) -> frozenset[int]:
        return frozenset().union(*(self.needed_before[following] for following in self.successors[number]))

    def _tensors(self, indices: tuple[int, ...]) -> frozenset[int]:
        values = ((index, self._method.values[index]) for index in indices)
        changing = (index for index, value in values if isinstance(value, Tensor) and not value.is_constant)
        return frozenset(self._bases.get(index, index) for index in changing)

    def _effect(self, instruction: Instruction, access: Access) -> Effect:
        reads, writes = self._tensors(access.reads), self._tensors(access.writes)
        name = instruction.name if isinstance(instruction, KernelCall) else ""
        nothing: frozenset[int] = frozenset()
        if isinstance(instruction, Move) or name == VIEW:
            base = self._tensors(access.reads[:1])
            alias = (min(writes), min(base)) if writes and base else None
            return Effect(reads=reads, makes=nothing, alias=alias, discards=writes)
        if name == COPY_INDEX:  # It fills in one row, and leaves the others.
            return Effect(reads=self._tensors(access.reads[1:]), makes=writes, discards=nothing)
        if name == _COPY_INTO:
            return Effect(reads=self._tensors(access.reads[1:]), makes=nothing, updates=writes, discards=writes)
        makes = (writes - reads) | self._tensors(access.scratch)
        return Effect(reads=reads, makes=makes, updates=writes & reads, discards=writes)

    def _successors(self, number: int, written: set[int]) -> tuple[int, ...]:
        jump = self._method.instructions[number]
        if not isinstance(jump, JumpIfFalse):
            return (number + 1,)
        is_always_taken = self._method.values[jump.condition] is False and jump.condition not in written
        return (jump.destination,) if is_always_taken else (number + 1, jump.destination)

    def _find_needed(self) -> None:
        end = len(self.effects)
        self.needed_before: list[frozenset[int]] = [frozenset()] * end
        self.needed_before.append(self._tensors(self._method.outputs) | self.buffers)
        started_afresh = self._results_of_loops()
        is_settled = False
        while not is_settled:
            is_settled = True
            for number in reversed(range(end)):
                effect = self.effects[number]
                needed = (self.needed_after(number) - effect.discards - started_afresh[number]) | effect.reads
                if needed != self.needed_before[number]:
                    self.needed_before[number] = needed
                    is_settled = False

    def _results_of_loops(self) -> list[frozenset[int]]:
        """For the instruction before each loop, the tensors that the loop fills in row by row."""
        results: list[frozenset[int]] = [frozenset()] * len(self.effects)
        filled: frozenset[int] = frozenset()
        for number, instruction in enumerate(self._method.instructions):
            if isinstance(instruction, KernelCall) and instruction.name == COPY_INDEX:
                filled |= self.effects[number].makes
            elif isinstance(instruction, JumpIfFalse) and 0 < instruction.destination <= number:
                results[instruction.destination - 1] |= filled
                filled = frozenset()
        return results


def _bases_of_static_views(method: Method, filled: set[int]) -> dict[int, int]:
    """Nothing writes a static view. It is numbered after its base, before any other tensor is planned there."""
    latest: dict[tuple[Placement, int], int] = {}
    bases = {}
    for index, value in enumerate(method.values):
        if not isinstance(value, Tensor) or value.placement is None:
            continue
        place = value.placement, value.type.nbytes
        if index in filled:
            latest[place] = index
        elif place in latest:
            bases[index] = latest[place]
    return bases
