"""Make a smaller program of a real one, to run a part of it alone."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from etscope.program.model import (
    NO_VALUE,
    DelegateCall,
    Free,
    Instruction,
    JumpIfFalse,
    KernelCall,
    Method,
    Move,
    ValueList,
)


def cut_points(method: Method) -> list[int]:
    """List how many leading instructions a cut may keep, from 0 to all. No branch or loop may be cut in two."""
    is_inside = [False] * (len(method.instructions) + 1)
    for number, instruction in enumerate(method.instructions):
        if isinstance(instruction, JumpIfFalse):
            first, last = sorted((number, instruction.destination))
            for count in range(first + 1, min(last + 1, len(method.instructions))):
                is_inside[count] = True
    return [count for count, inside in enumerate(is_inside) if not inside]


def first_instructions(method: Method, count: int, outputs: Sequence[int] = ()) -> Method:
    """Cut the method after `count` instructions, and make it return the values at `outputs`."""
    return with_instructions(replace(method, outputs=tuple(outputs)), method.instructions[:count])


def with_instructions(method: Method, instructions: Sequence[Instruction]) -> Method:
    """Replace the instructions, and drop the delegates that are no longer called, which a runtime would still load."""
    numbers: dict[int, int] = {}
    kept: list[Instruction] = []
    for instruction in instructions:
        if isinstance(instruction, DelegateCall):
            instruction = replace(instruction, delegate=numbers.setdefault(instruction.delegate, len(numbers)))
        kept.append(instruction)
    return replace(method, instructions=kept, delegates=[method.delegates[number] for number in numbers])


def compacted(method: Method) -> Method:
    """Keep only the values that the method uses, numbered as an exporter would: inputs first, then in order of use."""
    numbers: dict[int, int] = {}

    def number(index: int) -> int:
        if index not in numbers:
            numbers[index] = len(numbers)
            value = method.values[index]
            if isinstance(value, ValueList):
                for item in value.present_items:
                    number(item)
        return numbers[index]

    inputs = tuple(map(number, method.inputs))
    instructions = [_renumbered(instruction, number) for instruction in method.instructions]
    outputs = tuple(map(number, method.outputs))
    values = [method.values[index] for index in numbers]
    for place, value in enumerate(values):
        if isinstance(value, ValueList):
            values[place] = replace(value, items=tuple(numbers.get(item, NO_VALUE) for item in value.items))
    return replace(method, values=values, inputs=inputs, outputs=outputs, instructions=instructions)


def _renumbered(instruction: Instruction, number: Callable[[int], int]) -> Instruction:
    match instruction:
        case KernelCall():
            return replace(instruction, args=tuple(map(number, instruction.args)))
        case DelegateCall():
            args = tuple(map(number, instruction.args))
            return replace(instruction, args=args, scratch=tuple(map(number, instruction.scratch)))
        case Move():
            return replace(instruction, source=number(instruction.source), target=number(instruction.target))
        case JumpIfFalse():
            return replace(instruction, condition=number(instruction.condition))
        case Free():
            return replace(instruction, value=number(instruction.value))
    raise ValueError(f"the values of an instruction of {instruction.kind} are not known")
