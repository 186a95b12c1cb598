"""Find the float weight behind each quantized one."""

from collections.abc import Iterator

import torch

from etscope.etrecord.graph import Node, Ref
from etscope.inspector.numerics.metrics import snr_db
from etscope.inspector.numerics.reference import Reference

_RELATED_DB = 3.0


def float_weight(layer: Node, dequantized: torch.Tensor, sources: list[Reference]) -> torch.Tensor | None:
    """Of the weights under the layer's module name, the one that the quantized weight is a rounding of."""
    scored = [
        (snr_db(dequantized, each), each)
        for source in sources
        for each in _candidates(layer, source)
        if each.shape == dequantized.shape
    ]
    score, best = max(scored, key=lambda pair: pair[0], default=(0.0, None))
    return best.to(dequantized.dtype) if best is not None and score > _RELATED_DB else None


def _candidates(layer: Node, source: Reference) -> Iterator[torch.Tensor]:
    graph = source.graph
    for name, target in graph.weights.items():
        weight, module = source.weights.get(name), layer.module or ""
        if weight is None or not weight.is_floating_point() or not (target.startswith(module + ".") or not module):
            continue
        yield weight
        # Quantization folds a batch norm into the convolution before it rounds the weights.
        for norm in (
            user for node in graph.consumers.get(name, ()) for user in graph.users(node) if "batch_norm" in user.op
        ):
            gain, variance = (
                source.weights.get(value.name) if isinstance(value := norm.argument(key), Ref) else None
                for key in ("weight", "running_var")
            )
            if variance is not None and weight.dim() and len(variance) == len(weight):
                scale = (1 if gain is None else gain) / (variance + norm.argument("eps", 1e-5)).sqrt()
                yield weight * scale.reshape(-1, *[1] * (weight.dim() - 1))
