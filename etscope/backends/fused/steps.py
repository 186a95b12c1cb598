"""Turn the steps of a plan into functions: general ones, or ones made for known shapes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from etscope.backends.fused.payload import FusedStep
from etscope.backends.op_keys import op_key
from etscope.etrecord.graph import Node, Ref
from etscope.ops import kinds
from etscope.runtime.graph_runner import NodeFunction, Values, compile_node
from etscope.runtime.torch_internals import private_operator


def _hardtanh(self: torch.Tensor, min_val: float = -1, max_val: float = 1) -> torch.Tensor:
    return self.clamp_(min_val, max_val)


def _clamp(self: torch.Tensor, min: float | None = None, max: float | None = None) -> torch.Tensor:
    return self.clamp_(min, max)


# These three tables hold ops by `op_key`.
# Activations run in place, since the producer's result is new and has no other user. Arguments have ATen's names.
ACTIVATIONS: dict[str, Callable[..., torch.Tensor]] = {
    "relu": torch.relu_,
    "sigmoid": torch.sigmoid_,
    "tanh": torch.tanh_,
    "hardtanh": _hardtanh,
    "clamp": _clamp,
    "gelu": torch.ops.aten.gelu_,
    "leaky_relu": torch.nn.functional.leaky_relu_,
}
TAKES_ACTIVATION = ("convolution", "addmm", "mm", "bmm", "add", "sub", "mul")
POINTWISE = frozenset(ACTIVATIONS).union(
    "add sub mul div neg abs exp log sqrt rsqrt pow erf sin cos where minimum maximum reciprocal".split(),
    "eq ne lt le gt ge logical_not".split(),
)

# For each layer that oneDNN can run, the arguments that are its input, its weight and its bias.
_LAYER_ARGUMENTS = {
    "convolution": ("input", "weight", "bias"),
    "addmm": ("mat1", "mat2", "self"),
    "mm": ("self", "mat2", None),
}
_NO_POST_OP: tuple[Any, ...] = ("none", [], "")  # oneDNN's own fused activation: name, arguments and algorithm.


@dataclass(frozen=True)
class _Operands:
    input_name: str
    weight: torch.Tensor
    bias: torch.Tensor | None


def general(step: FusedStep) -> NodeFunction:
    first = step.nodes[0]
    last = step.nodes[-1]
    if len(step.nodes) == 1:
        return compile_node(first)
    if len(step.nodes) == 2 and op_key(first) in TAKES_ACTIVATION and op_key(last) in ACTIVATIONS and not step.compiled:
        return _activated(compile_node(first), last)
    leading = [(node.outputs[0], compile_node(node)) for node in step.nodes[:-1]]
    run_last = compile_node(last)

    def run(values: Values) -> Any:
        for output, function in leading:
            values[output] = function(values)[0]
        return run_last(values)

    return run


def specialized(step: FusedStep, constants: Values, shapes: Mapping[str, torch.Size]) -> NodeFunction | None:
    """Pack a convolution's or linear layer's weights with oneDNN for these shapes. Return None for any other step."""
    node = step.nodes[0]
    operands = _operands(node, constants)
    if operands is None or operands.weight.dtype != torch.float32 or operands.input_name not in shapes:
        return None
    if not torch.backends.mkldnn.is_available():
        return None
    shape = shapes[operands.input_name]
    if node.operator in kinds.CONVOLUTIONS:
        layer = _packed_convolution(node, operands, shape)
    else:
        layer = _packed_linear(operands, shape)
    if layer is not None and len(step.nodes) > 1:
        return _activated(layer, step.nodes[1])
    return layer


def _operands(node: Node, constants: Values) -> _Operands | None:
    """Return None unless the node is a plain layer whose weight and bias are constants."""
    arguments = _LAYER_ARGUMENTS.get(op_key(node))
    if arguments is None or node.argument("alpha", 1) != 1 or node.argument("beta", 1) != 1:
        return None
    input_name, weight_name, bias_name = (_value_name(node, argument) for argument in arguments)
    if input_name is None or weight_name not in constants:
        return None
    if bias_name is None:
        return _Operands(input_name, constants[weight_name], None)
    bias = constants.get(bias_name)
    if bias is None or bias.dim() != 1 or len(bias) <= 1:  # It must need no broadcasting.
        return None
    return _Operands(input_name, constants[weight_name], bias)


def _value_name(node: Node, argument: str | None) -> str | None:
    value = node.argument(argument) if argument else None
    return value.name if isinstance(value, Ref) else None


def _packed_convolution(node: Node, operands: _Operands, shape: torch.Size) -> NodeFunction | None:
    window = [node.argument(name) for name in ("padding", "stride", "dilation")]
    is_2d = all(len(sizes) == 2 for sizes in window)
    if node.argument("transposed") or not is_2d:
        return None
    geometry = [*window, node.argument("groups")]
    pack = private_operator("mkldnn", "_reorder_convolution_weight")
    convolve = private_operator("mkldnn", "_convolution_pointwise")
    weight = pack(operands.weight, *geometry, list(shape))

    def run(values: Values) -> tuple[torch.Tensor]:
        image = values[operands.input_name].contiguous(memory_format=torch.channels_last)
        return (convolve(image, weight, operands.bias, *geometry, *_NO_POST_OP),)

    return run


def _packed_linear(operands: _Operands, shape: torch.Size) -> NodeFunction:
    pack = private_operator("mkldnn", "_reorder_linear_weight")
    linear = private_operator("mkldnn", "_linear_pointwise")
    weight = pack(operands.weight.T.contiguous(), shape[0])
    return lambda values: (linear(values[operands.input_name].contiguous(), weight, operands.bias, *_NO_POST_OP),)


def _activated(producer: NodeFunction, activation: Node) -> NodeFunction:
    activate = ACTIVATIONS[op_key(activation)]
    arguments = dict(activation.arguments[1:])
    return lambda values: (activate(producer(values)[0], **arguments),)
