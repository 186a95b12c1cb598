"""Match the tensors that QNN dumped to the graph's values.

They are as the accelerator holds them: integers for a quantized op, and channels last wherever its layout pass chose.
"""

from collections.abc import Sequence

from etscope.backends.events import DelegateSite, InnerValue
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, principal
from etscope.ops import kinds
from etscope.ops.names import op_of_node_name

_FROM_CHANNELS_LAST = ((0, 2, 1), (0, 3, 1, 2), (0, 4, 1, 2, 3))


def inner_values(site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
    """An id is a node's name, `@` and the number of its output."""
    graph = site.graph
    if graph is None:
        return {}
    values = {}
    converted = [debug_id for debug_id in ids if op_of_node_name(debug_id.partition("@")[0]) in kinds.QUANTIZE]
    quantizers = _input_quantizers(graph, site)
    if len(converted) == len(quantizers):
        values = dict.fromkeys(converted, InnerValue(candidates=[(node, node) for node in quantizers]))
    for debug_id in ids:
        if node := principal(graph.nodes(site.handles_by_id.get(debug_id, ()))):
            quantizer = _quantizer_after(graph, node)
            # QNN moves integers as they are, and the graph has a scale only for those that it rounds there.
            if quantizer or not (graph.graph.is_quantized and node.operator in kinds.COPIES):
                values[debug_id] = InnerValue(candidates=[(node, quantizer or node)], orders=_FROM_CHANNELS_LAST)
    return values


def _quantizer_after(graph: GraphIndex, node: Node) -> Node | None:
    """QNN folds this quantizer into the node, whose first result is then the quantizer's integers."""
    users = graph.owner[node].consumers.get(node.outputs[0], ()) if node.outputs else ()
    return next((user for user in users if user.operator in kinds.QUANTIZE), None)


def _input_quantizers(graph: GraphIndex, site: DelegateSite) -> list[Node]:
    """Return the quantizers of the call's inputs, which QNN makes anew with no handle.

    One that follows a node of this call or an earlier one is left to that node's own tensor.
    """
    dumped = {*site.handles, *(handle for handles in site.handles_by_id.values() for handle in handles)}
    quantizers = []
    for name in (name for node in graph.nodes(site.handles) for name in node.inputs):
        dequantizer = _maker(graph, name, kinds.DEQUANTIZE)
        quantizer = dequantizer and _maker(graph, dequantizer.inputs[0], kinds.QUANTIZE)
        if quantizer is None or quantizer.inputs[0] in graph.graph.constants:
            continue
        maker = graph.graph.producers.get(quantizer.inputs[0])
        if maker is None or not (maker.is_quantization or maker.handle in dumped):
            quantizers.append(quantizer)
    return list(dict.fromkeys(quantizers))


def _maker(graph: GraphIndex, name: str, kind: kinds.OpKind) -> Node | None:
    node = graph.graph.producers.get(name)
    return node if node and node.inputs and node.operator in kind else None
