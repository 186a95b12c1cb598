"""How much work one call of a convolution or a matrix product is, at the sizes that it really had."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.symbols import Symbols, input_names, shape_of, solve
from etscope.inspector.attribution.decoders import inputs_of
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.run_sizes import EqualRuns, commonest_sizes
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

_FLOPS_PER_MULTIPLY = 2.0  # Each product is also added to a sum.
# How delegates' names for a transposed convolution begin.
_TRANSPOSED_KERNELS = ("Deconvolution", "ConvTranspose", "conv_transpose", "q8ta_conv2d_transposed")
_LEVELS_IN_4_BITS = 16
_HEAVY = kinds.MATRIX_PRODUCTS | kinds.CONVOLUTIONS


class Workload(NamedTuple):
    flops: float
    bytes: float  # Read and written, if each tensor is touched once.
    data: TensorType  # Its first operand.
    weight_bytes: float  # Those of its second operand.


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasuredWork:
    """Times, and the work that was done in them."""

    layer_times: LayerTimes  # For a dynamic model, that of the runs in `sizes`.
    work: dict[Site, Workload | None]  # For each convolution and matrix product; None if its real sizes are unknown.
    sizes: EqualRuns | None
    too_brief: set[Site]  # Their clock counts nothing in most runs, so their time gives no speed.


@dataclass(frozen=True, kw_only=True)
class _ProductCall:
    """A convolution or a matrix product, with its data first, then its weights, then the rest."""

    operands: Sequence[TensorType]
    result: TensorType
    is_convolution: bool
    is_transposed: bool
    channels_last: bool = False

    @property
    def multiplies(self) -> float:
        data, weights, *_ = self.operands
        if not self.is_convolution:  # Each element of the result takes one row of the data.
            return self.result.numel * data.shape[-1] if data.shape else 0
        # Each weight is used once at each position of the output, or of the input if it is transposed.
        image = data if self.is_transposed else self.result
        if len(image.shape) < 3 or not image.numel:  # An image has a batch, channels and at least a width.
            return 0
        channels = image.shape[-1] if self.channels_last else image.shape[1]
        return image.numel * weights.numel / channels

    @property
    def work(self) -> Workload:
        moved = sum(tensor.nbytes for tensor in (*self.operands, self.result))
        data, weights, *_ = self.operands
        flops = _FLOPS_PER_MULTIPLY * self.multiplies
        return Workload(flops=flops, bytes=float(moved), data=data, weight_bytes=weights.nbytes)


def measure_work(profile: Profile, layer_times: LayerTimes) -> MeasuredWork:
    """Work and time are never taken from runs of different sizes."""
    model = profile.timings.models.get(layer_times.method)
    sizes = commonest_sizes(profile, layer_times, model.graph.graph) if model and model.graph else None
    if sizes and not sizes.are_all:
        equal = np.isin(np.arange(len(profile.timings.runs)), sizes.runs)
        layer_times = next(times for times in profile.layer_times(equal) if times.clock == layer_times.clock)
    symbols = sizes.symbols if sizes else {}
    bounds = upper_bounds(model)
    work: dict[Site, Workload | None] = {}
    for site in layer_times.sites:
        listed = _listed_call(site, model)
        if listed is None:
            continue
        if not _may_be_dynamic(site, model):
            work[site] = listed.work
        else:
            work[site] = _real_work(site, listed, model, bounds, symbols) if model else None
    medians = np.median(layer_times.by_run, axis=0).tolist()
    too_brief = {site for site, median in zip(layer_times.sites, medians, strict=True) if not median}
    return MeasuredWork(layer_times=layer_times, work=work, sizes=sizes, too_brief=too_brief)


def _listed_call(site: Site, model: MethodModel | None) -> _ProductCall | None:
    """Build the call from the site's own shapes, which are bounds or examples if it is dynamic."""
    if site.operator not in _HEAVY or len(site.inputs) < 2 or not site.outputs:
        return None
    is_transposed = site.name.startswith(_TRANSPOSED_KERNELS) or (site.nodes and site.nodes[0].argument("transposed"))
    inputs = site.inputs
    if site.kind == "kernel" and site.nodes and model and model.graph:
        inputs = _as_delegate_holds(inputs, site.nodes[0], model.graph.owner[site.nodes[0]])
    operands = _data_first(None if site.channels_last else site.operator, inputs)
    if site.weight_bits:
        operands[1] = replace(operands[1], dtype=f"int{site.weight_bits}")
    call = _ProductCall(
        operands=operands,
        result=site.outputs[0],
        is_convolution=site.operator in kinds.CONVOLUTIONS,
        is_transposed=bool(is_transposed),
        channels_last=site.channels_last,
    )
    return call if call.multiplies and len(call.result.shape) > 1 else None


