"""Which of the record's nodes a node of the payload came from."""

from etscope.backends.events import DelegateSite
from etscope.backends.op_keys import op_key
from etscope.backends.xnnpack.payload import Payload
from etscope.backends.xnnpack.vocabulary import is_origin_of
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, principal
from etscope.ops import kinds
from etscope.tensors.data import TensorType

_TAKES_BATCH_NORM = ("convolution", "linear", "addmm")
_TAKES_ACTIVATION = (*_TAKES_BATCH_NORM, "add", "sub", "mul")
_MAX_FUSED = 4  # Ends the walk in a damaged graph that has a cycle.


def graph_node(graph: GraphIndex, kind: str, handle: int | None, weight: TensorType | None = None) -> Node | None:
    """Of the nodes with this handle, the one that became a payload node of this kind, with this weight."""
    nodes = nodes_with(graph, handle)
    if kind == "Convert":
        return next((node for node in nodes if node.is_quantization), principal(nodes))
    alike = [node for node in nodes if is_origin_of(node, kind)]
    if not alike:
        return principal(nodes)
    if len(alike) > 1 and weight is not None:  # One handle covers all of an LSTM's weights.
        return next((node for node in alike if could_take(node, weight, graph)), alike[0])
    return alike[0]


def nodes_with(graph: GraphIndex, handle: int | None) -> list[Node]:
    return [] if handle is None else graph.by_handle.get(handle, [])


def could_take(node: Node, weight: TensorType, graph: GraphIndex) -> bool:
    """By size alone, since the payload lays weights out in its own way."""
    return any(each.numel == weight.numel for each in graph.input_types(node))


def absorbed_handles(payload: Payload, site: DelegateSite) -> set[int]:
    """Those that were delegated and have no node of their own. A Convert only borrows its handle."""
    return set(site.handles) - {node.handle for node in payload.nodes if node.kind != "Convert"}


def fused_after(origin: Node, graph: GraphIndex, absorbed: set[int]) -> list[Node]:
    """The batch norm and activation that follow `origin` and have no node of their own."""
    fused: list[Node] = []
    if op_key(origin) not in _TAKES_ACTIVATION and origin.operator not in kinds.BATCH_NORMS:
        return fused
    last = origin
    while len(fused) < _MAX_FUSED:
        users = graph.owner[last].users(last)
        if len(users) != 1 or users[0].handle not in absorbed:
            break
        user = users[0]
        is_folded_norm = user.operator in kinds.BATCH_NORMS and last is origin and op_key(origin) in _TAKES_BATCH_NORM
        if not is_folded_norm and user.operator not in kinds.CLAMPS:
            break
        fused.append(user)
        last = user
    return fused
