"""Run a `fused` payload."""

from collections.abc import Sequence
from typing import Any

import torch

from etscope.backends.fused import BACKEND_ID, steps
from etscope.backends.fused.compiler import Compiler
from etscope.backends.fused.events import FALLBACK, GUARD, SPECIALIZE
from etscope.backends.fused.payload import FusedPlan, FusedStep, read_plan
from etscope.errors import ExecutionError
from etscope.extensions.backend_rules import Option
from etscope.ops import kinds
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.graph_runner import NodeFunction, Values, compile_node, evaluate, last_uses
from etscope.support.caller import for_caller, hint
from etscope.tensors.torch_bridge import to_torch

_IMAGE_RANK = 4
_Shapes = dict[str, torch.Size]


class FusedBackend(Backend):
    id = BACKEND_ID
    name = "fused"
    options = {
        "executor": Option(
            "simple", "`profiling` specialises for the shapes that it has seen.", choices=("simple", "profiling")
        ),
        "profile_runs": Option(2, "How many runs in a row must have the same shapes first.", minimum=1),
        "allow_compile": Option(False, "Let the inductor fuser generate, compile and load C++."),
    }

    def init(self, payload: memoryview, context: Context) -> None:
        plan = read_plan(payload)
        self._plan = plan
        self._inputs = [port.value.name for port in plan.graph.inputs if not port.target]
        self._constants = _constants(plan)
        self._dead = last_uses(((step.reads, step.outputs) for step in plan.steps), plan.graph.output_names)
        self._general = _general_functions(plan, context.options["allow_compile"])
        # The profiling executor's state.
        self._specialized: list[NodeFunction] = []
        self._signature: list[Any] = []  # The shapes of the latest inputs, or those that it specialised for.
        self._repeats = 0  # How many runs in a row have had that signature.

    def weights(self) -> list[tuple[int | None, torch.Tensor]]:
        return [(None, to_torch(weight)) for weight in self._plan.weights.values()]

    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        if context.options["executor"] == "simple":
            return self._run(self._general, values, context)
        start = context.now()
        signature = [getattr(value, "shape", value) for value in inputs]  # A scalar stands for itself.
        if not self._specialized:
            return self._run_profiling(signature, values, context)
        if signature == self._signature:
            context.log_event(GUARD, start)
            return self._run(self._specialized, values, context)
        context.log_event(FALLBACK, start)
        return self._run(self._general, values, context)

    def _run_profiling(self, signature: list[Any], values: Values, context: Context) -> list[Any]:
        """Run while noting every shape, and specialise once the input shapes have repeated often enough."""
        self._repeats = self._repeats + 1 if signature == self._signature else 1
        self._signature = signature
        shapes = {name: value.shape for name, value in values.items() if isinstance(value, torch.Tensor)}
        outputs = self._run(self._general, values, context, shapes)
        if self._repeats >= context.options["profile_runs"]:
            with context.event(SPECIALIZE):
                self._specialized = [
                    steps.specialized(step, self._constants, shapes) or general
                    for step, general in zip(self._plan.steps, self._general, strict=True)
                ]
        return outputs

    def _run(
        self, functions: list[NodeFunction], values: Values, context: Context, shapes: _Shapes | None = None
    ) -> list[Any]:
        """Run the steps, and add each result's shape to `shapes`, if that is given."""
        remaining = iter(functions)

        def run(step: FusedStep, known: Values) -> Sequence[Any]:
            start = context.now() if context.tracing else 0
            results = next(remaining)(known)
            if context.tracing:
                context.log_event(step.id, start)
            for result in results[: len(step.outputs)] if context.capturing else ():
                context.log_value(step.id, result)
            if shapes is not None:
                shapes.update((name, result.shape) for name, result in zip(step.outputs, results, strict=False))
            return results

        evaluate(self._plan.steps, values, run, self._dead)
        return [values[name] for name in self._plan.graph.output_names]


def _constants(plan: FusedPlan) -> Values:
    """Return the weights, and the results of the nodes that are in no step because they depend on weights alone."""
    constants: Values = {name: to_torch(weight) for name, weight in plan.weights.items()}
    in_steps = {node for step in plan.steps for node in step.nodes}
    for node in plan.graph.nodes:
        if node not in in_steps:
            results = compile_node(node)(constants)
            constants.update(zip(node.outputs, results, strict=False))
        elif node.operator in kinds.CONVOLUTIONS:
            weight = constants.get(node.inputs[1])
            if isinstance(weight, torch.Tensor) and weight.dim() == _IMAGE_RANK:
                # Torch's convolutions are fastest in this layout, and keep it for their outputs.
                constants[node.inputs[1]] = weight.contiguous(memory_format=torch.channels_last)
    return constants


def _general_functions(plan: FusedPlan, allow_compile: bool) -> list[NodeFunction]:
    if not any(step.compiled for step in plan.steps):
        return [steps.general(step) for step in plan.steps]
    if not allow_compile:
        cause = "this program was lowered for inductor, which compiles C++ at load, and that is not allowed"
        remedy = for_caller(
            command=hint(
                "Pass {backend_options=fused.allow_compile=true}, or lower with fuser=fold.", "Lower with fuser=fold."
            ),
            python='Pass backend_options={"fused": {"allow_compile": True}}, or lower with fuser=fold.',
        )
        raise ExecutionError("backend fused", cause, remedy)
    compiler = Compiler(plan.graph.types)
    return [compiler.compile(step) if step.compiled else steps.general(step) for step in plan.steps]
