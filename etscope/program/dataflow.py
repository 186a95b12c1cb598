"""Which values each instruction reads and writes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from etscope.ops import kinds
from etscope.program.model import (
    DelegateCall,
    Instruction,
    JumpIfFalse,
    KernelCall,
    Method,
    Move,
    Placement,
    Tensor,
    Value,
    ValueList,
)

VIEW = "executorch_prim::et_view"
COPY_INDEX = "executorch_prim::et_copy_index"  # Fills in one item of its first argument, in a loop.

_Indices = tuple[int, ...]
_Place = tuple[Placement, int]  # With the size in bytes.


@dataclass(frozen=True)
class Access:
    """The indices of the values that an instruction uses, with lists flattened."""

    reads: _Indices
    writes: _Indices
    sources: _Indices = ()  # `reads`, with each static view replaced by the tensor under it.
    scratch: _Indices = ()  # Working space, whose contents matter neither before nor after.


def accesses(method: Method) -> list[Access]:
    """Return an Access for each instruction."""
    walk = _AccessWalker(method)
    return [walk.step(number, instruction) for number, instruction in enumerate(method.instructions)]


def changed_inputs(method: Method) -> list[bool]:
    """For each input, whether the method changes it. It returns those before the model's own outputs."""
    written = {index for access in accesses(method) for index in access.writes}
    return [index in written for index in method.inputs]


def constant_instructions(method: Method, mutated: Iterable[int] = ()) -> set[int]:
    """The operators that read nothing but constants, and what such operators made.

    `mutated` are the values that a custom operator changes in place, which a program does not mark.
    """
    all_accesses = accesses(method)
    write_counts = Counter([*method.inputs, *mutated])
    for access in all_accesses:
        write_counts.update(access.writes)
    fixed = {index for index, value in enumerate(method.values) if index not in write_counts and _starts_fixed(value)}
    constant = set()
    for number, (instruction, access) in enumerate(zip(method.instructions, all_accesses, strict=True)):
        is_sole_writer = access.writes and all(write_counts[index] == 1 for index in access.writes)
        if is_sole_writer and fixed.issuperset(access.sources) and _is_pure(instruction):
            constant.add(number)
            fixed.update(access.writes)
    return constant


def sharing_memory_with(method: Method, indices: _Indices) -> set[int]:
    """Return these values, with lists flattened, and all the values that they are views of."""
    sharing = set(_spell_out(method, indices))
    if not sharing:
        return sharing
    for instruction, access in reversed(list(zip(method.instructions, accesses(method), strict=True))):
        sharing.update(source for read, source in zip(access.reads, access.sources, strict=True) if read in sharing)
        is_view = isinstance(instruction, Move) or (isinstance(instruction, KernelCall) and instruction.name == VIEW)
        if is_view and not sharing.isdisjoint(access.writes):
            sharing.update(access.reads[:1] + access.sources[:1])
    return sharing


def tensors_among(method: Method, indices: _Indices) -> list[Tensor]:
    values = (method.values[index] for index in indices)
    return [value for value in values if isinstance(value, Tensor)]


def _starts_fixed(value: Value) -> bool:
    return not isinstance(value, Tensor) or value.is_constant


def _is_pure(instruction: Instruction) -> bool:
    if not isinstance(instruction, KernelCall):
        return False
    in_place = instruction.op.endswith("_")
    return instruction.operator in kinds.SELF_CONTAINED and instruction.operator not in kinds.RANDOM and not in_place


class _Occupants:
    """Which tensor lies at each planned place, as the instructions go by.

    ExecuTorch emits no instruction for a static view: it is a tensor that nothing writes, planned on top of another.
    """

    def __init__(self, method: Method) -> None:
        self._values = method.values
        self._at: dict[_Place, int] = {}
        self._sources: dict[int, int] = {}

    def under(self, index: int) -> int | None:
        """The tensor that was last written where this one is planned."""
        place = self._place(index)
        return self._at.get(place) if place else None

    def read(self, index: int) -> int:
        """The value whose contents are read: this one, or the tensor that it is a view of."""
        if index not in self._sources:
            base = self.under(index)
            if base is None:
                self.write(index)
            else:
                self._sources[index] = base
        return self._sources[index]

    def write(self, index: int) -> None:
        self._sources.setdefault(index, index)
        if place := self._place(index):
            self._at[place] = self._sources[index]

    def _place(self, index: int) -> _Place | None:
        tensor = self._values[index]
        if not isinstance(tensor, Tensor) or tensor.placement is None or tensor.dynamic:
            return None
        return tensor.placement, tensor.type.nbytes


