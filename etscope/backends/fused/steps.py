"""Turn the steps of a plan into functions: general ones, or ones made for known shapes."""

import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from etscope.backends.fused.payload import Step
from etscope.errors import ExecutionError
from etscope.etrecord.graph import Node, Ref
from etscope.runtime.graph_runner import NodeFunction, Values, compile_node

# In place, since the producer's result is new and has no other user.
ACTIVATIONS: dict[str, Any] = {
    "relu": lambda self: self.relu_(),
    "sigmoid": lambda self: self.sigmoid_(),
    "tanh": lambda self: self.tanh_(),
    "hardtanh": lambda self, min_val=-1, max_val=1: self.clamp_(min_val, max_val),
    "clamp": lambda self, min=None, max=None: self.clamp_(min, max),
    "gelu": lambda self, approximate="none": torch.ops.aten.gelu_(self, approximate=approximate),
    "leaky_relu": lambda self, negative_slope=0.01: torch.nn.functional.leaky_relu_(self, negative_slope),
}
TAKES_ACTIVATION = ("convolution", "addmm", "mm", "bmm", "add", "sub", "mul")
POINTWISE = frozenset(
    [
        *ACTIVATIONS,
        *(
            "add sub mul div neg abs exp log sqrt rsqrt pow erf sin cos where minimum "
            "maximum reciprocal eq ne lt le gt ge logical_not"
        ).split(),
    ]
)


def general(step: Step) -> NodeFunction:
    first, *rest = step.nodes
    if len(rest) == 1 and first.op in TAKES_ACTIVATION and rest[0].op in ACTIVATIONS and not step.compiled:
        return _activated(compile_node(first), rest)
    functions = [compile_node(node) for node in step.nodes]

    def run(values: Values) -> Any:
        for node, function in zip(step.nodes[:-1], functions, strict=False):
            values[node.outputs[0]] = function(values)[0]
        return functions[-1](values)

    return run if rest else functions[0]


def specialized(step: Step, constants: Values, shapes: Mapping[str, torch.Size]) -> NodeFunction | None:
    """A convolution or linear layer with its weights packed by oneDNN for these shapes; None for any other step."""
    node, (x, weight, bias) = step.nodes[0], _operands(step.nodes[0], constants)
    if weight is None or weight.dtype != torch.float32 or x not in shapes or not torch.backends.mkldnn.is_available():
        return None
    onednn = torch.ops.mkldnn
    if node.op == "convolution":
        geometry = [node.argument(name) for name in ("padding", "stride", "dilation", "groups")]
        if node.argument("transposed") or any(len(each) != 2 for each in geometry[:3]):
            return None
        packed = onednn._reorder_convolution_weight(weight, *geometry, list(shapes[x]))
        return _activated(
            lambda values: (
                onednn._convolution_pointwise(
                    values[x].contiguous(memory_format=torch.channels_last), packed, bias, *geometry, "none", [], ""
                ),
            ),
            step.nodes[1:],
        )
    packed = onednn._reorder_linear_weight(weight.T.contiguous(), shapes[x][0])
    return _activated(
        lambda values: (onednn._linear_pointwise(values[x].contiguous(), packed, bias, "none", [], ""),), step.nodes[1:]
    )


def _operands(node: Node, constants: Values) -> tuple[str, torch.Tensor | None, torch.Tensor | None]:
    names = {
        "convolution": ("input", "weight", "bias"),
        "addmm": ("mat1", "mat2", "self"),
        "mm": ("self", "mat2", ""),
    }.get(node.op)
    if names is None or node.argument("alpha", 1) != 1 or node.argument("beta", 1) != 1:
        return "", None, None
    x, weight, bias = (value.name if isinstance(value := node.argument(name), Ref) else "" for name in names)
    usable = weight in constants and (
        not bias or (bias in constants and constants[bias].dim() == 1 and len(constants[bias]) > 1)
    )
    return (x, constants[weight], constants.get(bias)) if usable else ("", None, None)


def _activated(producer: NodeFunction, activations: list[Node]) -> NodeFunction:
    if not activations:
        return producer
    function, arguments = ACTIVATIONS[activations[0].op], dict(activations[0].arguments[1:])
    return lambda values: (function(producer(values)[0], **arguments),)


class Compiler:
    """Compiles chains of pointwise nodes with torch.compile. Chains that are alike share their code."""

    def __init__(self) -> None:
        compiler = os.environ.get("CXX") or next(filter(shutil.which, ("g++", "clang++", "cl")), "g++")
        if not shutil.which(compiler):
            cause = f"the inductor fuser needs a C++ compiler, and {compiler} was not found"
            raise ExecutionError("backend fused", cause, "Install one or set CXX, or lower with fuser=fold.")
        self._compiled: dict[str, Callable[..., Any]] = {}

    def compile(self, step: Step, inputs: list[str], examples: list[Any], dynamic: bool) -> NodeFunction:
        names = {name: f"v{number}" for number, name in enumerate([*inputs, *(node.outputs[0] for node in step.nodes)])}
        nodes = [
            replace(
                node,
                arguments=[
                    (key, Ref(names[value.name]) if isinstance(value, Ref) else value) for key, value in node.arguments
                ],
                outputs=(names[node.outputs[0]],),
            )
            for node in step.nodes
        ]
        key = repr(
            [
                [(node.target, node.arguments) for node in nodes],
                [(getattr(each, "shape", None), getattr(each, "dtype", None)) for each in examples],
            ]
        )
        if key not in self._compiled:
            from torch.fx.experimental.proxy_tensor import make_fx

            eager = general(replace(step, nodes=nodes))
            traced = make_fx(
                lambda *given: eager({f"v{number}": each for number, each in enumerate(given)})[0],
                tracing_mode="symbolic",
            )(*examples)
            self._compiled[key] = torch.compile(traced, dynamic=dynamic)
            self._compiled[key](*examples)
        function = self._compiled[key]
        return lambda values: (function(*[values[name] for name in inputs]),)
