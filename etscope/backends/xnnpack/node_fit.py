"""Whether one node of a payload has the sizes, number formats and settings of one node of the record."""

import math
from typing import Any, NamedTuple

import numpy as np

from etscope.backends.xnnpack import formats
from etscope.backends.xnnpack.payload import Payload, PayloadNode, Value
from etscope.etrecord.graph import Graph, Node
from etscope.ops import kinds

_FLOAT32_MAX = float(np.finfo(np.float32).max)
_MAX_CONCATENATED = 5  # A longer concatenation is done in steps, and the first step keeps the handle.
# For each op with a window: the payload's fields for each of its arguments.
_POOL_FIELDS = {
    "kernel_size": ("kernel_h", "kernel_w"),
    "stride": ("stride_h", "stride_w"),
    "padding": ("pad_top", "pad_left"),
}
_WINDOW_FIELDS: dict[str, dict[str, tuple[str, ...]]] = {
    "convolution": {**_POOL_FIELDS, "dilation": ("dilation_h", "dilation_w"), "groups": ("groups",)},
    "avg_pool2d": {**_POOL_FIELDS},
    "max_pool2d": {**_POOL_FIELDS, "dilation": ("dilation_h", "dilation_w")},
}
# For each op with one number: its argument, that argument's default, and the payload's field.
_SCALAR_FIELDS = {"leaky_relu": ("negative_slope", 0.01, "slope"), "elu": ("alpha", 1.0, "alpha")}


class Difference(NamedTuple):
    """What each side does, such as "has stride [2, 2]"."""

    payload: str
    record: str


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        return f"[{self.low:g}, {self.high:g}]"


def node_difference(node: PayloadNode, payload: Payload, origin: Node, graph: Graph) -> Difference | None:
    """`origin` is a node of `graph`, with an op that can become `node`."""
    operands = origin.inputs[1:] if origin.operator in kinds.BIAS_FIRST else origin.inputs
    if not operands:
        return None
    weight = payload.weight_of(node)
    difference = None
    if weight and origin.operator in kinds.WEIGHTED and len(operands) > 1:
        difference = _weight_difference(weight, operands[1], graph) or _bias_difference(node, origin, graph)
    return (
        difference
        or _window_difference(node, origin)
        or _bounds_difference(node, origin)
        or _scalar_difference(node, origin)
        or _input_difference(payload.values[node.inputs[0]], operands[0], graph)
        or _result_difference(payload.values[node.outputs[0]], origin, graph)
    )


def bounds_of(activation: Node) -> Bounds | None:
    """As the payload would store them; None if that is unknown."""
    if activation.op == "relu":
        return Bounds(low=0.0)
    if activation.op == "hardtanh":
        given = activation.argument("min_val", -1), activation.argument("max_val", 1)
    else:
        given = activation.argument("min"), activation.argument("max")
    low = -math.inf if given[0] is None else _as_float32(given[0])
    high = math.inf if given[1] is None else _as_float32(given[1])
    return None if low is None or high is None else Bounds(low, high)


def _weight_difference(weight: Value, name: str, graph: Graph) -> Difference | None:
    recorded = graph.types.get(name)
    if recorded is None or recorded.dynamic:
        return None
    # A matrix may be transposed, and a convolution's weight has its dimensions regrouped.
    is_other_matrix = len(recorded.shape) == 2 and sorted(weight.shape) != sorted(recorded.shape)
    if is_other_matrix or weight.type.numel != recorded.numel:
        return Difference(f"has a weight of shape {list(weight.shape)}", f"has one of shape {list(recorded.shape)}")
    stored_format = formats.stored_weight_format(weight)
    recorded_format = formats.recorded_weight_format(name, graph)
    if weight.constant and recorded_format not in (None, stored_format):
        return Difference(f"has {stored_format}", f"has {recorded_format}")
    return None


def _bias_difference(node: PayloadNode, origin: Node, graph: Graph) -> Difference | None:
    has_bias = len(node.inputs) > 2
    if has_bias == (len(origin.inputs) > 2):
        return None
    if not has_bias:
        return Difference("has no bias", "has one")
    may_be_folded_in = any(
        user.operator in kinds.BATCH_NORMS or user.operator in kinds.COPIES or user.op == "add"
        for user in graph.users(origin)
    )
    return None if may_be_folded_in else Difference("has a bias", "has none")


def _window_difference(node: PayloadNode, origin: Node) -> Difference | None:
    for argument, fields in _WINDOW_FIELDS.get(origin.op, {}).items():
        given = origin.argument(argument)
        recorded = given if isinstance(given, list) else [given]
        if not recorded or not all(isinstance(each, int) for each in recorded):
            continue
        stored = [node.params[field] for field in fields]
        # One number stands for both axes, or for the one that a 1-D convolution was put on.
        is_same = recorded[0] in stored if len(recorded) == 1 else recorded == stored
        if not is_same:
            return Difference(f"has {argument} {stored}", f"has {recorded}")
    return None


def _bounds_difference(node: PayloadNode, origin: Node) -> Difference | None:
    if origin.operator not in kinds.CLAMPS:
        return None
    stored = Bounds(*node.clamp or ())
    recorded = bounds_of(origin)
    return None if recorded in (None, stored) else Difference(f"has the bounds {stored}", f"has {recorded}")


def _scalar_difference(node: PayloadNode, origin: Node) -> Difference | None:
    if origin.op not in _SCALAR_FIELDS:
        return None
    argument, default, field = _SCALAR_FIELDS[origin.op]
    stored = node.params[field]
    recorded = _as_float32(origin.argument(argument, default))
    return None if recorded in (None, stored) else Difference(f"has {argument} {stored:g}", f"has {recorded:g}")


def _input_difference(value: Value, name: str, graph: Graph) -> Difference | None:
    stored = formats.stored_input_format(value)
    if stored is None:
        return None
    recorded = formats.recorded_input_format(name, graph) if graph.is_quantized else "floats"
    return None if recorded in (None, stored) else Difference(f"takes {stored}", f"takes {recorded}")


def _result_difference(value: Value, origin: Node, graph: Graph) -> Difference | None:
    """By the number of elements, since the compiler changes layouts and ranks."""
    if origin.op == "cat" and len(origin.inputs) > _MAX_CONCATENATED:
        return None
    stored = value.type
    for recorded in graph.types_of(origin.outputs[:1]):
        is_other_size = not recorded.dynamic and recorded.numel != stored.numel
        if is_other_size or {stored.dtype, recorded.dtype} == {"float32", "float16"}:
            return Difference(f"makes a {stored}", f"makes a {recorded}")
    return None


def _as_float32(number: Any) -> float | None:
    """None for what is no literal, or does not fit."""
    if not isinstance(number, int | float):
        return None
    if abs(number) <= _FLOAT32_MAX or abs(number) == math.inf:
        return float(np.float32(number))
    return None
