"""Whether one node of a payload has the sizes and number formats of one node of the record.

Settings, such as a clamp's bounds or a padding, are not compared: a wrong one may be a fault of lowering, which
numerics is there to find.
"""

from typing import NamedTuple

from etscope.backends.xnnpack import formats
from etscope.backends.xnnpack.payload import PayloadNode, PayloadValue, XnnpackPayload
from etscope.etrecord.graph import Graph, Node
from etscope.ops import kinds

_MAX_CONCATENATED = 5  # A longer concatenation is done in steps, and the first step keeps the handle.


class NodeDifference(NamedTuple):
    """What each side does, such as "has no bias"."""

    payload: str
    record: str


def node_difference(node: PayloadNode, payload: XnnpackPayload, origin: Node, graph: Graph) -> NodeDifference | None:
    """`origin` is a node of `graph`, with an op that can become `node`."""
    operands = origin.inputs[1:] if origin.operator in kinds.BIAS_FIRST else origin.inputs
    if not operands or not all(payload.values[value].is_known for value in node.inputs + node.outputs):
        return None
    weight = payload.weight_of(node)
    difference = None
    if weight and origin.operator in kinds.WEIGHTED and len(operands) > 1:
        difference = _weight_difference(weight, operands[1], graph) or _bias_difference(node, origin, graph)
    return (
        difference
        or _input_difference(payload.values[node.inputs[0]], operands[0], graph)
        or _result_difference(payload.values[node.outputs[0]], origin, graph)
    )


def _weight_difference(weight: PayloadValue, name: str, graph: Graph) -> NodeDifference | None:
    recorded = graph.types.get(name)
    if recorded is None or recorded.dynamic:
        return None
    # A matrix may be transposed, and a convolution's weight has its dimensions regrouped.
    is_other_matrix = len(recorded.shape) == 2 and sorted(weight.shape) != sorted(recorded.shape)
    if is_other_matrix or weight.type.numel != recorded.numel:
        return NodeDifference(f"has a weight of shape {list(weight.shape)}", f"has one of shape {list(recorded.shape)}")
    stored_format = formats.stored_weight_format(weight)
    recorded_format = formats.recorded_weight_format(name, graph)
    if weight.constant and recorded_format not in (None, stored_format):
        return NodeDifference(f"has {stored_format}", f"has {recorded_format}")
    return None


def _bias_difference(node: PayloadNode, origin: Node, graph: Graph) -> NodeDifference | None:
    has_bias = len(node.inputs) > 2
    if has_bias == (len(origin.inputs) > 2):
        return None
    if not has_bias:
        return NodeDifference("has no bias", "has one")
    may_be_folded_in = any(
        user.operator in kinds.BATCH_NORMS or user.operator in kinds.COPIES or user.op == "add"
        for user in graph.users(origin)
    )
    return None if may_be_folded_in else NodeDifference("has a bias", "has none")


def _input_difference(value: PayloadValue, name: str, graph: Graph) -> NodeDifference | None:
    stored = formats.stored_input_format(value)
    if stored is None:
        return None
    recorded = formats.recorded_input_format(name, graph) if graph.is_quantized else "floats"
    return None if recorded in (None, stored) else NodeDifference(f"takes {stored}", f"takes {recorded}")


def _result_difference(value: PayloadValue, origin: Node, graph: Graph) -> NodeDifference | None:
    """Compare the number of elements, since the compiler changes layouts and ranks."""
    if origin.op == "cat" and len(origin.inputs) > _MAX_CONCATENATED:
        return None
    stored = value.type
    for recorded in graph.types_of(origin.outputs[:1]):
        is_other_size = not recorded.dynamic and recorded.numel != stored.numel
        if is_other_size or {stored.dtype, recorded.dtype} == {"float32", "float16"}:
            return NodeDifference(f"makes a {stored}", f"makes a {recorded}")
    return None
