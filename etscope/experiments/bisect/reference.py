"""Run a program on the reference runtime: to see every value, or with each result shaken as rounding could shake it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from etscope.backends.xnnpack import numbers
from etscope.backends.xnnpack.execution import XnnpackBackend, intercepting
from etscope.backends.xnnpack.payload import PayloadNode, Value
from etscope.experiments.bisect.steps import Steps
from etscope.extensions.extensions import Extensions
from etscope.inspector.numerics.replay import Spool
from etscope.ops import kinds
from etscope.program import model
from etscope.runtime.kernels import Step
from etscope.runtime.loading import Program
from etscope.runtime.method import Method
from etscope.runtime.preparation import Prepared, Resources
from etscope.runtime.signature import flatten
from etscope.targets import capturing

# How far a sound kernel's result may be from the exact one, as a part of it: sums in another order, and approximations.
_NOISE = {torch.float64: 1e-12, torch.float32: 4e-6, torch.float16: 2e-3, torch.bfloat16: 1e-2}
_NOISE_IN_XNNPACK = {"fp16": _NOISE[torch.float16], "bf16": _NOISE[torch.bfloat16]}
_STEPS_OF_NOISE = 0.5  # Before a value is quantized, so that a quarter of them fall the other way.
_DYNAMIC_STEPS = 255
_MOVING_NODES = ("StaticTranspose", "StaticReshape", "StaticSlice", "StaticConstantPad", "Copy", "Concatenate")

Wrapper = Callable[[Prepared, int, Step | None], Step | None]


class Reference:
    """One load of a program."""

    def __init__(self, program: model.Program, extensions: Extensions, around: Wrapper | None = None) -> None:
        self._program = Program(program, Resources(program.name, program.named_data, extensions, around_step=around))
        self._methods: dict[str, Method] = {}

    def run(self, calls: Sequence[capturing.Step]) -> list[list[Any]]:
        """Each call's outputs."""
        for name in dict.fromkeys(call.method for call in calls):
            if name not in self._methods:
                self._methods[name] = self._program.load_method(name, fold_constants=False)
        return [self._methods[call.method].execute(call.inputs) for call in calls]


@dataclass
class Seen:
    """The values of one call. Tensors wait on disk."""

    spool: Spool
    _before: dict[tuple[int, int], Callable[[], Any]] = field(default_factory=dict)
    _inside: dict[tuple[int, int], Callable[[], Any]] = field(default_factory=dict)
    _instruction: int | None = None  # The one that is running, in the call that is watched.

    @classmethod
    def of(
        cls, program: model.Program, steps: Steps, calls: Sequence[capturing.Step], extensions: Extensions, spool: Spool
    ) -> "Seen":
        """Of the last of `calls`."""
        seen = cls(spool)
        is_watched = False

        def inside(node: PayloadNode, value: Value, result: torch.Tensor) -> torch.Tensor:
            if is_watched and value.scheme != "dynamic":
                seen.keep_inside(node.outputs[0], numbers.to_stored(value, result))
            return result

        def around(prepared: Prepared, number: int, step: Step | None) -> Step:
            def watched() -> None:
                if is_watched:
                    seen.keep_before(prepared, steps.span_of[number], number)
                if step:
                    step()

            return watched

        reference = Reference(program, extensions + Extensions(backends=[intercepting(inside)]), around)
        reference.run(calls[:-1])
        is_watched = True
        reference.run(calls[-1:])
        return seen

    def before(self, instruction: int, index: int) -> Any:
        """One of the values that the instruction reads."""
        return self._before[instruction, index]()

    def inside(self, instruction: int, value: int) -> torch.Tensor:
        """One of its payload's values, in the type that XNNPACK stores."""
        return self._inside[instruction, value]()

    def keep_before(self, prepared: Prepared, span: range, number: int) -> None:
        self._instruction = number
        for index in (index for each in span for index in prepared.accesses[each].reads):
            spec, value = prepared.method.values[index], prepared.memory.values[index]
            if (span.start, index) not in self._before and not (isinstance(spec, model.Tensor) and spec.is_constant):
                is_tensor = isinstance(value, torch.Tensor) and value.numel()
                self._before[span.start, index] = self.spool.park(value) if is_tensor else partial(_itself, value)

    def keep_inside(self, value: int, tensor: torch.Tensor) -> None:
        assert self._instruction is not None
        self._inside[self._instruction, value] = self.spool.park(tensor)


def _itself(value: Any) -> Any:
    return value


class Shaking:
    """Seeded noise of the size that sound kernels add."""

    def __init__(self, program: model.Program, extensions: Extensions) -> None:
        self._generator = torch.Generator().manual_seed(0)
        shaking = Extensions(backends=[intercepting(self._shaken_in_xnnpack)])
        self._load = partial(Reference, program, extensions + shaking, self._around)

    def run(self, calls: Sequence[capturing.Step]) -> list[list[Any]]:
        """From the initial state, with new noise each time."""
        shaken = [capturing.Step(call.method, list(map(self._shaken, flatten(call.inputs)))) for call in calls]
        return self._load().run(shaken)

    def _around(self, prepared: Prepared, number: int, step: Step | None) -> Step | None:
        call = prepared.method.instructions[number]
        if isinstance(call, model.DelegateCall):
            # XNNPACK's results are shaken node by node.
            needs_noise = prepared.method.delegates[call.delegate].backend != XnnpackBackend.id
        elif isinstance(call, model.KernelCall):
            needs_noise = not call.is_primitive and call.operator not in kinds.COPIES
        else:
            needs_noise = False
        if step is None or not needs_noise:
            return step

        def shaken() -> None:
            step()
            for result in (prepared.memory.values[index] for index in prepared.accesses[number].writes):
                if isinstance(result, torch.Tensor) and result.dtype in _NOISE:
                    result.copy_(self._shaken(result))

        return shaken

    def _shaken(self, value: Any, size: float | None = None) -> Any:
        """Whole numbers stay, since they are mostly masks and counts, which every kernel gets exactly."""
        if not isinstance(value, torch.Tensor) or value.dtype not in _NOISE:
            return value
        wide = value.double() if value.dtype == torch.float64 else value.float()
        moved = wide * (1 + (size or _NOISE[value.dtype]) * self._noise(value))
        return torch.where(wide == wide.round(), value, moved.to(value.dtype))

    def _shaken_in_xnnpack(self, node: PayloadNode, value: Value, result: torch.Tensor) -> torch.Tensor:
        if node.kind.startswith(_MOVING_NODES):
            return result
        if value.scheme == "tensor":
            return result + _STEPS_OF_NOISE * value.quantization["scale"] * self._noise(result)
        if value.scheme == "dynamic" and result.numel():
            step = (result.amax(-1, keepdim=True) - result.amin(-1, keepdim=True)) / _DYNAMIC_STEPS
            return result + _STEPS_OF_NOISE * step * self._noise(result)
        return self._shaken(result, _NOISE_IN_XNNPACK.get(value.dtype))

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.rand(like.shape, generator=self._generator) * 2 - 1
