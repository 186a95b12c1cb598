"""Which values each instruction reads and writes."""

from collections import Counter
from dataclasses import dataclass

from etscope.ops import kinds
from etscope.program.model import (
    DelegateCall,
    Free,
    JumpIfFalse,
    KernelCall,
    Method,
    Move,
    Placement,
    Tensor,
    ValueList,
)

VIEW = "executorch_prim::et_view"
COPY_INDEX = "executorch_prim::et_copy_index"
_PURE_NAMESPACES = ("aten::", "quantized_decomposed::", "dim_order_ops::", VIEW)


@dataclass(frozen=True)
class Access:
    """Value indices, with lists spelled out."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    sources: tuple[int, ...] = ()  # `reads`, with each silent view replaced by the tensor under it.


class _Occupants:
    """Which tensor lies at each planned place, as the instructions go by.

    ExecuTorch emits no instruction for a static view: it is a tensor that nothing writes, planned on top of another.
    """

    def __init__(self, method: Method) -> None:
        self._values = method.values
        self._at: dict[tuple[Placement, int], int] = {}
        self.sources: dict[int, int] = {}
        self.unread: set[int] = set()

    def under(self, index: int) -> int | None:
        return self._at.get(place) if (place := self._place(index)) else None

    def read(self, index: int) -> int:
        if index not in self.sources:
            base = self.under(index)
            if base is None:
                self.write(index)
            else:
                self.sources[index] = base
        self.unread.discard(self.sources[index])
        return self.sources[index]

    def write(self, index: int) -> None:
        self.sources.setdefault(index, index)
        if place := self._place(index):
            self._at[place] = self.sources[index]

    def _place(self, index: int) -> tuple[Placement, int] | None:
        tensor = self._values[index]
        planned = isinstance(tensor, Tensor) and tensor.placement is not None and not tensor.dynamic
        return (tensor.placement, tensor.type.nbytes) if planned else None  # type: ignore[union-attr, return-value]


def accesses(method: Method) -> list[Access]:
    found: list[Access] = []
    occupants = _Occupants(method)
    for index in method.inputs:
        occupants.write(index)
    last_use = {
        index: number
        for number, instruction in enumerate(method.instructions)
        for index in _spell_out(method, getattr(instruction, "args", ()))
    }
    newest = max(method.inputs, default=-1)
    for number, instruction in enumerate(method.instructions):
        if isinstance(instruction, KernelCall):
            access = _kernel_access(method, instruction)
        elif isinstance(instruction, DelegateCall):
            alive = (
                position
                for position, index in enumerate(instruction.args)
                if (base := occupants.under(index)) is not None
                and (position == 0 or base in occupants.unread or last_use.get(base, -1) >= number)
            )
            split = _input_count(method, instruction, newest, max(alive, default=-1) + 1)
            access = Access(instruction.args[:split], instruction.args[split:])
        elif isinstance(instruction, Move):
            access = Access((instruction.source,), (instruction.target,))
        elif isinstance(instruction, JumpIfFalse):
            access = Access((instruction.condition,), ())
        elif isinstance(instruction, Free):
            access = Access((), ())
        found.append(Access(access.reads, access.writes, tuple(map(occupants.read, access.reads))))
        for index in access.writes:
            occupants.write(index)
        # A kernel's further results, such as a norm's mean, are often never read.
        occupants.unread.update(access.writes if isinstance(instruction, DelegateCall) else access.writes[:1])
        newest = max((newest, *access.reads, *access.writes))
    return found


def constant_instructions(method: Method) -> set[int]:
    """The operators that read nothing but constants, and what such operators made."""
    found, all_accesses = set[int](), accesses(method)
    writes = Counter([*method.inputs, *(index for access in all_accesses for index in access.writes)])
    fixed = {
        index
        for index, value in enumerate(method.values)
        if index not in writes and (not isinstance(value, Tensor) or value.is_constant)
    }
    for number, (call, access) in enumerate(zip(method.instructions, all_accesses, strict=True)):
        pure = (
            isinstance(call, KernelCall)
            and call.name.startswith(_PURE_NAMESPACES)
            and not call.op.endswith("_")
            and call.operator not in kinds.RANDOM
        )
        if (
            pure
            and access.writes
            and all(writes[index] == 1 for index in access.writes)
            and fixed.issuperset(access.sources)
        ):
            found.add(number)
            fixed.update(access.writes)
    return found


def tensors_among(method: Method, indices: tuple[int, ...]) -> list[Tensor]:
    return [value for index in indices if isinstance(value := method.values[index], Tensor)]


def _spell_out(method: Method, indices: tuple[int, ...]) -> tuple[int, ...]:
    items: list[int] = []
    for index in indices:
        value = method.values[index]
        items += [item for item in value.items if item >= 0] if isinstance(value, ValueList) else [index]
    return tuple(items)


def _kernel_access(method: Method, call: KernelCall) -> Access:
    if call.name == COPY_INDEX:
        return Access(call.args, call.args[:1])
    arguments, writes = _spell_out(method, call.args[:-1]), _spell_out(method, call.args[-1:])
    if writes and arguments[-len(writes) :] == writes:  # The out arguments come last, and are what is returned.
        arguments = arguments[: -len(writes)]
    return Access(arguments, writes)


def _input_count(method: Method, call: DelegateCall, newest: int, least: int) -> int:
    """The format does not mark a delegate's outputs, but the emitter numbers them last, in a row.

    `newest` is the highest value used so far. The first `least` arguments reach to one that lies on a live tensor.
    """
    split = len(call.args)
    while split > least:
        index = call.args[split - 1]
        value = method.values[index]
        follows = split == len(call.args) or index < call.args[split]
        if index <= newest or not follows or (isinstance(value, Tensor) and value.is_constant):
            break
        split -= 1
    # A mutable buffer that nothing has touched yet is numbered before the method's inputs, so it is not taken.
    return min(split, max(len(call.args) - 1, 0))
