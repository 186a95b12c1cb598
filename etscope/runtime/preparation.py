"""What is done once, when a method is loaded: lay out memory, fold constants, start backends, bind steps."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from etscope.errors import EtscopeError, UsageError
from etscope.etdump import trace as names
from etscope.extensions.backend_rules import OptionValues, check_options
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.program import model
from etscope.program.call_events import CALL_EVENTS
from etscope.program.dataflow import VIEW, Access, accesses, constant_instructions, sharing_memory_with, tensors_among
from etscope.program.failures import REFERENCE_RUNTIME, Failure, RunError, run_error
from etscope.program.model import DelegateCall, Free, KernelCall, Move, Tensor
from etscope.runtime.delegates import Context
from etscope.runtime.kernels import BoundKernel, KernelBinder, Step
from etscope.runtime.memory import Memory, SharedArena
from etscope.runtime.operators import mutated_parameters
from etscope.runtime.recorder import Labels
from etscope.runtime.requirements import find_requirements
from etscope.runtime.torch_internals import is_view
from etscope.runtime.tracer import Tracer
from etscope.tensors.torch_bridge import torch_dtype

_log = logging.getLogger(__name__)


@dataclass
class Resources:
    """What a program's methods run with."""

    name: str  # The program's, for errors.
    named_data: Mapping[str, memoryview]
    extensions: Extensions = NO_EXTENSIONS
    shared_arena: SharedArena | None = None  # For a method that shares its state with others.
    around_step: Callable[["PreparedMethod", int, Step | None], Step | None] | None = (
        None  # Gives each one's replacement.
    )


def dim_orders(method: model.Method, call: DelegateCall) -> list[tuple[int, ...]]:
    """Return the dimension order of each of a delegate's arguments. It is empty for one that is no tensor."""
    arguments = [method.values[index] for index in call.args]
    return [value.dim_order if isinstance(value, Tensor) else () for value in arguments]


