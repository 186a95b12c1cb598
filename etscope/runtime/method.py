"""A loaded method, and the loop that runs its instructions."""

from collections.abc import Iterator
from typing import Any

import torch

from etscope.errors import EtscopeError
from etscope.etdump import trace as names
from etscope.etdump.trace import Origin
from etscope.extensions.backend_rules import OptionValues
from etscope.program import model
from etscope.program.model import DelegateCall, JumpIfFalse, KernelCall, Tensor
from etscope.runtime.preparation import Prepared, Resources
from etscope.runtime.signature import check_values, flatten
from etscope.runtime.tracer import Block, Tracer

MAX_INSTRUCTIONS_PER_RUN = 10_000_000


class Method:
    """One instance of a program's method, with its own memory, state and backend options."""

    def __init__(
        self, method: model.Method, resources: Resources, options: OptionValues, tracer: Tracer | None, fold: bool
    ) -> None:
        self.name, self._subject, self._tracer = method.name, resources.name, tracer
        self._jumps = {number: each for number, each in enumerate(method.instructions) if isinstance(each, JumpIfFalse)}
        self._number = 0
        if tracer is None:
            with torch.no_grad():
                self._prepared = Prepared(method, resources, options, None, fold)
            return
        with tracer._block(names.LOAD_BLOCK) as block, torch.no_grad():
            start = tracer.clock()
            self._prepared = Prepared(method, resources, options, tracer, fold)
            end = tracer.clock()
            block.events += [
                (0, name, Origin.RUNTIME, 0, b"", start, end) for name in (names.INIT_METHOD, names.LOAD_METHOD)
            ]
            block.allocations += [(f"arena {number}", size) for number, size in enumerate(method.arena_sizes) if size]
            block.allocations += [("folded constants", self._prepared.folded_bytes)] * bool(self._prepared.folded_bytes)

    @property
    def backend_options(self) -> dict[str, dict[str, Any]]:
        """A copy of the options in force, defaults included."""
        return {name: dict(values) for name, values in self._prepared.options.items()}

    def set_backend_options(self, options: OptionValues) -> None:
        """Change some options for the runs that follow; the rest stay as they are."""
        self._prepared.set_options(options)

    def execute(self, inputs: Any = ()) -> list[Any]:
        """Run once. Nested inputs are flattened, and the outputs are a flat list of copies."""
        method, memory, given = self._prepared.method, self._prepared.memory, flatten(inputs)
        check_values(method, method.inputs, given, self._subject)
        with torch.no_grad():
            for index, value in zip(method.inputs, given, strict=True):
                if isinstance(method.values[index], Tensor):
                    memory.store(index, value)
            try:
                if self._tracer is None:
                    self._run()
                else:
                    with self._tracer._block(names.RUN_BLOCK, self._prepared.labels) as block:
                        self._run_traced(self._tracer, block)
            except EtscopeError:
                raise
            except Exception as error:
                raise self._prepared.failure(self._number, error) from error
            outputs = [memory.read(index) for index in method.outputs]
            return [value.clone() if isinstance(value, torch.Tensor) else value for value in outputs]

    def _path(self) -> Iterator[int]:
        """The instructions to run, following jumps."""
        values, number = self._prepared.memory.values, 0
        for _ in range(MAX_INSTRUCTIONS_PER_RUN):
            if number == len(self._prepared.steps):
                return
            yield number
            jump = self._jumps.get(number)
            condition = values[jump.condition] if jump else True
            taken = not (condition.all() if isinstance(condition, torch.Tensor) else condition)
            number = jump.destination if jump and taken else number + 1
        raise ValueError(
            f"the run has taken {MAX_INSTRUCTIONS_PER_RUN:,} instructions, so it is taken for an endless loop"
        )

    def _run(self) -> None:
        steps, number = self._prepared.steps, 0
        try:
            for number in self._path() if self._jumps else range(len(steps)):
                if step := steps[number]:
                    step()
        finally:
            self._number = number

    def _run_traced(self, tracer: Tracer, block: Block) -> None:
        steps, clock, stamp, capturing, number = (
            self._prepared.steps,
            tracer.clock,
            block.stamps.append,
            tracer.tensors == "all",
            0,
        )
        path = _recorded(self._path(), block.path) if self._jumps else range(len(steps))
        block.path = block.path if self._jumps else path
        stamp(clock())
        try:
            for number in path:
                if step := steps[number]:
                    step()
                if capturing:
                    self._capture(tracer, number)
                stamp(clock())
        finally:
            self._number = number
        block.events.append((len(block.stamps) - 1, names.WHOLE_RUN, Origin.RUNTIME, 0, b"", block.stamps[0], clock()))
        for index in self._prepared.method.outputs if tracer.tensors != "off" else ():
            tracer._log_value(0, self._prepared.memory.read(index), is_output=True)

    def _capture(self, tracer: Tracer, number: int) -> None:
        """As the real runtime does: an operator's results, and all the arguments of a delegate."""
        prepared = self._prepared
        instruction, values = prepared.method.instructions[number], prepared.memory.values
        if isinstance(instruction, DelegateCall):
            logged = [values[index] for index in instruction.args]
        elif isinstance(instruction, KernelCall) and not instruction.is_primitive:
            logged = [values[index] for index in prepared.accesses[number].writes]
        else:
            return
        for value in logged if tracer._wants(number, prepared.describe(number)) else ():
            tracer._log_value(number, value)


def _recorded(path: Iterator[int], taken: list[int]) -> Iterator[int]:
    for number in path:
        taken.append(number)
        yield number
