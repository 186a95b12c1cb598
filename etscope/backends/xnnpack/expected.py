"""The kernels that a delegate call should run, from its payload or, failing that, from the graph."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

from etscope.backends.events import DelegateSite, Kernel
from etscope.backends.xnnpack.alignment import AlignmentStep
from etscope.backends.xnnpack.origins import (
    absorbed_handles,
    fused_after,
    graph_node,
    is_lone_batch_norm,
    with_lost_handles,
)
from etscope.backends.xnnpack.payload import PayloadNode, XnnpackPayload
from etscope.backends.xnnpack.vocabulary import (
    ADDED_ROLES,
    BATCH_NORM,
    FAMILIES_OF_NODE,
    HEAVY,
    OPS_OF_NODE,
    TAKES_IN,
    families_of,
)
from etscope.etrecord.graph import Node, Ref
from etscope.etrecord.layers import GraphIndex
from etscope.ops import kinds

_CLAMP = frozenset(["clamp"])
_OFTEN_REMOVED = frozenset(["copy", "transpose"])


@dataclass(frozen=True, kw_only=True)
class ExpectedKernel:
    step: AlignmentStep
    kernel: Kernel  # What to report if the step ran; its name is filled in later.
    splits_off: bool = False  # An activation that the kernel before it keeps, unless this one runs.
    quantized: bool | None = None  # Whether its weights are, where that is certain.
    node: int | None = None  # Its position in the payload.


def from_payload(payload: XnnpackPayload, site: DelegateSite) -> list[ExpectedKernel]:
    expected = []
    for position, (node, kernel) in enumerate(zip(payload.nodes, node_kernels(payload, site), strict=True)):
        families = FAMILIES_OF_NODE.get(node.kind, frozenset())
        weight = payload.weight_of(node)
        # Dynamic quantization usually moves into its GEMM.
        step = AlignmentStep(families, optional=payload.quantizes_dynamically(node))
        quantized = bool(weight.scheme) if weight else None
        expected.append(ExpectedKernel(step=step, kernel=kernel, quantized=quantized, node=position))
        if node.kind.startswith("Concatenate"):  # It is logged once, or once per input.
            further = ExpectedKernel(step=AlignmentStep(families, optional=True), kernel=kernel, node=position)
            expected += [further] * (len(node.inputs) - 1)
        if node.clamp and node.kind != "Clamp":
            expected.append(replace(_split_activation(kernel, site.graph), node=position))
    return expected


def optional_if_taken_in(expected: ExpectedKernel, graph: GraphIndex) -> ExpectedKernel:
    """Make a square or a pad optional if its only user can take it in, so that alignment drops it and not its twin."""
    if not expected.kernel.nodes:
        return expected
    node = expected.kernel.nodes[0]
    users = graph.owner[node].users(node)
    if len(users) != 1 or len(set(node.inputs)) != 1:
        return expected
    if not any(node.op in TAKES_IN.get(family, ()) for family in families_of(users[0])):
        return expected
    return replace(expected, step=replace(expected.step, optional=True))


def node_kernels(payload: XnnpackPayload, site: DelegateSite) -> list[Kernel]:
    """Return a kernel for each of the payload's nodes."""
    payload = with_lost_handles(payload, site)
    absorbed = absorbed_handles(payload, site)
    return [_node_kernel(node, payload, site, absorbed) for node in payload.nodes]


def _node_kernel(node: PayloadNode, payload: XnnpackPayload, site: DelegateSite, absorbed: set[int]) -> Kernel:
    graph = site.graph
    weight = payload.weight_of(node)
    weight_type = weight.type if weight else None
    outputs = tuple(payload.values[value].type for value in node.outputs)
    origin = graph_node(graph, node.kind, node.handle, weight_type, next(iter(outputs), None)) if graph else None
    kernel = Kernel(
        name="",
        role=_added_role(node),
        inputs=tuple(payload.values[value].type for value in node.inputs),
        outputs=outputs,
        channels_last=True,
    )
    if kernel.role is not None:
        if graph and origin and payload.quantizes_dynamically(node):
            kernel.layer = graph.layer(origin).inferred()
    elif graph and origin:
        _link(kernel, origin, graph, absorbed)
    elif is_lone_batch_norm(node, payload):
        kernel.op = BATCH_NORM
    elif node.kind in OPS_OF_NODE:
        kernel.op = OPS_OF_NODE[node.kind][0]
    return kernel


