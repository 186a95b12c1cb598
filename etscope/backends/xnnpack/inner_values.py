"""Which of the graph's values each node of a payload computes."""

from etscope.backends.events import DelegateSite, InnerValue
from etscope.backends.xnnpack.origins import absorbed_handles, fused_after, nodes_with
from etscope.backends.xnnpack.payload import PayloadNode, XnnpackPayload
from etscope.backends.xnnpack.vocabulary import is_origin_of, node_event
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.ops import kinds

_FROM_NHWC = (0, 3, 1, 2)


def inner_values(payload: XnnpackPayload, site: DelegateSite) -> dict[str, InnerValue]:
    """Return each node's value, by the name of its event on the reference runtime."""
    if site.graph is None:
        return {}
    absorbed = absorbed_handles(payload, site)
    values = {}
    for index, node in enumerate(payload.nodes):
        candidates = _candidates(node, payload, site.graph, absorbed)
        if not candidates:
            continue
        has_bfloat16_scales = any(payload.values[value].scheme == "group" for value in node.inputs)
        values[node_event(node.kind, index)] = InnerValue(
            candidates=candidates, orders=(_FROM_NHWC,), precision="bfloat16" if has_bfloat16_scales else None
        )
    return values


def _candidates(
    node: PayloadNode, payload: XnnpackPayload, graph: GraphIndex, absorbed: set[int]
) -> list[tuple[Node, Node]]:
    siblings = nodes_with(graph, node.handle)
    is_quantized = bool(node.outputs) and payload.values[node.outputs[0]].scheme is not None
    if node.kind == "Convert" and is_quantized:
        quantizers = [sibling for sibling in siblings if sibling.operator in kinds.QUANTIZE]
        if payload.quantizes_dynamically(node):  # Each row has its own scale, so only the floats can be compared.
            return [(quantizer, _user_or_itself(graph, quantizer, kinds.DEQUANTIZE)) for quantizer in quantizers]
        return [(quantizer, quantizer) for quantizer in quantizers]
    candidates = []
    for origin in siblings:
        if not is_origin_of(origin, node.kind):
            continue
        fused = fused_after(origin, graph, absorbed)
        last = fused[-1] if fused else origin
        if is_quantized:
            last = _user_or_itself(graph, last, kinds.QUANTIZE)
        candidates.append((origin, last))
    return candidates


def _user_or_itself(graph: GraphIndex, node: Node, kind: kinds.OpKind) -> Node:
    return next((user for user in graph.owner[node].users(node) if user.operator in kind), node)
