"""Make a probe: a program of some consecutive steps, whose inputs are the reference's values at that point.

It keeps the real program's memory plan, and so its views and its updates in place.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from etscope.backends.xnnpack.cutting import cut
from etscope.experiments.bisect.reference import WatchedValues
from etscope.experiments.bisect.steps import ProbeStep, ProbeSteps
from etscope.files.blob import Blob
from etscope.ops import kinds
from etscope.program.cutting import compacted, with_instructions
from etscope.program.dataflow import VIEW, Access, accesses
from etscope.program.model import DelegateCall, Instruction, JumpIfFalse, KernelCall, Method, Placement, Program, Tensor
from etscope.program.state import mutable_buffers
from etscope.program.writer import encode_program
from etscope.tensors.torch_bridge import dtype_of

_ALIGNMENT = 64
_OVERREAD_BYTES = 128  # XNNPACK's kernels may read this far past a tensor.


@dataclass(frozen=True, eq=False, kw_only=True)
class Probe:
    program: Program  # With one method.
    inputs: list[Any]
    zero_points: list[int]  # Of each output.

    @property
    def method(self) -> Method:
        return next(iter(self.program.methods.values()))

    @cached_property
    def blob(self) -> Blob:
        return Blob(self.program.name, memoryview(b"".join(encode_program(self.program))))


class Cutter:
    def __init__(self, program: Program, steps: ProbeSteps) -> None:
        self.program = program
        self.steps = steps
        self.accesses = accesses(steps.method)
        self.state_places = {buffer.tensor.placement for buffer in mutable_buffers(steps.method)} - {None}

    def probe(self, window: range, seen: WatchedValues) -> Probe:
        return _ProbeBuilder(self, self.steps.all[window.start : window.stop], seen).probe()

    def needed_from(self, number: int) -> set[int]:
        """Return the values that instructions from this one on take, or that the method returns."""
        method = self.steps.method
        last_at = {_place(method, index): index for access in self.accesses for index in access.writes}
        # An output may be a view that only the plan ties to what was written.
        returned = [last_at.get(place, index) for index in method.outputs if (place := _place(method, index))]
        return {*method.outputs, *returned, *(index for access in self.accesses[number:] for index in access.sources)}


def _place(method: Method, index: int) -> tuple[Placement, int] | None:
    value = method.values[index]
    return (value.placement, value.type.nbytes) if isinstance(value, Tensor) and value.placement else None


@dataclass
class _ProbeBuilder:
    cutter: Cutter
    steps: Sequence[ProbeStep]
    seen: WatchedValues
    inputs: dict[int, Any] = field(default_factory=dict)
    written: dict[int, None] = field(default_factory=dict)
    needed: set[int] = field(default_factory=set)
    zero_points: dict[int, int] = field(default_factory=dict)
    keys: list[str] = field(default_factory=list)  # Of the named data.

    def __post_init__(self) -> None:
        real = self.cutter.steps.method
        self.numbers = range(self.steps[0].instruction, self.steps[-1].instructions.stop)
        arena_sizes = real.arena_sizes if len(real.arena_sizes) > 1 else (0, 0)
        self.method = replace(real, values=list(real.values), delegates=list(real.delegates), arena_sizes=arena_sizes)

    def probe(self) -> Probe:
        self.needed |= self.cutter.needed_from(self.numbers.stop)
        instructions = [self._instruction(number) for number in self.numbers]
        outputs = self._outputs()
        method = replace(self.method, inputs=tuple(self.inputs), outputs=tuple(outputs))
        method = compacted(with_instructions(method, instructions))
        real = self.cutter.program
        named_data = {key: real.named_data[key] for key in self.keys}
        return Probe(
            program=replace(real, name=f"a part of {real.name}", methods={method.name: method}, named_data=named_data),
            inputs=list(self.inputs.values()),
            zero_points=[self.zero_points.get(index, 0) for index in outputs],
        )

    def _instruction(self, number: int) -> Instruction:
        instruction = self.method.instructions[number]
        access = self.cutter.accesses[number]
        if number in self.cutter.steps.payloads:
            assert isinstance(instruction, DelegateCall)
            return self._part_of_payload(number, instruction, access)
        for index in access.reads:
            self._read(number, index)
        is_uninitialised = isinstance(instruction, KernelCall) and instruction.operator in kinds.UNINITIALISED
        if is_uninitialised:  # Its contents have no right answer.
            self.needed -= set(access.writes)
        self.written |= dict.fromkeys(access.writes)
        if isinstance(instruction, KernelCall) and instruction.operator.namespace != "aten":
            # A custom operator may change the state in place, which a program does not mark.
            self.written |= dict.fromkeys(filter(self._is_state, access.reads))
        if isinstance(instruction, DelegateCall):  # Only it knows what it looks up.
            self.keys += self.cutter.program.named_data
        if isinstance(instruction, JumpIfFalse):
            return replace(instruction, destination=instruction.destination - self.numbers.start)
        return instruction

    def _read(self, number: int, index: int) -> None:
        """Take a value from the reference if it was made before the probe's first step."""
        access = self.cutter.accesses[number]
        spec = self.method.values[index]
        is_known = access.sources[access.reads.index(index)] in self.written or index in self.written
        if is_known or index in self.inputs or (isinstance(spec, Tensor) and spec.is_constant):
            return
        value = self.seen.before(self.cutter.steps.span_of[number].start, index)
        if not isinstance(spec, Tensor):
            self.method.values[index] = value if isinstance(spec, int | float) else spec
        elif value is not None and spec.type.nbytes:
            self.method.values[index] = replace(spec, data=None, name="", external=False)
            self.inputs[index] = value

    def _part_of_payload(self, number: int, call: DelegateCall, access: Access) -> DelegateCall:
        payload = self.cutter.steps.payloads[number]
        delegate = self.method.delegates[call.delegate]
        part = cut(delegate.payload, payload, {step.node or 0 for step in self.steps if step.instruction == number})
        read_as = dict(zip(payload.inputs, access.reads, strict=True))
        written_as = dict(zip(payload.outputs, access.writes, strict=True))
        arguments = []
        for value in part.inputs:
            if value in read_as:
                self._read(number, read_as[value])
                arguments.append(read_as[value])
            else:
                arguments.append(self._new_tensor(number, value))
                self.inputs[arguments[-1]] = self.seen.inside(number, value)
        for value in part.outputs:
            index = written_as[value] if value in written_as else self._new_tensor(number, value)
            arguments.append(index)
            self.written[index] = None
            self.zero_points[index] = payload.values[value].quantization.get("zero_point", 0)
            if value not in written_as or number == self.numbers[-1]:
                self.needed.add(index)
        self.keys += part.keys
        self.method.delegates.append(replace(delegate, payload=part.payload))
        return replace(call, delegate=len(self.method.delegates) - 1, args=tuple(arguments))

    def _new_tensor(self, number: int, value: int) -> int:
        """Add a tensor for a value that was inside the payload, at the end of the memory plan."""
        example = self.seen.inside(number, value)
        reserved, size, *others = self.method.arena_sizes
        offset = size + -size % _ALIGNMENT
        self.method.arena_sizes = (reserved, offset + example.nbytes + _OVERREAD_BYTES, *others)
        order = tuple(range(example.dim()))
        self.method.values.append(
            Tensor(dtype_of(example.dtype), tuple(example.shape), order, placement=Placement(1, offset))
        )
        return len(self.method.values) - 1

    def _outputs(self) -> list[int]:
        """List the probe's outputs. A view has no memory of its own to return, so the tensor under it stands in."""
        views: set[int] = set()
        for number in reversed(self.numbers):
            instruction, access = self.method.instructions[number], self.cutter.accesses[number]
            if isinstance(instruction, KernelCall) and instruction.name == VIEW:
                views.update(access.writes)
                if not self.needed.isdisjoint(access.writes):
                    self.needed.add(access.sources[0])
        tensors = [index for index in self.written if isinstance(self.method.values[index], Tensor)]
        return [index for index in tensors if index not in views and (index in self.needed or self._is_state(index))]

    def _is_state(self, index: int) -> bool:
        value = self.method.values[index]
        return isinstance(value, Tensor) and value.placement in self.cutter.state_places
