"""Run a `lowbit` payload."""

from dataclasses import dataclass
from typing import Any

import torch

from etscope.backends.lowbit import BACKEND_ID
from etscope.backends.lowbit.kernels import KERNELS, Multiply
from etscope.backends.lowbit.payload import Linear, read_plan
from etscope.backends.lowbit.selector import AUTO, Selector, cpu_features
from etscope.extensions.backend_rules import Option
from etscope.runtime.delegates import Backend, Context
from etscope.tensors.torch_bridge import over_bytes

_SELECTOR = Selector(cpu_features())  # What it remembers is about this CPU, and so holds for every method.


@dataclass(frozen=True, kw_only=True)
class _ReadyLayer:
    layer: Linear
    multiply: Multiply
    bias: torch.Tensor | None
    explanation: bytes  # Its event's metadata: the kernel's name, and why that was chosen.


class LowbitBackend(Backend):
    id = BACKEND_ID
    name = "lowbit"
    options = {"kernel": Option(AUTO, "Force a kernel.", choices=(AUTO, *(kernel.name for kernel in KERNELS)))}

    def init(self, payload: memoryview, context: Context) -> None:
        self._plan = read_plan(payload)
        self._select(context.options["kernel"])

    def execute(self, inputs: list[Any], context: Context) -> list[Any]:
        if context.options["kernel"] != self._kernel_option:
            self._select(context.options["kernel"])
        values = dict(zip(self._plan.inputs, inputs, strict=True))
        for ready in self._layers:
            layer = ready.layer
            start = context.now()
            x = values[layer.input]
            if x.dim() != 2 or x.shape[1] != layer.weights.inputs:
                raise ValueError(f"{layer.id} takes rows of {layer.weights.inputs}, and got {list(x.shape)}")
            result = ready.multiply(x.float())
            if ready.bias is not None:
                result.add_(ready.bias)
            values[layer.output] = result.to(x.dtype)
            context.log_event(layer.id, start, ready.explanation)
            context.log_value(layer.id, values[layer.output])
        return [values[name] for name in self._plan.outputs]

    def _select(self, kernel_option: str) -> None:
        self._layers = [_ready(layer, kernel_option) for layer in self._plan.layers]
        self._kernel_option = kernel_option


def _ready(layer: Linear, kernel_option: str) -> _ReadyLayer:
    choice = _SELECTOR.choose(layer.weights, layer.rows, kernel_option)
    return _ReadyLayer(
        layer=layer,
        multiply=choice.kernel.prepare(layer.weights),
        bias=over_bytes(layer.bias, torch.float32) if len(layer.bias) else None,
        explanation=f"{choice.kernel.name}\n{choice.reason}".encode(),
    )
