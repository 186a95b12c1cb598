"""Make a smaller program of a real one, to run a part of it alone."""

from collections.abc import Sequence
from dataclasses import replace

from etscope.program.model import DelegateCall, Instruction, JumpIfFalse, Method


def cut_points(method: Method) -> list[int]:
    """The numbers of instructions that can be kept, from 0 to all: no branch or loop may be cut in two."""
    is_inside = [False] * (len(method.instructions) + 1)
    for number, instruction in enumerate(method.instructions):
        if isinstance(instruction, JumpIfFalse):
            first, last = sorted((number, instruction.destination))
            for count in range(first + 1, min(last + 1, len(method.instructions))):
                is_inside[count] = True
    return [count for count, inside in enumerate(is_inside) if not inside]


def first_instructions(method: Method, count: int, outputs: Sequence[int] = ()) -> Method:
    """It returns the values at `outputs`."""
    return with_instructions(replace(method, outputs=tuple(outputs)), method.instructions[:count])


def with_instructions(method: Method, instructions: Sequence[Instruction]) -> Method:
    """Without the delegates that are no longer called, which a runtime would still load."""
    numbers: dict[int, int] = {}
    kept: list[Instruction] = []
    for each in instructions:
        if isinstance(each, DelegateCall):
            each = replace(each, delegate=numbers.setdefault(each.delegate, len(numbers)))
        kept.append(each)
    return replace(method, instructions=kept, delegates=[method.delegates[number] for number in numbers])
