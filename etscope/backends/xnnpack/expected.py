"""The kernels that a delegate call should run, from its payload or, failing that, from the graph."""

from collections import Counter
from dataclasses import dataclass, replace

from etscope.backends.events import DelegateSite, Kernel, Unexplained
from etscope.backends.xnnpack.alignment import Step
from etscope.backends.xnnpack.payload import Payload, PayloadNode
from etscope.backends.xnnpack.vocabulary import ADDED_ROLES, FAMILIES_OF_NODE, FAMILIES_OF_OP, HEAVY, OPS_OF_NODE
from etscope.etrecord.graph import Node, Ref
from etscope.etrecord.layers import GraphIndex, principal
from etscope.tensors.data import TensorType

_ACTIVATIONS = OPS_OF_NODE["Clamp"]
_FUSABLE = (*_ACTIVATIONS, "_native_batch_norm_legit_no_training", "native_batch_norm")
_CLAMP = frozenset(["clamp"])
_WEIGHTED = ("FullyConnected", "Conv2d", "DepthwiseConv2d", "ConvTranspose2d")


@dataclass
class Expected:
    step: Step
    kernel: Kernel  # What to report if the step ran; its name is filled in later.
    splits_off: bool = False  # An activation that the kernel before it keeps, unless this one runs.
    quantized: bool | None = None  # Whether its weights are, where that is certain.


def from_payload(payload: Payload, site: DelegateSite) -> list[Expected]:
    expected = []
    for node, kernel in zip(payload.nodes, node_kernels(payload, site), strict=True):
        families = FAMILIES_OF_NODE.get(node.kind, frozenset())
        dynamic = node.kind == "Convert" and payload.values[node.outputs[0]].scheme == "dynamic"
        weight = payload.values[node.inputs[1]] if node.kind in _WEIGHTED and len(node.inputs) > 1 else None
        # A dynamic Convert usually moves into its GEMM; a concatenation is logged once, or once per input.
        expected.append(
            Expected(Step(families, optional=dynamic), kernel, quantized=bool(weight.scheme) if weight else None)
        )
        if node.kind.startswith("Concatenate"):
            expected += [Expected(Step(families, optional=True), kernel)] * (len(node.inputs) - 1)
        if node.clamp and node.kind != "Clamp":
            expected.append(_split_activation(kernel, site.graph))
    return expected


def node_kernels(payload: Payload, site: DelegateSite) -> list[Kernel]:
    """What each of the payload's nodes stands for."""
    graph, kernels = site.graph, []
    absorbed = set(site.handles) - {node.handle for node in payload.nodes if node.kind != "Convert"}
    for node in payload.nodes:
        families = FAMILIES_OF_NODE.get(node.kind, frozenset())
        kernel = Kernel(
            "",
            OPS_OF_NODE.get(node.kind, (None,))[0],
            inputs=tuple(payload.values[value].type for value in node.inputs),
            outputs=tuple(payload.values[value].type for value in node.outputs),
            channels_last=True,
        )
        origin = graph_node(node, graph, kernel.inputs) if graph else None
        dynamic = node.kind == "Convert" and payload.values[node.outputs[0]].scheme == "dynamic"
        if node.kind == "Convert" or (origin is None and node.handle is None and families & ADDED_ROLES.keys()):
            kernel.op, kernel.role = None, next(ADDED_ROLES[family] for family in families)
            if dynamic and graph and origin:
                kernel.layer = graph.layer(origin).inferred()
        elif node.handle is None and node.kind == "StaticReshape":  # As around a 1-D convolution.
            kernel.op, kernel.role = None, "layout"
        elif graph and origin:
            _require_same_weight(node, payload, origin, graph, site)
            _link(kernel, origin, graph, absorbed)
        kernels.append(kernel)
    return kernels


