"""Which of the record's nodes a node of the payload came from."""

from dataclasses import replace

from etscope.backends.events import DelegateSite
from etscope.backends.op_keys import op_key
from etscope.backends.xnnpack.payload import PayloadNode, XnnpackPayload
from etscope.backends.xnnpack.vocabulary import is_origin_of
from etscope.etrecord.graph import Node, Ref
from etscope.etrecord.layers import GraphIndex, principal
from etscope.ops import kinds
from etscope.tensors.data import TensorType

_TAKES_BATCH_NORM = ("convolution", "linear", "addmm")
_TAKES_ACTIVATION = (*_TAKES_BATCH_NORM, "add", "sub", "mul")
_MAX_FUSED = 4  # Ends the walk in a damaged graph that has a cycle.


def graph_node(
    graph: GraphIndex, kind: str, handle: int | None, weight: TensorType | None = None, output: TensorType | None = None
) -> Node | None:
    """Return the node with this handle that became a payload node of this kind, with this weight and output."""
    nodes = nodes_with(graph, handle)
    if kind == "Convert":
        return next((node for node in nodes if node.is_quantization), principal(nodes))
    alike = [node for node in nodes if is_origin_of(node, kind)]
    if len(alike) > 1 and weight is not None:  # One handle covers all of an LSTM's weights.
        alike = [node for node in alike if could_take(node, weight, graph)] or alike
    if len(alike) > 1 and output is not None:  # One handle covers all of attention's reshapes.
        shaped = [node for node in alike if any(result.shape == output.shape for result in graph.output_types(node))]
        alike = shaped or alike
    return alike[0] if alike else principal(nodes)


def nodes_with(graph: GraphIndex, handle: int | None) -> list[Node]:
    return [] if handle is None else graph.by_handle.get(handle, [])


def could_take(node: Node, weight: TensorType, graph: GraphIndex) -> bool:
    """Judge by size alone, since the payload lays weights out in its own way."""
    return any(tensor.numel == weight.numel for tensor in graph.input_types(node))


def absorbed_handles(payload: XnnpackPayload, site: DelegateSite) -> set[int]:
    """Return the delegated handles that have no node of their own. A Convert only borrows its handle."""
    return set(site.handles) - {node.handle for node in payload.nodes if node.kind != "Convert"}


def fused_after(origin: Node, graph: GraphIndex, absorbed: set[int]) -> list[Node]:
    """Return the batch norm and activation that follow `origin` and have no node of their own."""
    fused: list[Node] = []
    if op_key(origin) not in _TAKES_ACTIVATION and origin.operator not in kinds.BATCH_NORMS:
        return fused
    last = origin
    while len(fused) < _MAX_FUSED:
        users = graph.owner[last].users(last)
        if len(users) != 1 or users[0].handle not in absorbed:
            break
        user = users[0]
        is_folded_norm = last is origin and _can_fold(user, into=origin)
        if not is_folded_norm and user.operator not in kinds.CLAMPS:
            break
        fused.append(user)
        last = user
    return fused


def _can_fold(norm: Node, *, into: Node) -> bool:
    has_weight = isinstance(norm.argument("weight"), Ref)  # The compiler folds none with affine=False.
    return norm.operator in kinds.BATCH_NORMS and has_weight and op_key(into) in _TAKES_BATCH_NORM


def is_lone_batch_norm(node: PayloadNode, payload: XnnpackPayload) -> bool:
    """A batch norm that cannot be folded is compiled into a 1x1 depthwise convolution, which gets no handle."""
    weight = payload.weight_of(node)
    if node.kind != "DepthwiseConv2d" or node.handle is not None or weight is None:
        return False
    return weight.type.numel == max(weight.shape, default=0)


def with_lost_handles(payload: XnnpackPayload, site: DelegateSite) -> XnnpackPayload:
    """Restore the handles that the compiler drops from lone batch norms, a SiLU's nodes and rebuilt linear layers."""
    nameless = [node for node in payload.nodes if node.handle is None]
    if site.graph is None or not nameless:
        return payload
    graph = site.graph
    delegated = [node for handle in dict.fromkeys(site.handles) for node in nodes_with(graph, handle)]
    handles: dict[PayloadNode, int | None] = {}
    if norms := [node for node in nameless if is_lone_batch_norm(node, payload)]:
        listed = set(site.handles)
        folded = {node for origin in delegated for node in fused_after(origin, graph, listed)}
        unfolded = [node for node in delegated if node.operator in kinds.BATCH_NORMS and node not in folded]
        handles |= _in_order(norms, unfolded, payload, graph)
    silus = [node for node in delegated if node.op == "silu"]
    for kind in ("Sigmoid", "Multiply"):
        handles |= _in_order([node for node in nameless if node.kind == kind], silus, payload, graph)
    kept = {node.handle for node in payload.nodes}
    lost = (node for handle in dict.fromkeys(site.handles) if handle not in kept for node in nodes_with(graph, handle))
    products = [node for node in lost if node.op in ("addmm", "mm", "bmm")]  # `to_edge` takes a linear layer apart.
    handles |= _in_order([node for node in nameless if node.kind == "FullyConnected"], products, payload, graph)
    return replace(payload, nodes=[replace(node, handle=handles.get(node, node.handle)) for node in payload.nodes])


def _in_order(
    compiled: list[PayloadNode], recorded: list[Node], payload: XnnpackPayload, graph: GraphIndex
) -> dict[PayloadNode, int | None]:
    """Return each node's handle, if the record has just as many nodes, and they take tensors of the same sizes."""
    pairs = list(zip(compiled, recorded, strict=False))
    taken = (payload.weight_of(node) or payload.values[node.inputs[0]] for node, _ in pairs)
    fits = all(could_take(origin, value.type, graph) for (_, origin), value in zip(pairs, taken, strict=True))
    return {node: origin.handle for node, origin in pairs} if fits and len(compiled) == len(recorded) else {}
