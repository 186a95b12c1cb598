"""Compare the weights that a program holds for a layer with the record's."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

import torch

from etscope.accuracy.levels import Precision
from etscope.accuracy.measure import snr_db
from etscope.capture.opening import Capture
from etscope.etrecord.graph import Node, Ref
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics.checks import TensorCheck
from etscope.inspector.numerics.reference import ReferenceGraph
from etscope.inspector.numerics.replay import CannotReplay, delegate_weights
from etscope.ops import kinds
from etscope.program.dataflow import accesses, tensors_among
from etscope.program.model import DelegateCall
from etscope.tensors.torch_bridge import to_torch

_SAME_DB = 100.0  # Folding a batch norm changes the last bits.
_SAME_WHEN_ROUNDED_DB = 40.0  # A delegate keeps biases as integers, and the scales of groups in bfloat16.
_MOST_DIMENSIONS = 5  # Of a weight whose every layout is tried.


@dataclass(frozen=True)
class Weight:
    name: str  # The parameter or parameters that it comes from.
    tensor: torch.Tensor
    may_be_rearranged: bool = False  # A backend lays a convolution's weights out in its own way.
    user: Node | None = None  # Where a delegate's several layers are judged together.


@dataclass(frozen=True)
class WeightComparison:
    differing: Sequence[Weight] = ()
    are_the_same: bool = False  # All were found. If some were neither found nor told apart, nothing is known.


def compare_weights(
    capture: Capture, model: MethodModel, reference: ReferenceGraph, check: TensorCheck
) -> WeightComparison:
    method, number = model.method, check.row.instruction
    if method is None or number is None or check.is_departure:
        return WeightComparison()
    is_delegated = isinstance(method.instructions[number], DelegateCall)
    try:
        held = delegate_weights(capture, model, number) if is_delegated else []
    except CannotReplay:
        return WeightComparison()
    handles = {None, *(node.handle for node in check.nodes)}
    stored = [tensor for handle, tensor in held if handle in handles]
    stored += _constants_read(capture, model, number)
    wanted = _as_delegated(reference, check.nodes) if is_delegated else _as_stored(reference, check.roots)
    is_exact = not is_delegated or (check.case and reference.precision_of(check.case.span) is Precision.FLOAT)
    is_rounded = not is_exact or any(node.is_quantization for node in check.nodes)
    if wanted is None:
        return WeightComparison()
    differing, missing = [], 0
    for weight in wanted:
        rivals = [tensor for tensor in stored if tensor.numel() == weight.tensor.numel()]
        if not rivals:
            missing += 1
        elif not any(_is_same(rival, weight, is_rounded and is_delegated) for rival in rivals):
            differing.append(weight)
    return WeightComparison(differing, are_the_same=not differing and not missing)


def batch_norm_scale(norm: Node, values: dict[str, torch.Tensor]) -> torch.Tensor | None:
    """Return what folding the norm multiplies each channel's weights by."""
    gain, variance = (_argument(norm, key, values) for key in ("weight", "running_var"))
    if variance is None:
        return None
    scale = (variance.float() + norm.argument("eps", 1e-5)).rsqrt()
    return scale if gain is None else scale * gain


def _argument(node: Node, key: str, values: dict[str, torch.Tensor]) -> torch.Tensor | None:
    value = node.argument(key)
    return values.get(value.name) if isinstance(value, Ref) else None


def _constants_read(capture: Capture, model: MethodModel, number: int) -> list[torch.Tensor]:
    assert model.method is not None
    sources = tensors_among(model.method, accesses(model.method)[number].sources)
    constants = [tensor for tensor in sources if tensor.is_constant]
    stored = [(tensor, capture.named_data.get(tensor.name) if tensor.external else tensor.data) for tensor in constants]
    return [to_torch(tensor.over(data)) for tensor, data in stored if data is not None]


def _as_stored(reference: ReferenceGraph, roots: frozenset[str]) -> list[Weight]:
    graph = reference.graph
    names = [name for name in reference.weights if name in roots and name in graph.constants]
    return [Weight(graph.weights[name], reference.weights[name]) for name in names if not _is_literal(reference, name)]


