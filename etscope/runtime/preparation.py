"""Everything that is done once, when a method is loaded: find operators and backends, fold constants, bind steps."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from etscope.errors import EtscopeError, ExecutionError, UsageError
from etscope.etdump import trace as names
from etscope.extensions.backend_rules import OptionValues, check_options
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.program import model
from etscope.program.call_events import CALL_EVENTS
from etscope.program.dataflow import VIEW, Access, accesses, constant_instructions
from etscope.program.model import DelegateCall, Free, KernelCall, Move, Tensor
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.kernels import KernelBinder, Step, find_operator
from etscope.runtime.memory import Memory
from etscope.runtime.tracer import Labels, Tracer
from etscope.tensors.torch_bridge import torch_dtype


@dataclass
class Resources:
    """What a program's methods run with."""

    name: str
    named_data: Mapping[str, memoryview]
    extensions: Extensions = NO_EXTENSIONS

    def backend(self, backend_id: str) -> type[Backend] | None:
        return self.extensions.find("execution", backend_id)


def dim_orders(method: model.Method, call: DelegateCall) -> list[tuple[int, ...]]:
    return [value.dim_order if isinstance(value := method.values[index], Tensor) else () for index in call.args]


class Prepared:
    """`steps[i]` runs instruction i; it is None for a jump, and for work that was done at load."""

    def __init__(
        self, method: model.Method, resources: Resources, given: OptionValues, tracer: Tracer | None, fold: bool
    ) -> None:
        self.method, self._resources, self._tracer = method, resources, tracer
        self.accesses = accesses(method)
        self._operators = {
            call.full_name: find_operator(call, resources.extensions.operators)
            for call in method.instructions
            if isinstance(call, KernelCall)
        }
        found = {delegate.backend: resources.backend(delegate.backend) for delegate in method.delegates}
        self._require_everything(found)
        self.backends = {backend_id: backend for backend_id, backend in found.items() if backend}
        self.options = {
            backend.name: check_options(backend.name, backend.options, {}) for backend in self.backends.values()
        }
        self.set_options(given)
        with self.blaming(None):
            self.memory = Memory(method, resources.named_data)
        self.folded_bytes = 0
        self.labels = Labels(
            [CALL_EVENTS[type(each)] for each in method.instructions], [None] * len(method.instructions)
        )
        self._writes = Counter(index for access in self.accesses for index in access.writes)
        self._writes.update(method.inputs)
        self._rebound = {index for index in self._writes if not self.memory.is_pinned(index)}
        self._rebound |= {each.target for each in method.instructions if isinstance(each, Move)}
        self._folded = constant_instructions(method) if fold else set()
        self._binder = KernelBinder(method, self.memory, self._rebound)
        self.steps: list[Step | None] = []
        for number, access in enumerate(self.accesses):
            with self.blaming(number):
                for index, source in zip(access.reads, access.sources, strict=True):
                    if index != source:
                        self.memory.follow(index, source)
                self.steps.append(self._step(number, access))

    def set_options(self, given: OptionValues) -> None:
        """All are checked before any is changed."""
        by_name = {key: backend for backend in self.backends.values() for key in (backend.id, backend.name)}
        checked = {}
        for name, values in given.items():
            if name not in by_name:
                uses = f"It uses: {', '.join(self.options)}." if self.options else "It uses no backend."
                raise UsageError(
                    self._resources.name, f"method {self.method.name} has no backend {name} to take options", uses
                )
            backend = by_name[name]
            check_options(backend.name, backend.options, values)
            checked[backend.name] = values
        for name, values in checked.items():
            self.options[name].update(values)

    @contextmanager
    def blaming(self, number: int | None) -> Iterator[None]:
        try:
            yield
        except EtscopeError:
            raise
        except Exception as error:
            raise self.failure(number, error) from error

    def failure(self, number: int | None, error: Exception) -> ExecutionError:
        where = (
            f"method {self.method.name}"
            if number is None
            else f"instruction {number} of {self.method.name} ({self.describe(number)})"
        )
        reason = (str(error).strip().splitlines() or [type(error).__name__])[0]
        remedy = "Check the inputs and the options; if they are right, export the program again."
        return ExecutionError(self._resources.name, f"{where} failed: {reason}", remedy)

    def describe(self, number: int) -> str:
        instruction = self.method.instructions[number]
        if isinstance(instruction, DelegateCall):
            return self.method.delegates[instruction.delegate].backend
        return instruction.full_name if isinstance(instruction, KernelCall) else type(instruction).__name__

    def _require_everything(self, backends: Mapping[str, Any]) -> None:
        weights = [
            value.name
            for value in self.method.values
            if isinstance(value, Tensor) and value.external and value.name not in self._resources.named_data
        ]
        missing = {
            "backends": (
                [name for name, found in backends.items() if found is None],
                "Run it on a runtime that has the backend, or install a package that provides it.",
            ),
            "operators": (
                [name for name, found in self._operators.items() if found is None],
                "Register custom operators with torch.library, or pass them as `operators=`.",
            ),
            "external weights": (weights[:3] + ["..."] * (len(weights) > 3), "Pass the .ptd file with --data."),
        }
        if lacking := {what: entry for what, entry in missing.items() if entry[0]}:
            cause = "; ".join(f"{what} {', '.join(items)}" for what, (items, _) in lacking.items())
            remedy = " ".join(remedy for _, remedy in lacking.values())
            raise ExecutionError(
                self._resources.name,
                f"method {self.method.name} needs what the reference runtime lacks: {cause}",
                remedy,
            )

    def _step(self, number: int, access: Access) -> Step | None:
        instruction, values = self.method.instructions[number], self.memory.values
        if isinstance(instruction, KernelCall):
            return self._kernel(number, instruction, access)
        if isinstance(instruction, DelegateCall):
            return self._delegate(number, instruction, access)
        if isinstance(instruction, Move):
            return lambda: values.__setitem__(instruction.target, values[instruction.source])
        if isinstance(instruction, Free) and instruction.value in self._rebound:
            return partial(values.__setitem__, instruction.value, None)
        return None

    def _kernel(self, number: int, call: KernelCall, access: Access) -> Step | None:
        kernel = self._binder.bind(call, access, self._operators[call.full_name])
        once = bool(access.writes) and all(self._writes[index] == 1 for index in access.writes)
        folds = number in self._folded
        if not call.is_primitive:
            self.labels.natives[number] = (
                names.NATIVE_PREFIX
                + call.full_name.removeprefix("aten::").rpartition("::")[2]
                + names.FOLDED_SUFFIX * folds
            )
        if folds:
            for index, result in zip(access.writes, kernel.compute(), strict=True):
                spec = self.method.values[index]
                if isinstance(spec, Tensor):
                    result = result.to(torch_dtype(spec.dtype))
                    self.folded_bytes += 0 if result._is_view() else result.nbytes
                self.memory.hold(index, result)
        elif (
            call.name == VIEW
            and once
            and self._rebound.isdisjoint(access.reads)
            and self.memory.values[access.reads[0]].is_contiguous()
        ):
            kernel.step()  # The view of a tensor that never moves is always the same object.
        else:
            return kernel.step
        self._rebound.difference_update(access.writes)
        return None

    def _delegate(self, number: int, call: DelegateCall, access: Access) -> Step:
        delegate, memory = self.method.delegates[call.delegate], self.memory
        backend = self.backends[delegate.backend]()
        context = Context(
            self.options[backend.name],
            self._resources.named_data,
            delegate.compile_specs,
            self._tracer,
            number,
            dim_orders(self.method, call),
        )
        backend.init(delegate.payload, context)

        def step() -> None:
            outputs = backend.execute([memory.values[index] for index in access.reads], context)
            if len(outputs) != len(access.writes):
                raise ValueError(
                    f"the backend gave {len(outputs)} outputs, and the program expects {len(access.writes)}"
                )
            # An output may be a view of an input whose memory the plan gives to another output.
            outputs = [
                each.clone() if len(outputs) > 1 and isinstance(each, torch.Tensor) and each._is_view() else each
                for each in outputs
            ]
            for index, output in zip(access.writes, outputs, strict=True):
                memory.store(index, output)

        return step
