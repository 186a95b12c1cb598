"""Run a program on the reference runtime: to see every value, or as a trial of rounding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from etscope.accuracy.rounding import ROUNDED_ANEW, Nudger
from etscope.backends.xnnpack import numbers
from etscope.backends.xnnpack.execution import XnnpackBackend, intercepting
from etscope.backends.xnnpack.payload import PayloadNode, PayloadValue
from etscope.experiments.bisect.steps import ProbeSteps
from etscope.extensions.extensions import Extensions
from etscope.inspector.numerics.replay import Spool
from etscope.ops import kinds
from etscope.program import model
from etscope.runtime.kernels import Step
from etscope.runtime.loading import Program
from etscope.runtime.method import Method
from etscope.runtime.preparation import PreparedMethod, Resources
from etscope.runtime.signature import flatten
from etscope.targets import capturing

_TERMS = 64  # A program does not say how long each sum is, so all count as this long.
_STORED_AS = {"fp16": torch.float16, "bf16": torch.bfloat16}
_DYNAMIC_STEPS = 255
_MOVING_NODES = ("StaticTranspose", "StaticReshape", "StaticSlice", "StaticConstantPad", "Copy", "Concatenate")

Wrapper = Callable[[PreparedMethod, int, Step | None], Step | None]


class ReferenceLoad:
    """One load of a program."""

    def __init__(self, program: model.Program, extensions: Extensions, around: Wrapper | None = None) -> None:
        self._program = Program(program, Resources(program.name, program.named_data, extensions, around_step=around))
        self._methods: dict[str, Method] = {}

    def run(self, calls: Sequence[capturing.Step]) -> list[list[Any]]:
        """Return each call's outputs."""
        for name in dict.fromkeys(call.method for call in calls):
            if name not in self._methods:
                self._methods[name] = self._program.load_method(name, fold_constants=False)
        return [self._methods[call.method].execute(call.inputs) for call in calls]


@dataclass
class WatchedValues:
    """The values of one call. Tensors wait on disk."""

    spool: Spool
    _before: dict[tuple[int, int], Callable[[], Any]] = field(default_factory=dict)
    _inside: dict[tuple[int, int], Callable[[], Any]] = field(default_factory=dict)
    _instruction: int | None = None  # The one that is running, in the call that is watched.

    @classmethod
    def of(
        cls,
        program: model.Program,
        steps: ProbeSteps,
        calls: Sequence[capturing.Step],
        extensions: Extensions,
        spool: Spool,
    ) -> "WatchedValues":
        """Run the calls, and keep the values of the last one."""
        seen = cls(spool)
        is_watched = False

        def inside(node: PayloadNode, value: PayloadValue, result: torch.Tensor) -> torch.Tensor:
            if is_watched and value.scheme != "dynamic":
                seen.keep_inside(node.outputs[0], numbers.to_stored(value, result))
            return result

        def around(prepared: PreparedMethod, number: int, step: Step | None) -> Step:
            def watched() -> None:
                if is_watched:
                    seen.keep_before(prepared, steps.span_of[number], number)
                if step:
                    step()

            return watched

        reference = ReferenceLoad(program, extensions + Extensions(backends=[intercepting(inside)]), around)
        reference.run(calls[:-1])
        is_watched = True
        reference.run(calls[-1:])
        return seen

    def before(self, instruction: int, index: int) -> Any:
        """Return one of the values that the instruction reads."""
        return self._before[instruction, index]()

    def inside(self, instruction: int, value: int) -> torch.Tensor:
        """Return one of the values in the instruction's payload, in the type that XNNPACK stores."""
        return self._inside[instruction, value]()

    def keep_before(self, prepared: PreparedMethod, span: range, number: int) -> None:
        self._instruction = number
        for index in (index for instruction in span for index in prepared.accesses[instruction].reads):
            spec, value = prepared.method.values[index], prepared.memory.values[index]
            if (span.start, index) not in self._before and not (isinstance(spec, model.Tensor) and spec.is_constant):
                is_tensor = isinstance(value, torch.Tensor) and value.numel()
                self._before[span.start, index] = self.spool.park(value) if is_tensor else partial(_itself, value)

    def keep_inside(self, value: int, tensor: torch.Tensor) -> None:
        assert self._instruction is not None
        self._inside[self._instruction, value] = self.spool.park(tensor)


def _itself(value: Any) -> Any:
    return value


class NudgedLoad:
    """A run of a program with the rounding errors that sound kernels make."""

    def __init__(self, number: int, program: model.Program, extensions: Extensions) -> None:
        self._nudger = Nudger(number)
        nudging = Extensions(backends=[intercepting(self._nudged_in_xnnpack)])
        self._reference = ReferenceLoad(program, extensions + nudging, self._around)

    def run(self, calls: Sequence[capturing.Step]) -> list[list[Any]]:
        return self._reference.run([replace(call, inputs=self._nudged(flatten(call.inputs))) for call in calls])

    def _nudged(self, values: list[Any]) -> list[Any]:
        return [self._nudger.result(value, _TERMS) for value in values]

    def _around(self, prepared: PreparedMethod, number: int, step: Step | None) -> Step | None:
        call = prepared.method.instructions[number]
        if isinstance(call, model.DelegateCall):
            # XNNPACK's results are nudged node by node.
            rounds = prepared.method.delegates[call.delegate].backend != XnnpackBackend.id
        else:
            rounds = isinstance(call, model.KernelCall) and not call.is_primitive and call.operator not in kinds.COPIES
        if step is None or not rounds:
            return step
        adds_to_one = isinstance(call, model.KernelCall) and call.operator in kinds.ADD_TO_ONE

        def nudged() -> None:
            step()
            for result in (prepared.memory.values[index] for index in prepared.accesses[number].writes):
                if isinstance(result, torch.Tensor) and result.is_floating_point():
                    shifted = self._nudger.beside_one(result) if adds_to_one else result
                    result.copy_(self._nudger.result(shifted, _TERMS))

        return nudged

    def _nudged_in_xnnpack(self, node: PayloadNode, value: PayloadValue, result: torch.Tensor) -> torch.Tensor:
        if node.kind.startswith(_MOVING_NODES) or not result.numel():
            return result
        if value.scheme == "tensor":
            return self._nudger.before_quantizing(result, value.quantization["scale"], ROUNDED_ANEW)
        if value.scheme == "dynamic":
            step = (result.amax(-1, keepdim=True) - result.amin(-1, keepdim=True)) / _DYNAMIC_STEPS
            return self._nudger.before_quantizing(result, step, ROUNDED_ANEW)
        if node.kind.endswith("Gelu"):
            result = self._nudger.beside_one(result)
        return self._nudger.result(result, _TERMS, _STORED_AS.get(value.dtype))