def _as_delegated(reference: ReferenceGraph, nodes: tuple[Node, ...]) -> list[Weight] | None:
    """Return the weights that the working nodes take, with batch norms folded in, or None if one cannot be folded."""
    graph = reference.graph
    working = [node for node in nodes if not node.is_quantization and not graph.constants.issuperset(node.outputs)]
    weights: list[Weight] = []
    previous = None
    for node in working:
        values = dict(_constant_inputs(reference, node))
        is_rearranged = node.operator in kinds.WEIGHTED and node.op != "linear"
        if node.operator in kinds.BATCH_NORMS and previous and previous.operator in kinds.WEIGHTED:
            folded = _folded([weight for weight in weights if weight.user is previous], previous, node, values)
            if not folded:
                return None
            weights = [weight for weight in weights if weight.user is not previous] + folded
        else:
            for name, tensor in values.items():
                weights.append(Weight(_name(reference, node, name), tensor, is_rearranged, node))
        previous = node
    return weights


def _constant_inputs(reference: ReferenceGraph, node: Node) -> Iterator[tuple[str, torch.Tensor]]:
    for name in node.inputs:
        span = reference.span_of(name) if name in reference.graph.constants else None
        if span and not all(_is_literal(reference, root) for root in span.roots):
            value = reference.try_span(span, reference.weights, [name]).get(name)
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                yield name, value


def _is_literal(reference: ReferenceGraph, name: str) -> bool:
    """Whether it is a number in the model's code, which export turned into a stored tensor."""
    return reference.graph.weights[name].rpartition(".")[2].startswith(("_lifted", "lifted", "_tensor_constant"))


def _name(reference: ReferenceGraph, user: Node, value: str) -> str:
    """A quantizer renames the weights that it rounds, so those go by their layer and their role."""
    graph = reference.graph
    targets = [graph.weights[root] for root in _roots_in_order(reference, value)]
    if targets and not targets[0].rpartition(".")[2].startswith("_"):
        return targets[0]
    role = next((key for key, argument in user.arguments if argument == Ref(value)), "")
    return ".".join(filter(None, [user.module, "bias" if role in ("bias", "self") else "weight"]))


def _roots_in_order(reference: ReferenceGraph, value: str) -> list[str]:
    span = reference.span_of(value)
    read = [name for node in span.nodes for name in node.inputs] or [value]
    return [name for name in read if name in reference.graph.weights]


def _folded(weights: list[Weight], layer: Node, norm: Node, values: dict[str, torch.Tensor]) -> list[Weight]:
    """Return the layer's kernel and bias with the batch norm folded in, or nothing if the two do not fit."""
    scale, mean = batch_norm_scale(norm, values), _argument(norm, "running_mean", values)
    kernels = [weight for weight in weights if weight.tensor.dim() > 1]
    has_outputs_second = layer.op in ("addmm", "mm") or layer.argument("transposed")
    axis = 1 if has_outputs_second else 0
    if scale is None or mean is None or len(kernels) != 1 or kernels[0].tensor.shape[axis] != len(scale):
        return []
    kernel = kernels[0]
    norm_name = norm.module or "a batch norm"
    bias = next((weight for weight in weights if weight.tensor.dim() == 1), None)
    shift = _argument(norm, "bias", values)
    folded_bias = ((bias.tensor if bias else 0) - mean) * scale + (0 if shift is None else shift)
    bias_name = f"{bias.name} (with {norm_name} folded in)" if bias else f"shift of {norm_name}"
    along = [-1 if dimension == axis else 1 for dimension in range(kernel.tensor.dim())]
    return [
        Weight(f"{kernel.name} (with {norm_name} folded in)", kernel.tensor * scale.reshape(along), True, layer),
        Weight(bias_name, folded_bias, user=layer),
    ]


def _is_same(stored: torch.Tensor, weight: Weight, is_rounded: bool) -> bool:
    level = _SAME_WHEN_ROUNDED_DB if is_rounded else _SAME_DB
    stored, wanted = stored.squeeze(), weight.tensor.squeeze()
    orders = list(permutations(range(wanted.dim()))) if wanted.dim() <= _MOST_DIMENSIONS else []
    if weight.tensor.dim() == 4 and min(weight.tensor.shape[2:]) > 1:  # A window's rows stay before its columns.
        orders = [order for order in orders if order.index(len(order) - 2) < order.index(len(order) - 1)]
    if not wanted.dim() or (not weight.may_be_rearranged and stored.shape == wanted.shape):
        layouts = [wanted]
    else:
        layouts = [layout for layout in map(wanted.permute, orders) if layout.shape == stored.shape]
    if layouts:
        return any(snr_db(stored, layout) >= level for layout in layouts)
    # Grouped weights are regrouped, so only their values are left to go by.
    return snr_db(stored.flatten().float().sort().values, wanted.flatten().float().sort().values) >= level