class _AccessWalker:
    """Goes through the instructions in order, keeping what it takes to tell a delegate's inputs from its outputs."""

    def __init__(self, method: Method) -> None:
        self._method = method
        self._occupants = _Occupants(method)
        for index in method.inputs:
            self._occupants.write(index)
        self._last_use = _last_uses(method)
        self._unread: set[int] = set()  # Results that nothing has read yet.
        self._highest_used = max(method.inputs, default=-1)

    def step(self, number: int, instruction: Instruction) -> Access:
        reads, writes = self._reads_and_writes(number, instruction)
        scratch = self._scratch(instruction, reads)
        reads = tuple(index for index in reads if index not in scratch)
        sources = tuple(map(self._occupants.read, reads))
        self._unread.difference_update(sources)
        for index in writes:
            self._occupants.write(index)
        # A kernel's further results, such as a norm's mean, are often never read.
        self._unread.update(writes if isinstance(instruction, DelegateCall) else writes[:1])
        self._highest_used = max((self._highest_used, *reads, *writes, *scratch))
        if isinstance(instruction, DelegateCall):
            scratch = instruction.scratch
        return Access(reads=reads, writes=writes, sources=sources, scratch=scratch)

    def _scratch(self, instruction: Instruction, arguments: _Indices) -> _Indices:
        """A Cortex-M kernel computes in int8, and takes its working space as planned uint8 vectors."""
        if not isinstance(instruction, KernelCall) or instruction.operator not in kinds.TAKE_SCRATCH:
            return ()
        return tuple(index for index in arguments[1:] if _is_planned_bytes(self._method.values[index]))

    def _reads_and_writes(self, number: int, instruction: Instruction) -> tuple[_Indices, _Indices]:
        if isinstance(instruction, KernelCall):
            return _kernel_reads_and_writes(self._method, instruction)
        if isinstance(instruction, DelegateCall):
            input_count = self._input_count(number, instruction.args)
            return instruction.args[:input_count], instruction.args[input_count:]
        if isinstance(instruction, Move):
            return (instruction.source,), (instruction.target,)
        if isinstance(instruction, JumpIfFalse):
            return (instruction.condition,), ()
        return (), ()

    def _input_count(self, number: int, args: _Indices) -> int:
        """The format does not mark a delegate's outputs, but the emitter numbers them last, in a row."""
        certain_inputs = self._certain_input_count(number, args)
        count = len(args)
        while count > certain_inputs:
            index = args[count - 1]
            in_order = count == len(args) or index < args[count]
            if not in_order or not self._may_be_output(index):
                break
            count -= 1
        all_but_last = max(len(args) - 1, 0)  # There is always an output.
        return min(count, all_but_last)

    def _certain_input_count(self, number: int, args: _Indices) -> int:
        """No output is planned over a live tensor, so an argument that is, and all before it, are inputs."""
        count = 0
        for position, index in enumerate(args):
            base = self._occupants.under(index)
            if base is None:
                continue
            is_live = base in self._unread or self._last_use.get(base, -1) >= number
            if is_live or position == 0:
                count = position + 1
        return count

    def _may_be_output(self, index: int) -> bool:
        # A mutable buffer that nothing has touched yet is numbered before the method's inputs, so it is not taken.
        value = self._method.values[index]
        return index > self._highest_used and not (isinstance(value, Tensor) and value.is_constant)


def _is_planned_bytes(value: Value) -> bool:
    if not isinstance(value, Tensor) or value.placement is None:
        return False
    return value.dtype.name == "uint8" and len(value.shape) == 1


def _last_uses(method: Method) -> dict[int, int]:
    """Map each value to the last call that names it."""
    last_use = {}
    for number, instruction in enumerate(method.instructions):
        if isinstance(instruction, KernelCall | DelegateCall):
            for index in _spell_out(method, instruction.args):
                last_use[index] = number
    return last_use


def _spell_out(method: Method, indices: _Indices) -> _Indices:
    items: list[int] = []
    for index in indices:
        value = method.values[index]
        if isinstance(value, ValueList):
            items += value.present_items
        else:
            items.append(index)
    return tuple(items)


def _kernel_reads_and_writes(method: Method, call: KernelCall) -> tuple[_Indices, _Indices]:
    if call.name == COPY_INDEX:
        return call.args, call.args[:1]
    arguments = _spell_out(method, call.args[:-1])
    returned = _spell_out(method, call.args[-1:])
    if returned and arguments[-len(returned) :] == returned:  # The out arguments come last, and are what is returned.
        arguments = arguments[: -len(returned)]
    return arguments, returned