def _data_first(operator: OpName | None, inputs: Sequence[TensorType]) -> list[TensorType]:
    """`addmm` starts with its bias, which may be a matrix too, unless a delegate has put it last."""
    bias, *matrices = inputs
    ranks = [len(tensor.shape) for tensor in matrices]
    if operator in kinds.BIAS_FIRST and ranks == [2, 2] and matrices[0].shape[1] == matrices[1].shape[0]:
        return [*matrices, bias]
    return sorted(inputs, key=lambda tensor: len(tensor.shape) < 2)  # Vectors, such as a bias, go last.


def _as_delegate_holds(inputs: tuple[TensorType, ...], node: Node, graph: Graph) -> tuple[TensorType, ...]:
    """In a graph a quantized op takes dequantized floats, but its kernel reads the integers."""
    names = [name for name in node.inputs if name in graph.types]
    if inputs != graph.types_of(node.inputs) or all(name not in graph.producers for name in names):
        return inputs
    return tuple(replace(graph.types[name], dtype=_quantized_dtype(graph, name)) for name in names)


def _quantized_dtype(graph: Graph, name: str) -> str:
    maker = graph.producers.get(name)
    if maker and maker.operator in kinds.RESHAPES_FOR_PRODUCTS and maker.inputs:
        maker = graph.producers.get(maker.inputs[0])
    if maker is None or maker.operator not in kinds.DEQUANTIZE or not graph.types_of(maker.inputs[:1]):
        return graph.types[name].dtype
    low, high = maker.argument("quant_min"), maker.argument("quant_max")
    if isinstance(low, int) and isinstance(high, int) and high - low < _LEVELS_IN_4_BITS:
        return "int4"
    return graph.types[maker.inputs[0]].dtype


def _may_be_dynamic(site: Site, model: MethodModel | None) -> bool:
    """A delegate's payload gives upper bounds and does not say so, but its call's tensors do."""
    tensors = site.inputs + site.outputs
    if site.kind == "kernel" and model and model.listing and site.instruction in model.listing:
        call = model.listing[site.instruction]
        tensors += call.inputs + call.outputs
    if site.nodes and model and model.graph:
        tensors += model.graph.input_types(site.nodes[0]) + model.graph.output_types(site.nodes[0])
    return any(tensor.dynamic for tensor in tensors)


def upper_bounds(model: MethodModel | None) -> Symbols:
    if model is None or model.graph is None or model.method is None:
        return {}
    graph = model.graph.graph
    dynamic = set(input_names(graph)) & graph.symbolic_sizes.keys()
    shapes = [(argument.name, argument.type.shape) for argument in inputs_of(model) if argument.name in dynamic]
    return solve(graph, shapes) or {}


def _real_work(
    site: Site, listed: _ProductCall, model: MethodModel, bounds: Symbols, symbols: Symbols
) -> Workload | None:
    """Take the work from the handle's nodes that have the site's shapes, as bounds or examples, if all agree."""
    index = model.graph
    if index is None or site.instruction is None:
        return None
    handles = tuple(node.handle for node in site.nodes[:1] if node.handle is not None)
    amounts = set()
    for node in index.nodes(handles or model.maps.handles.get(site.instruction, ())):
        graph = index.owner[node]
        if node.operator not in _HEAVY:
            continue
        as_listed = (_recorded_call(node, graph, listed, sizes) for sizes in (bounds, None))
        if any(call and _has_same_sizes(call, listed) for call in as_listed):
            real = _recorded_call(node, graph, listed, symbols)
            amounts.add(real.work if real else None)
    return amounts.pop() if len(amounts) == 1 else None


def _has_same_sizes(first: _ProductCall, second: _ProductCall) -> bool:
    sizes = [(call.operands[0].numel, call.operands[1].numel, call.result.numel) for call in (first, second)]
    return sizes[0] == sizes[1]


def _recorded_call(node: Node, graph: Graph, listed: _ProductCall, symbols: Symbols | None) -> _ProductCall | None:
    """Build the call from the node's shapes and its kernel's dtypes. With no symbols, use the record's examples."""
    tensors = []
    for name in (*node.inputs, *node.outputs[:1]):
        if name not in graph.types:
            continue
        shape = graph.types[name].shape if symbols is None else shape_of(graph, name, symbols)
        if shape is None:
            return None
        tensors.append(TensorType(graph.types[name].dtype, shape))
    if len(tensors) < 3:
        return None
    *inputs, result = tensors
    data, weights, *rest = _data_first(node.operator, inputs)
    operands = [replace(data, dtype=listed.operands[0].dtype), replace(weights, dtype=listed.operands[1].dtype), *rest]
    return replace(listed, operands=operands, result=replace(result, dtype=listed.result.dtype), channels_last=False)
