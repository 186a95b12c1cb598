"""A method's instructions in the terms that the trace, the program and the record can all be compared in."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field

from etscope.etdump import trace as names
from etscope.inspector.attribution.runs import EventRole, Key
from etscope.ops.names import OpName
from etscope.program.call_events import CALL_EVENTS
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import DelegateCall, KernelCall, Method
from etscope.program.state import mutable_buffers
from etscope.tensors.data import TensorType

UNKNOWN_CALL = "an instruction of an unknown kind"  # Nor is it known what event wraps it.


@dataclass
class ListedInstruction:
    """One instruction. A trace does not name an operator that has no `native_call_` event."""

    call: str  # The name of the event that wraps it, such as OPERATOR_CALL.
    op: str | None = None
    _: KW_ONLY
    namespace: str | None = None  # A trace says only for a kernel that logs under its full name.
    is_primitive: bool = False
    backend: str | None = None
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    # The mutable buffers that it takes, by their order in the method, which has `buffer_count`. Only a program says.
    buffers: frozenset[int] = frozenset()
    buffer_count: int = 0
    kernels: list[str] = field(default_factory=list)  # The events that its delegate logged.
    was_timed: bool = False  # A runtime that times only whole methods still lets delegates log their kernels.

    @property
    def operator(self) -> OpName | None:
        return None if self.op is None else OpName(self.namespace, self.op)

    def __str__(self) -> str:
        if self.op:
            return self.op
        return "a delegate call" if self.call == names.DELEGATE_CALL else self.call


Listing = dict[int, ListedInstruction]  # By instruction number.


def list_program(method: Method) -> Listing:
    listing = {}
    buffer_at = {buffer.index: position for position, buffer in enumerate(mutable_buffers(method))}
    for number, (instruction, access) in enumerate(zip(method.instructions, accesses(method), strict=True)):
        entry = ListedInstruction(
            CALL_EVENTS.get(type(instruction), UNKNOWN_CALL),
            inputs=tuple(tensor.type for tensor in tensors_among(method, access.reads)),
            outputs=tuple(tensor.type for tensor in tensors_among(method, access.writes)),
            buffers=frozenset(buffer_at[index] for index in access.reads if index in buffer_at),
            buffer_count=len(buffer_at),
        )
        if isinstance(instruction, KernelCall):
            entry.op = instruction.op
            entry.namespace = instruction.operator.namespace
            entry.is_primitive = instruction.is_primitive
        elif isinstance(instruction, DelegateCall):
            entry.backend = method.delegates[instruction.delegate].backend
        listing[number] = entry
    return listing


def list_events(keys: Iterable[Key]) -> Listing:
    """List the instructions that these events show."""
    listing: Listing = {}
    for key in keys:
        if key.role is EventRole.CALL:
            entry = listing.setdefault(key.instruction, ListedInstruction(key.name))
            entry.call = key.name
            entry.was_timed = True
        elif key.role is EventRole.NATIVE:
            entry = listing.setdefault(key.instruction, ListedInstruction(names.OPERATOR_CALL))
            entry.op = native_op(key.name)
            entry.namespace = OpName.parse(key.name).namespace
        elif key.role is EventRole.KERNEL:
            entry = listing.setdefault(key.instruction, ListedInstruction(names.DELEGATE_CALL))
            entry.kernels.append(key.name)
    return listing


def native_op(event_name: str) -> str:
    """Return `add` for `native_call_add.out`."""
    return OpName.parse(event_name.removeprefix(names.NATIVE_PREFIX).removesuffix(names.FOLDED_SUFFIX)).name


def has_jumps(listing: Listing) -> bool:
    return any(entry.call == names.JUMP_CALL for entry in listing.values())


def first_difference(traced: Listing, other: Listing) -> str | None:
    """Describe the first instruction that both listings have and that differs."""
    for number, entry in traced.items():
        counterpart = other.get(number)
        if counterpart is None or counterpart.call == UNKNOWN_CALL:
            continue
        ops_differ = entry.op and counterpart.op and entry.op != counterpart.op
        if entry.call != counterpart.call or ops_differ:
            return f"instruction {number} is {entry} in the trace and {counterpart} there"
    return None