def _added_role(node: PayloadNode) -> str | None:
    """Return the role of a node that is not the model's own work."""
    if node.kind == "Convert":
        return ADDED_ROLES["convert"]
    # The compiler inserts transposes to reach NHWC, and reshapes around a 1-D convolution.
    if node.handle is None and node.kind in ("StaticTranspose", "StaticReshape"):
        return ADDED_ROLES["transpose"]
    return None


def from_graph(graph: GraphIndex, site: DelegateSite) -> list[ExpectedKernel]:
    expected = []
    delegated_handles = set(site.handles)
    fused: set[Node] = set()
    for nodes, is_doubtful in _delegated_nodes(graph, site.handles):
        first = nodes[0]
        kernel = Kernel(name="", layer=graph.layer(first).inferred(), nodes=(first,))
        if len(nodes) == 1:
            if first in fused:
                continue
            _link(kernel, first, graph, delegated_handles)
            kernel.inputs = graph.input_types(first)
            kernel.outputs = graph.output_types(first)
            fused.update(kernel.nodes[1:])
        expected.append(_expected_of_nodes(nodes, is_doubtful, kernel, graph))
        if _fused_activations(kernel):
            expected.append(_split_activation(kernel, graph))
    return expected


def _delegated_nodes(graph: GraphIndex, handles: tuple[int, ...]) -> Iterator[tuple[list[Node], bool]]:
    """Yield the nodes that each listed handle may stand for, less quantization, and whether that is in doubt.

    A handle is listed once per delegated node, but which of its nodes those are is not recorded.
    """
    listed = Counter(handles)
    seen = Counter[int]()
    for handle in handles:
        nodes = graph.by_handle.get(handle, [])
        position = seen[handle]
        seen[handle] += 1
        all_were_delegated = listed[handle] == len(nodes)
        candidates = [nodes[position]] if all_were_delegated else nodes
        candidates = [node for node in candidates if not node.is_quantization]
        is_repeat = not all_were_delegated and len(candidates) == 1 and position > 0
        if candidates and not is_repeat:
            # Quantization nodes borrow the handle, and may be all that this call has of it.
            yield candidates, len(candidates) > 1 or listed[handle] < len(nodes)


def _expected_of_nodes(nodes: list[Node], is_doubtful: bool, kernel: Kernel, graph: GraphIndex) -> ExpectedKernel:
    families = frozenset[str]().union(*map(families_of, nodes))
    # A batch norm may run as a convolution, but has no weight like one's.
    is_certain = not is_doubtful and not families.isdisjoint(HEAVY) and nodes[0].operator not in kinds.BATCH_NORMS
    if is_certain:
        return ExpectedKernel(
            step=AlignmentStep(families), kernel=kernel, quantized=_has_quantized_weight(nodes[0], graph)
        )
    may_vanish = is_doubtful or not families or not families.isdisjoint(_OFTEN_REMOVED)
    return ExpectedKernel(step=AlignmentStep(families, optional=may_vanish), kernel=kernel)


def _link(kernel: Kernel, origin: Node, graph: GraphIndex, absorbed: set[int]) -> None:
    kernel.op = origin.op
    kernel.layer = graph.layer(origin).inferred()
    kernel.nodes = (origin, *fused_after(origin, graph, absorbed))


def _has_quantized_weight(node: Node, graph: GraphIndex) -> bool | None:
    """Return None if the graph does not show."""
    weight = node.argument("weight")
    if not isinstance(weight, Ref):
        return None
    maker = graph.owner[node].producers.get(weight.name)
    if maker is None:
        return False
    return True if maker.is_quantization else None


def _fused_activations(kernel: Kernel) -> tuple[Node, ...]:
    return tuple(node for node in kernel.nodes[1:] if node.operator in kinds.CLAMPS)


def _split_activation(kernel: Kernel, graph: GraphIndex | None) -> ExpectedKernel:
    """XNNPACK may run a node's clamp as a kernel of its own."""
    nodes = _fused_activations(kernel)
    clamp = replace(kernel, op="clamp", nodes=nodes, inputs=kernel.outputs)
    if graph and nodes:
        clamp.op = nodes[0].op
        clamp.layer = graph.layer(nodes[0]).inferred()
    return ExpectedKernel(step=AlignmentStep(_CLAMP, optional=True), kernel=clamp, splits_off=True)
