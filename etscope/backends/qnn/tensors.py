"""Which of the graph's values each tensor that QNN dumped is.

They are as the accelerator holds them: a quantized op's integers, with channels last wherever its layout pass chose so.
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
    found = {}
    converted = [each for each in ids if op_of_node_name(each.partition("@")[0]) in kinds.QUANTIZE]
    quantizers = _input_quantizers(graph, site)
    if len(converted) == len(quantizers):
        found = dict.fromkeys(converted, InnerValue(candidates=[(each, each) for each in quantizers]))
    for debug_id in ids:
        if node := principal(graph.nodes(site.handles_by_id.get(debug_id, ()))):
            quantizer = _quantizer_after(graph, node)
            # QNN moves integers as they are, and the graph has a scale only for those that it rounds there.
            if quantizer or not (graph.graph.is_quantized and node.operator in kinds.COPIES):
                found[debug_id] = InnerValue(candidates=[(node, quantizer or node)], orders=_FROM_CHANNELS_LAST)
    return found


def _quantizer_after(graph: GraphIndex, node: Node) -> Node | None:
    """QNN folds it into the node, whose first result is then its integers."""
    users = graph.owner[node].consumers.get(node.outputs[0], ()) if node.outputs else ()
    return next((user for user in users if user.operator in kinds.QUANTIZE), None)


def _input_quantizers(graph: GraphIndex, site: DelegateSite) -> list[Node]:
    """Those that round the call's inputs, which QNN makes anew with no handle.

    One that follows a node of this call or an earlier one is left to that node's own tensor.
    """
    dumped = {*site.handles, *(handle for handles in site.handles_by_id.values() for handle in handles)}
    found = []
    for name in (name for node in graph.nodes(site.handles) for name in node.inputs):
        dequantizer = _maker(graph, name, kinds.DEQUANTIZE)
        quantizer = dequantizer and _maker(graph, dequantizer.inputs[0], kinds.QUANTIZE)
        if quantizer is None or quantizer.inputs[0] in graph.graph.constants:
            continue
        maker = graph.graph.producers.get(quantizer.inputs[0])
        if maker is None or not (maker.is_quantization or maker.handle in dumped):
            found.append(quantizer)
    return list(dict.fromkeys(found))


def _maker(graph: GraphIndex, name: str, kind: kinds.Kind) -> Node | None:
    node = graph.graph.producers.get(name)
    return node if node and node.inputs and node.operator in kind else None
