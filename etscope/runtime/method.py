"""A loaded method, and the loop that runs its instructions."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from etscope.errors import EtscopeError
from etscope.etdump import trace as names
from etscope.extensions.backend_rules import OptionValues
from etscope.program import model
from etscope.program.failures import describe_instruction
from etscope.program.model import DelegateCall, JumpIfFalse, KernelCall, Tensor
from etscope.program.signature import check_values
from etscope.runtime.preparation import PreparedMethod, Resources
from etscope.runtime.recorder import Recorder, RecorderBlock, RecorderEvent
from etscope.runtime.signature import flatten
from etscope.runtime.tracer import Tracer, recorder_of

MAX_INSTRUCTIONS_PER_RUN = 10_000_000  # A damaged program may jump in circles.


class Method:
    """One instance of a program's method, with its own memory, state and backend options.

    Get one from `Program.load_method`.

    Args:
        method: The method as the program stores it.
        resources: The weights, operators and backends that it may use.
        options: Options by backend.
        tracer: Records the load and every run.
        fold: Whether to do the work on constants alone once, now.
    """

    def __init__(
        self, method: model.Method, resources: Resources, options: OptionValues, tracer: Tracer | None, fold: bool
    ) -> None:
        self.name = method.name
        self._program_name = resources.name
        self._recorder = recorder_of(tracer)
        self._jumps = {number: jump for number, jump in enumerate(method.instructions) if isinstance(jump, JumpIfFalse)}
        self._last_instruction = 0  # Where the latest run stopped, which an error names.
        if self._recorder is None:
            self._prepared = PreparedMethod(method, resources, options, tracer, fold)
            return
        with self._recorder.block(names.LOAD_BLOCK) as block:
            start = self._recorder.clock()
            self._prepared = PreparedMethod(method, resources, options, tracer, fold)
            end = self._recorder.clock()
            block.events += [
                RecorderEvent(name=name, start=start, end=end) for name in (names.INIT_METHOD, names.LOAD_METHOD)
            ]
            if self._recorder.logs_allocations:
                block.allocations = self._prepared.allocations()

    @property
    def backend_options(self) -> dict[str, dict[str, Any]]:
        """A copy of the options in force, defaults included."""
        return {name: dict(values) for name, values in self._prepared.options.items()}

    def set_backend_options(self, options: OptionValues) -> None:
        """Change some options for the runs that follow; the rest stay as they are.

        Args:
            options: Such as `{"fused": {"executor": "profiling"}}`. If any is wrong, none is changed.
        """
        self._prepared.set_options(options)

    def execute(self, inputs: Any = ()) -> list[Any]:
        """Run once, and return copies of the outputs as a flat list.

        Args:
            inputs: Tensors, arrays and scalars in the method's order. Nested ones are flattened.
        """
        method = self._prepared.method
        memory = self._prepared.memory
        given = flatten(inputs)
        check_values(method, method.inputs, given, self._program_name)
        with torch.no_grad():
            for index, value in zip(method.inputs, given, strict=True):
                if isinstance(method.values[index], Tensor):
                    memory.store(index, value)
            try:
                if self._recorder is None:
                    self._run()
                else:
                    self._run_traced(self._recorder)
            except EtscopeError:
                raise
            except Exception as error:
                raise self._prepared.failure(self._last_instruction, error) from error
            outputs = [memory.read(index) for index in method.outputs]
            return [value.clone() if isinstance(value, torch.Tensor) else value for value in outputs]

    def _run(self) -> None:
        steps = self._prepared.steps
        path = self._follow_jumps() if self._jumps else range(len(steps))
        number = 0
        try:
            for number in path:
                if step := steps[number]:
                    step()
        finally:
            self._last_instruction = number

    def _run_traced(self, recorder: Recorder) -> None:
        with recorder.block(names.RUN_BLOCK, self._prepared.labels) as block:
            self._run_stamping(recorder, block)
            whole_run = RecorderEvent(
                name=names.WHOLE_RUN, start=block.stamps[0], end=recorder.clock(), steps_done=block.steps_done()
            )
            block.events.append(whole_run)
            if recorder.tensors != "off":
                for index in self._prepared.method.outputs:
                    recorder.log_value(0, self._prepared.memory.read(index), is_output=True)

    def _run_stamping(self, recorder: Recorder, block: RecorderBlock) -> None:
        """Run with one reading of the clock between instructions. All else is looked up before the first."""
        steps = self._prepared.steps
        path = self._path_noted_in(block)
        capturing = recorder.tensors == "all"
        clock = recorder.clock
        stamp = block.stamps.append
        number = 0
        stamp(clock())
        try:
            for number in path:
                if step := steps[number]:
                    step()
                if capturing:
                    self._capture(recorder, number)
                stamp(clock())
        finally:
            self._last_instruction = number

    def _path_noted_in(self, block: RecorderBlock) -> Iterable[int]:
        if not self._jumps:
            block.path = range(len(self._prepared.steps))
            return block.path
        taken: list[int] = []
        block.path = taken
        return _noting(self._follow_jumps(), taken)

    def _follow_jumps(self) -> Iterator[int]:
        """Yield the instructions to run. Each must have run before the next is asked for."""
        values = self._prepared.memory.values
        end = len(self._prepared.steps)
        number = 0
        for _ in range(MAX_INSTRUCTIONS_PER_RUN):
            if number == end:
                return
            yield number
            jump = self._jumps.get(number)
            if jump and not _is_true(values[jump.condition]):
                number = jump.destination
            else:
                number += 1
        raise ValueError(
            f"the run has taken {MAX_INSTRUCTIONS_PER_RUN:,} instructions, so it is taken for an endless loop"
        )

    def _capture(self, recorder: Recorder, number: int) -> None:
        """Log an operator's results, or all the arguments of a delegate, as the real runtime does."""
        prepared = self._prepared
        instruction = prepared.method.instructions[number]
        if isinstance(instruction, DelegateCall):
            indices = instruction.args
        elif isinstance(instruction, KernelCall) and not instruction.is_primitive:
            indices = prepared.accesses[number].writes
        else:
            return
        if recorder.wants_tensors_of(number, describe_instruction(prepared.method, number)):
            for index in indices:
                recorder.log_value(number, prepared.memory.values[index])


def _is_true(condition: Any) -> bool:
    return bool(condition.all() if isinstance(condition, torch.Tensor) else condition)


def _noting(path: Iterator[int], taken: list[int]) -> Iterator[int]:
    for number in path:
        taken.append(number)
        yield number
