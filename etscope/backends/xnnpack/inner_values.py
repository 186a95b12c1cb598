"""Which of the graph's values each node of a payload computes."""

from etscope.backends.events import DelegateSite, InnerValue
from etscope.backends.xnnpack.expected import fused_after
from etscope.backends.xnnpack.payload import Payload
from etscope.backends.xnnpack.vocabulary import OPS_OF_NODE, node_event
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex

_FROM_NHWC = (0, 3, 1, 2)


def inner_values(payload: Payload, site: DelegateSite) -> dict[str, InnerValue]:
    graph, found = site.graph, {}
    if graph is None:
        return {}
    absorbed = set(site.handles) - {node.handle for node in payload.nodes if node.kind != "Convert"}
    for index, node in enumerate(payload.nodes):
        siblings = graph.by_handle.get(node.handle, []) if node.handle is not None else []
        scheme = payload.values[node.outputs[0]].scheme if node.outputs else None
        if node.kind == "Convert" and scheme:
            # A dynamically quantized value has its own scale for each row, so only its floats can be compared.
            quantizers = [each for each in siblings if each.op.startswith("quantize_")]
            candidates = [
                (each, _next(graph, each, "dequantize_") if scheme == "dynamic" else each) for each in quantizers
            ]
        else:
            candidates = []
            for origin in (each for each in siblings if each.op in OPS_OF_NODE.get(node.kind, ())):
                last = [origin, *fused_after(origin, graph, absorbed)][-1]
                candidates.append((origin, _next(graph, last, "quantize_") if scheme else last))
        if candidates:
            coarse = any(payload.values[each].scheme == "group" for each in node.inputs)  # Their scales are bfloat16.
            found[node_event(node.kind, index)] = InnerValue(candidates, (_FROM_NHWC,), "bfloat16" if coarse else None)
    return found


def _next(graph: GraphIndex, node: Node, prefix: str) -> Node:
    return next((user for user in graph.owner[node].users(node) if user.op.startswith(prefix)), node)
