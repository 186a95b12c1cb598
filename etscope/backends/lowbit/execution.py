"""Run a `lowbit` payload."""

from typing import Any

import torch

from etscope.backends.lowbit import BACKEND_ID
from etscope.backends.lowbit.kernels import KERNELS
from etscope.backends.lowbit.payload import read_plan
from etscope.backends.lowbit.selector import Selector, cpu_features
from etscope.extensions.backend_rules import Option
from etscope.runtime.delegates import Backend, Context
from etscope.tensors.torch_bridge import over_bytes

_SELECTOR = Selector(cpu_features())  # What it remembers is about this CPU, and so holds for every method.


class LowbitBackend(Backend):
    id, name = BACKEND_ID, "lowbit"
    options = {"kernel": Option("auto", "Force a kernel.", ("auto", *(kernel.name for kernel in KERNELS)))}

    def init(self, payload: memoryview, context: Context) -> None:
        self._plan = read_plan(payload)
        self._biases = [over_bytes(layer.bias, torch.float32) for layer in self._plan.layers]
        self._select(context.options["kernel"])

    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        if context.options["kernel"] != self._forced:
            self._select(context.options["kernel"])
        values = dict(zip(self._plan.inputs, inputs, strict=True))
        for layer, bias, (multiply, explanation) in zip(self._plan.layers, self._biases, self._kernels, strict=True):
            start, x = context.now(), values[layer.input]
            if x.dim() != 2 or x.shape[1] != layer.weights.inputs:
                raise ValueError(f"{layer.id} takes rows of {layer.weights.inputs}, and got {list(x.shape)}")
            product = multiply(x.float())
            values[layer.output] = (product.add_(bias) if len(bias) else product).to(x.dtype)
            context.log_event(layer.id, start, explanation)
            context.log_value(layer.id, values[layer.output])
        return [values[name] for name in self._plan.outputs]

    def _select(self, forced: str) -> None:
        choices = [(layer.weights, _SELECTOR.choose(layer.weights, layer.rows, forced)) for layer in self._plan.layers]
        self._kernels = [
            (choice.kernel.prepare(weights), f"{choice.kernel.name}\n{choice.reason}".encode())
            for weights, choice in choices
        ]
        self._forced = forced
