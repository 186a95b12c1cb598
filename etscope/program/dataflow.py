"""Which values each instruction reads and writes."""

from collections import Counter
from dataclasses import dataclass

from etscope.op_names import is_random_op
from etscope.program.model import DelegateCall, Free, JumpIfFalse, KernelCall, Method, Move, Tensor, ValueList

VIEW = "executorch_prim::et_view"
COPY_INDEX = "executorch_prim::et_copy_index"
_PURE_NAMESPACES = ("aten::", "quantized_decomposed::", "dim_order_ops::", VIEW)


@dataclass(frozen=True)
class Access:
    """Value indices, with lists spelled out."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]


def accesses(method: Method) -> list[Access]:
    found: list[Access] = []
    known = set(method.inputs)
    for instruction in method.instructions:
        if isinstance(instruction, KernelCall):
            access = _kernel_access(method, instruction)
        elif isinstance(instruction, DelegateCall):
            split = _input_count(method, instruction, known)
            access = Access(instruction.args[:split], instruction.args[split:])
        elif isinstance(instruction, Move):
            access = Access((instruction.source,), (instruction.target,))
        elif isinstance(instruction, JumpIfFalse):
            access = Access((instruction.condition,), ())
        elif isinstance(instruction, Free):
            access = Access((), ())
        known.update(access.reads, access.writes)
        found.append(access)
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
            and not is_random_op(call.op)
        )
        if (
            pure
            and access.writes
            and all(writes[index] == 1 for index in access.writes)
            and fixed.issuperset(access.reads)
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


def _input_count(method: Method, call: DelegateCall, known: set[int]) -> int:
    """The format does not mark a delegate's outputs, but the emitter numbers them last, in a row."""
    split = len(call.args)
    newest = max(known, default=-1)
    while split:
        index = call.args[split - 1]
        value = method.values[index]
        follows = split == len(call.args) or index < call.args[split]
        if index in known or index < newest or not follows or (isinstance(value, Tensor) and value.is_constant):
            break
        split -= 1
    # A mutable buffer that nothing has touched yet is numbered before the method's inputs, so it is not taken.
    return min(split, max(len(call.args) - 1, 0))