class PreparedMethod:
    """`steps[i]` runs instruction i; it is None for a jump, and for work that was done at load."""

    def __init__(
        self, method: model.Method, resources: Resources, options: OptionValues, tracer: Tracer | None, fold: bool
    ) -> None:
        self.method = method
        self.accesses = accesses(method)
        self._resources = resources
        self._tracer = tracer
        self._required = find_requirements(resources.name, method, resources.named_data, resources.extensions)
        self.options = {
            backend.name: check_options(backend.name, backend.options, {})
            for backend in self._required.backends.values()
        }
        self.set_options(options)
        with self._blaming(None):
            mutated = self._mutated_values()
        self._folded = constant_instructions(method, mutated) if fold else set()
        self._folded_bytes = 0
        self.labels = _labels(method, self._folded)
        self._write_counts = Counter(index for access in self.accesses for index in access.writes)
        self._write_counts.update(method.inputs)
        with torch.no_grad():
            with self._blaming(None):
                self.memory = Memory(method, resources.named_data, resources.shared_arena)
            self._rebound = self._rebound_values()
            self._binder = KernelBinder(method, self.memory, self._rebound)
            self.steps = [self._prepare(number, access) for number, access in enumerate(self.accesses)]
        if resources.around_step:
            self.steps = [resources.around_step(self, number, step) for number, step in enumerate(self.steps)]
        _log.debug("Loaded %s: %d instructions, %d folded", method.name, len(self.steps), len(self._folded))

    def set_options(self, given: OptionValues) -> None:
        """All options are checked before any is changed."""
        backends = {key: backend for backend in self._required.backends.values() for key in (backend.id, backend.name)}
        checked = []
        for name, values in given.items():
            if name not in backends:
                cause = f"method {self.method.name} has no backend {name} to take options"
                remedy = f"It uses: {', '.join(self.options)}." if self.options else "It uses no backend."
                raise UsageError(self._resources.name, cause, remedy)
            backend = backends[name]
            check_options(backend.name, backend.options, values)
            checked.append((backend.name, values))
        for name, values in checked:
            self.options[name].update(values)

    def allocations(self) -> dict[str, int]:
        """Return the bytes that loading took, by what they are for."""
        sizes = {f"arena {number}": size for number, size in enumerate(self.method.arena_sizes)}
        sizes["folded constants"] = self._folded_bytes
        return {name: size for name, size in sizes.items() if size}

    def failure(self, number: int | None, error: Exception) -> RunError:
        """Describe `error` as the failure of one instruction, or of the whole method if `number` is None."""
        lines = str(error).strip().splitlines()
        reason = lines[0] if lines else type(error).__name__
        failure = Failure(runtime=REFERENCE_RUNTIME, method=self.method.name, instruction=number, reason=reason)
        remedy = "Check the inputs and the options; if they are right, export the program again."
        return run_error(self._resources.name, self.method, failure, remedy)

    @contextmanager
    def _blaming(self, number: int | None) -> Iterator[None]:
        try:
            yield
        except EtscopeError:
            raise
        except Exception as error:
            raise self.failure(number, error) from error

    def _mutated_values(self) -> set[int]:
        """Return the values that an operator changes in place, besides its results."""
        parameters = {name: mutated_parameters(operator) for name, operator in self._required.operators.items()}
        arguments = []
        for call in self.method.instructions:
            if isinstance(call, KernelCall) and call.operator.namespace != "aten":
                arguments += [call.args[position] for position in parameters[call.full_name].values()]
        mutated = sharing_memory_with(self.method, tuple(arguments))
        if any(tensor.is_constant for tensor in tensors_among(self.method, tuple(mutated))):
            raise ValueError("a custom operator writes to a constant")
        return mutated

    def _rebound_values(self) -> set[int]:
        """Return the values that become another object from run to run, which a step must look up each time."""
        unpinned = {index for index in self._write_counts if not self.memory.is_pinned(index)}
        moved_to = {move.target for move in self.method.instructions if isinstance(move, Move)}
        return unpinned | moved_to

    def _prepare(self, number: int, access: Access) -> Step | None:
        with self._blaming(number):
            for index, source in zip(access.reads, access.sources, strict=True):
                if index != source:
                    self.memory.follow(index, source)
            return self._step(number, access)

    def _step(self, number: int, access: Access) -> Step | None:
        instruction = self.method.instructions[number]
        values = self.memory.values
        if isinstance(instruction, KernelCall):
            return self._kernel_step(number, instruction, access)
        if isinstance(instruction, DelegateCall):
            return self._delegate_step(number, instruction, access)
        if isinstance(instruction, Move):
            return partial(_move, values, instruction)
        if isinstance(instruction, Free) and instruction.value in self._rebound:
            return partial(values.__setitem__, instruction.value, None)
        return None

    def _kernel_step(self, number: int, call: KernelCall, access: Access) -> Step | None:
        kernel = self._binder.bind(call, access, self._required.operators[call.full_name])
        if number in self._folded:
            self._fold(kernel, access)
        elif self._is_fixed_view(call, access):
            kernel.step()
        else:
            return kernel.step
        # Its results are now the same objects in every run, which later steps can rely on.
        self._rebound.difference_update(access.writes)
        return None

    def _fold(self, kernel: BoundKernel, access: Access) -> None:
        for index, result in zip(access.writes, kernel.compute(), strict=True):
            spec = self.method.values[index]
            if isinstance(spec, Tensor):
                result = result.to(torch_dtype(spec.dtype))
                if not is_view(result):
                    self._folded_bytes += result.nbytes
            self.memory.hold(index, result)

    def _is_fixed_view(self, call: KernelCall, access: Access) -> bool:
        """The view of a tensor that never moves need only be made once."""
        if call.name != VIEW or not access.writes:
            return False
        written_once = all(self._write_counts[index] == 1 for index in access.writes)
        if not written_once or not self._rebound.isdisjoint(access.reads):
            return False
        return self.memory.values[access.reads[0]].is_contiguous()  # Reshaping any other may copy it.

    def _delegate_step(self, number: int, call: DelegateCall, access: Access) -> Step:
        delegate = self.method.delegates[call.delegate]
        memory = self.memory
        backend = self._required.backends[delegate.backend]()
        context = Context(
            options=self.options[backend.name],
            named_data=self._resources.named_data,
            compile_specs=delegate.compile_specs,
            tracer=self._tracer,
            instruction=number,
            dim_orders=dim_orders(self.method, call),
        )
        backend.init(delegate.payload, context)
        expected = len(access.writes)

        def step() -> None:
            outputs = backend.execute([memory.values[index] for index in access.reads], context)
            if len(outputs) != expected:
                raise ValueError(f"the backend gave {len(outputs)} outputs, and the program expects {expected}")
            if expected > 1:
                # An output may be a view of an input whose memory the plan gives to another output.
                outputs = [_copied_if_view(output) for output in outputs]
            for index, output in zip(access.writes, outputs, strict=True):
                memory.store(index, output)

        return step


def _move(values: list[Any], move: Move) -> None:
    values[move.target] = values[move.source]


def _copied_if_view(value: Any) -> Any:
    return value.clone() if isinstance(value, torch.Tensor) and is_view(value) else value


def _labels(method: model.Method, folded: set[int]) -> Labels:
    return Labels(
        calls=[CALL_EVENTS[type(instruction)] for instruction in method.instructions],
        natives=[_kernel_label(call, number in folded) for number, call in enumerate(method.instructions)],
    )


def _kernel_label(instruction: model.Instruction, is_folded: bool) -> str | None:
    """Name the kernel's event as the real runtime does, with no namespace."""
    if not isinstance(instruction, KernelCall) or instruction.is_primitive:
        return None
    label = names.NATIVE_PREFIX + instruction.full_name.rpartition("::")[2]
    return label + names.FOLDED_SUFFIX if is_folded else label
