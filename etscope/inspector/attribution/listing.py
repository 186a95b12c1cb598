"""A method's instructions in the terms that the trace, the program and the record can all be compared in."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from etscope.etdump import trace as names
from etscope.inspector.attribution.runs import Key, Role
from etscope.program.call_events import CALL_EVENTS
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import DelegateCall, KernelCall, Method
from etscope.tensors.data import TensorType


@dataclass
class Entry:
    """One instruction. A trace does not name an operator that has no `native_call_` event."""

    call: str
    op: str | None = None
    namespace: str | None = None
    is_primitive: bool = False
    backend: str | None = None
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    kernels: list[str] = field(default_factory=list)
    was_timed: bool = False  # A runtime that times only whole methods still lets delegates log their kernels.

    def __str__(self) -> str:
        return self.op or ("a delegate call" if self.call == names.DELEGATE_CALL else self.call)


Listing = dict[int, Entry]


def list_program(method: Method) -> Listing:
    listing = {}
    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        entry = listing[number] = Entry(CALL_EVENTS[type(instruction)])
        entry.inputs = tuple(tensor.type for tensor in tensors_among(method, access.reads))
        entry.outputs = tuple(tensor.type for tensor in tensors_among(method, access.writes))
        if isinstance(instruction, KernelCall):
            entry.op, entry.is_primitive = instruction.op, instruction.is_primitive
            entry.namespace = instruction.operator.namespace
        elif isinstance(instruction, DelegateCall):
            entry.backend = method.delegates[instruction.delegate].backend
    return listing


def list_events(keys: Iterable[Key]) -> Listing:
    listing: Listing = {}
    for key in keys:
        if key.role is Role.CALL:
            entry = listing.setdefault(key.instruction, Entry(key.name))
            entry.call, entry.was_timed = key.name, True
        elif key.role is Role.NATIVE:
            listing.setdefault(key.instruction, Entry(names.OPERATOR_CALL)).op = native_op(key.name)
        elif key.role is Role.KERNEL:
            listing.setdefault(key.instruction, Entry(names.DELEGATE_CALL)).kernels.append(key.name)
    return listing


def native_op(event_name: str) -> str:
    return (
        event_name.removeprefix(names.NATIVE_PREFIX)
        .removesuffix(names.FOLDED_SUFFIX)
        .rpartition("::")[2]
        .partition(".")[0]
    )


def has_jumps(listing: Listing) -> bool:
    return any(entry.call == names.JUMP_CALL for entry in listing.values())


def first_difference(seen: Listing, other: Listing) -> str | None:
    """Where an instruction that both have is not the same."""
    for number, entry in seen.items():
        theirs = other.get(number)
        if theirs and (entry.call != theirs.call or (entry.op and theirs.op and entry.op != theirs.op)):
            return f"instruction {number} is {entry} in the trace and {theirs} there"
    return None
