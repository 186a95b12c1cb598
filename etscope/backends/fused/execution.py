"""Run a `fused` payload."""

from typing import Any

import torch

from etscope.backends.fused import BACKEND_ID, steps
from etscope.backends.fused.events import FALLBACK, GUARD, SPECIALIZE
from etscope.backends.fused.payload import Step, read_plan
from etscope.errors import ExecutionError
from etscope.extensions.backend_rules import Option
from etscope.runtime.delegates import Backend, Context
from etscope.runtime.graph_runner import NodeFunction, Values, compile_node, last_uses
from etscope.tensors.torch_bridge import to_torch, torch_dtype


class FusedBackend(Backend):
    id, name = BACKEND_ID, "fused"
    options = {
        "executor": Option(
            "simple", "`profiling` specialises for the shapes that it has seen.", ("simple", "profiling")
        ),
        "profile_runs": Option(2, "How many runs in a row must have the same shapes first.", minimum=1),
        "allow_compile": Option(False, "Let the inductor fuser generate, compile and load C++."),
    }

    def init(self, payload: memoryview, context: Context) -> None:
        plan = self._plan = read_plan(payload)
        self._inputs = [port.value.name for port in plan.graph.inputs if not port.target]
        self._constants: Values = {name: to_torch(weight) for name, weight in plan.weights.items()}
        stepped = {node for step in plan.steps for node in step.nodes}
        for node in plan.graph.nodes:
            if node not in stepped:
                self._constants.update(zip(node.outputs, compile_node(node)(self._constants), strict=False))
            elif node.op == "convolution" and getattr(self._constants.get(node.inputs[1]), "ndim", 0) == 4:
                # Torch's convolutions are fastest in this layout, and keep it for their outputs.
                self._constants[node.inputs[1]] = self._constants[node.inputs[1]].contiguous(
                    memory_format=torch.channels_last
                )
        touched = [
            ([name for node in step.nodes for name in node.inputs], step.nodes[-1].outputs) for step in plan.steps
        ]
        self._dead = last_uses(touched, plan.graph.output_names)
        self._general = self._general_functions(context)
        self._special: list[NodeFunction] = []
        self._signature: list[Any] = []
        self._repeats = 0

    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        values = self._constants | dict(zip(self._inputs, inputs, strict=True))
        if context.options["executor"] == "simple":
            return self._run(self._general, values, context)
        start, signature = context.now(), [getattr(each, "shape", each) for each in inputs]
        if self._special:
            holds = signature == self._signature
            context.log_event(GUARD if holds else FALLBACK, start)
            return self._run(self._special if holds else self._general, values, context)
        self._repeats = self._repeats + 1 if signature == self._signature else 1
        self._signature, shapes = (
            signature,
            {name: each.shape for name, each in values.items() if isinstance(each, torch.Tensor)},
        )
        outputs = self._run(self._general, values, context, shapes)
        if self._repeats >= context.options["profile_runs"]:
            with context.event(SPECIALIZE):
                self._special = [
                    steps.specialized(step, self._constants, shapes) or function
                    for step, function in zip(self._plan.steps, self._general, strict=True)
                ]
        return outputs

    def _run(
        self,
        functions: list[NodeFunction],
        values: Values,
        context: Context,
        shapes: dict[str, torch.Size] | None = None,
    ) -> list[Any]:
        tracing, capturing = context.tracing, context.capturing
        for step, function, dead in zip(self._plan.steps, functions, self._dead, strict=True):
            start = context.now() if tracing else 0
            results = function(values)
            if tracing:
                context.log_event(step.id, start)
            for name, result in zip(step.nodes[-1].outputs, results, strict=False):
                values[name] = result
                if capturing:
                    context.log_value(step.id, result)
                if shapes is not None:
                    shapes[name] = result.shape
            for name in dead:
                values.pop(name, None)
        return [values[name] for name in self._plan.graph.output_names]

    def _general_functions(self, context: Context) -> list[NodeFunction]:
        if not any(step.compiled for step in self._plan.steps):
            return [steps.general(step) for step in self._plan.steps]
        if not context.options["allow_compile"]:
            remedy = (
                'Pass backend_options={"fused": {"allow_compile": True}} (--option fused.allow_compile=true), '
                "or lower with fuser=fold."
            )
            raise ExecutionError(
                "backend fused",
                "this program was lowered for inductor, which compiles C++ at load, and that is not allowed",
                remedy,
            )
        compiler = steps.Compiler()
        return [self._compiled(compiler, step) if step.compiled else steps.general(step) for step in self._plan.steps]

    def _compiled(self, compiler: steps.Compiler, step: Step) -> NodeFunction:
        made, types = {node.outputs[0] for node in step.nodes}, self._plan.graph.types
        inputs = list(dict.fromkeys(name for node in step.nodes for name in node.inputs if name not in made))
        if not types.keys() >= set(inputs):  # A size among the operands would be compiled in as a constant.
            return steps.general(step)
        examples = [torch.ones(types[name].shape, dtype=torch_dtype(types[name].dtype)) for name in inputs]
        return compiler.compile(step, inputs, examples, any(types[name].dynamic for name in inputs))
