"""Find the float weight behind each quantized one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from etscope.etrecord.graph import Node
from etscope.inspector.numerics.reference import ReferenceGraph
from etscope.inspector.numerics.scales import affine_of
from etscope.inspector.numerics.weights import batch_norm_scale
from etscope.ops import kinds

_HALF_A_STEP = 0.55  # With room for a scale that was itself rounded.
_LEAST_SHARE_ROUNDED = 0.9  # The rest may have been clipped.


@dataclass(frozen=True)
class FloatWeightMatch:
    found: torch.Tensor | None
    had_rivals: bool  # The layer has float weights of that shape.


def find_float_weight(
    layer: Node, dequantized: torch.Tensor, step: torch.Tensor, sources: Sequence[ReferenceGraph]
) -> FloatWeightMatch:
    """Find, among the layer's weights in these graphs, the one that the quantized weight is a rounding of."""
    had_rivals = False
    for source in sources:
        for weight in _candidates(layer, source):
            if weight.shape != dequantized.shape:
                continue
            had_rivals = True
            is_near = (weight.float() - dequantized.float()).abs() <= _HALF_A_STEP * step.abs()
            if is_near.float().mean() >= _LEAST_SHARE_ROUNDED:
                return FloatWeightMatch(weight.to(dequantized.dtype), had_rivals=True)
    return FloatWeightMatch(None, had_rivals)


def stored_weight(node: Node, reference: ReferenceGraph) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the real numbers that a quantized weight stands for, and the step between them."""
    values = {name: reference.weights.get(name) for name in node.inputs}
    if node.operator not in kinds.QUANTIZED_EMBEDDINGS:
        for name in (name for name, value in values.items() if value is None):
            values |= reference.try_span(reference.span_of(name), reference.weights, [name])
        (weight,) = reference.run_node(node, values)
        return weight, affine_of(node, values, weight).scale
    rows = len(reference.weights[node.inputs[0]])
    (weight,) = reference.run_node(node, values | {node.argument("indices").name: torch.arange(rows)})
    scales = reference.weights[node.argument("weight_scales").name].reshape(rows, -1)
    return weight, scales.repeat_interleave(weight.shape[1] // scales.shape[1], 1)


def _candidates(layer: Node, source: ReferenceGraph) -> Iterator[torch.Tensor]:
    graph = source.graph
    prefix = f"{layer.module}." if layer.module else ""
    stored = [name for name, target in graph.weights.items() if target.startswith(prefix) and name in source.weights]
    # A tied weight has another module's name, and a parametrized one is computed.
    layer_nodes = [node for node in graph.nodes if node.module == layer.module and not node.is_quantization]
    used = [name for node in layer_nodes for name in node.inputs if name in graph.constants]
    for name in dict.fromkeys([*stored, *used]):
        span = source.span_of(name)
        if any(node.is_quantization for node in span.nodes):
            continue
        weight = source.try_span(span, source.weights, [name]).get(name)
        if isinstance(weight, torch.Tensor) and weight.is_floating_point():
            yield weight
            yield from _with_batch_norm(name, weight, source)


def _with_batch_norm(name: str, weight: torch.Tensor, source: ReferenceGraph) -> Iterator[torch.Tensor]:
    """Quantization folds a batch norm into the layer before it, and then rounds the weights."""
    graph = source.graph
    following = (user for node in graph.consumers.get(name, ()) for user in graph.users(node))
    for norm in (node for node in following if node.operator in kinds.BATCH_NORMS):
        scale = batch_norm_scale(norm, source.weights)
        if scale is None:
            continue
        for axis, size in enumerate(weight.shape[:2]):  # A transposed convolution has its output channels second.
            if size == len(scale):
                yield weight * scale.reshape([-1 if dimension == axis else 1 for dimension in range(weight.dim())])