def from_graph(graph: GraphIndex, site: DelegateSite) -> list[Expected]:
    """A handle is listed once per delegated node, but which of its nodes those are is not recorded."""
    expected: list[Expected] = []
    listed, seen, fused = Counter(site.handles), Counter[int](), set[Node]()
    for handle in site.handles:
        nodes = graph.by_handle.get(handle, [])
        seen[handle] += 1
        real = [node for node in nodes if not node.is_quantization]
        if listed[handle] == len(nodes):
            real = [node for node in [nodes[seen[handle] - 1]] if not node.is_quantization]
        elif len(real) == 1 and seen[handle] > 1:
            real = []
        if not real or (len(real) == 1 and real[0] in fused):
            continue
        families = frozenset[str]().union(*(FAMILIES_OF_OP.get(node.op, ()) for node in real))
        kernel = Kernel("", layer=graph.layer(real[0]).inferred(), nodes=(real[0],))
        if len(real) == 1:
            _link(kernel, real[0], graph, set(site.handles))
            kernel.inputs, kernel.outputs = graph.input_types(real[0]), graph.output_types(real[0])
            fused.update(kernel.nodes[1:])
        # Quantization nodes borrow the handle, and may be all that this call has of it.
        doubtful = len(real) > 1 or listed[handle] < len(nodes)
        certain = not doubtful and not families.isdisjoint(HEAVY) and "norm" not in real[0].op
        vanishes = doubtful or not families or not families.isdisjoint(["copy", "transpose"])
        quantized = _has_quantized_weight(real[0], graph) if certain else None
        expected.append(Expected(Step(families, optional=vanishes and not certain), kernel, quantized=quantized))
        if any(node.op in _ACTIVATIONS for node in kernel.nodes[1:]):
            expected.append(_split_activation(kernel, graph))
    return expected


def graph_node(node: PayloadNode, graph: GraphIndex, inputs: tuple[TensorType, ...] = ()) -> Node | None:
    nodes = graph.by_handle.get(node.handle, []) if node.handle is not None else []
    if node.kind == "Convert":
        return next((each for each in nodes if each.is_quantization), principal(nodes))
    alike = [each for each in nodes if each.op in OPS_OF_NODE.get(node.kind, ())]
    if len(alike) > 1 and node.kind in _WEIGHTED and len(inputs) > 1:  # One handle covers all of an LSTM's weights.
        return next((each for each in alike if _could_take(each, inputs[1], graph)), alike[0])
    return alike[0] if alike else principal(nodes)


def _could_take(node: Node, weight: TensorType, graph: GraphIndex) -> bool:
    return weight.numel in [each.numel for each in graph.input_types(node)]


def fused_after(origin: Node, graph: GraphIndex, absorbed: set[int]) -> list[Node]:
    """The batch norm and activation that follow `origin` and have no node of their own."""
    fused, last = list[Node](), origin
    if origin.op not in ("convolution", "linear", "addmm", "add", "sub", "mul") and "norm" not in origin.op:
        return fused
    while len(users := graph.owner[last].users(last)) == 1 and len(fused) < 4:
        last = users[0]
        if last.op not in _FUSABLE or last.handle not in absorbed:
            break
        if "norm" in last.op and (origin.op not in ("convolution", "linear", "addmm") or fused):
            break
        fused.append(last)
    return fused


def _link(kernel: Kernel, origin: Node, graph: GraphIndex, absorbed: set[int]) -> None:
    kernel.op, kernel.layer = origin.op, graph.layer(origin).inferred()
    kernel.nodes = (origin, *fused_after(origin, graph, absorbed))


def _has_quantized_weight(node: Node, graph: GraphIndex) -> bool | None:
    weight, owner = node.argument("weight"), graph.owner[node]
    if not isinstance(weight, Ref):
        return None
    maker = owner.producers.get(weight.name)
    return False if maker is None else maker.is_quantization or None


def _split_activation(kernel: Kernel, graph: GraphIndex | None) -> Expected:
    nodes = tuple(node for node in kernel.nodes[1:] if node.op in _ACTIVATIONS)
    layer = graph.layer(nodes[0]).inferred() if graph and nodes else kernel.layer
    clamp = replace(kernel, op=nodes[0].op if nodes else "clamp", layer=layer, nodes=nodes, inputs=kernel.outputs)
    return Expected(Step(_CLAMP, optional=True), clamp, splits_off=True)


def _require_same_weight(
    node: PayloadNode, payload: Payload, origin: Node, graph: GraphIndex, site: DelegateSite
) -> None:
    if node.kind not in _WEIGHTED or len(node.inputs) < 2:
        return
    if node.handle not in site.handles:
        raise Unexplained(f"its {node.kind} has debug handle {node.handle}, which the record does not put there")
    weight, candidates = payload.values[node.inputs[1]].type, graph.input_types(origin)
    comparable = origin.op in OPS_OF_NODE[node.kind] and not any(each.dynamic for each in candidates[1:])
    if comparable and not _could_take(origin, weight, graph):
        raise Unexplained(f"its weight is {weight}, and the record's {origin.op} has none of that size")
