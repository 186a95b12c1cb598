"""A method as a row of steps: the smallest pieces that can be run alone."""

from dataclasses import dataclass, replace
from itertools import pairwise

from etscope.backends.xnnpack.cutting import can_cut, separable_nodes
from etscope.backends.xnnpack.execution import XnnpackBackend
from etscope.backends.xnnpack.payload import XnnpackPayload, read_payload
from etscope.capture.opening import Capture
from etscope.program.cutting import cut_points
from etscope.program.model import DelegateCall, KernelCall, Method, Program, Tensor, Value


@dataclass(frozen=True)
class ProbeStep:
    """An operator, a node of an XNNPACK payload, another delegate's call, or a whole branch or loop."""

    instructions: range
    node: int | None = None

    @property
    def instruction(self) -> int:
        return self.instructions.start


class ProbeSteps:
    def __init__(self, method: Method) -> None:
        self.method = method
        self.payloads: dict[int, XnnpackPayload] = {}  # Those that can be cut, by instruction.
        self.all: list[ProbeStep] = []
        self.span_of: dict[int, range] = {}  # By instruction.
        for span in (range(*ends) for ends in pairwise(cut_points(method))):
            self.span_of |= dict.fromkeys(span, span)
            self.all += self._steps_in(span)

    def is_delegate_call(self, step: ProbeStep) -> bool:
        return isinstance(self.method.instructions[step.instruction], DelegateCall)

    def _steps_in(self, span: range) -> list[ProbeStep]:
        if len(span) > 1:
            return [ProbeStep(span)]
        instruction = self.method.instructions[span.start]
        if not isinstance(instruction, DelegateCall):
            return [ProbeStep(span)] if isinstance(instruction, KernelCall) and not instruction.is_primitive else []
        delegate = self.method.delegates[instruction.delegate]
        if delegate.backend == XnnpackBackend.id and can_cut(payload := read_payload(delegate.payload)):
            self.payloads[span.start] = payload
            return [ProbeStep(span, node) for node in separable_nodes(payload)]
        return [ProbeStep(span)]


def with_weights_inside(capture: Capture) -> Program:
    """Embed the external weights, so that any part of the program runs with no other file."""
    program = capture.require_program("bisect")
    named_data = capture.named_data

    def inside(value: Value) -> Value:
        if isinstance(value, Tensor) and value.external and value.name in named_data:
            return replace(value, data=named_data[value.name], external=False)
        return value

    methods = {
        name: replace(method, values=list(map(inside, method.values))) for name, method in program.methods.items()
    }
    return replace(program, methods=methods, named_data=named_data)
