"""Link QNN's nodes to the graph's. QNN names them as the graph does after its transform passes."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from etscope.backends.events import DelegateSite, Kernel, Unexplained
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.source_graph import SourceGraph
from etscope.ops import kinds
from etscope.ops.names import op_of_node_name

NODE_PREFIXES = ("aten_", "quantized_decomposed_", "dim_order_ops_", "torchao_")
_PORTS = ("Input", "Output")  # They copy the call's arguments into and out of the accelerator's own layout.
_COUNTER = re.compile(r"_\d+$")
_PART = re.compile(r"_(?=[a-z])")  # Where a builder may have added to a name, as in `aten_embedding_default_convert`.
_LONGEST_NAME = 200  # Several times any node's; bounded, since names come from files.
_OTHER_LAYERS = (
    "The record and the trace differ in which convolutions and linear layers a QNN call has, so its links go by names "
    "that may have shifted. Check that both are from one export."
)
_NO_LATER_GRAPH = (
    "The record lacks the graph after QNN's passes, so nodes are linked by their order. "
    "Export with to_edge_transform_and_lower_to_qnn(..., generate_etrecord=True)."
)


def describe_nodes(site: DelegateSite, kernels: Sequence[Kernel], names: Sequence[str]) -> None:
    """Give each kernel its op, and its layer or its role. `names` holds their node names. Raises Unexplained."""
    for kernel, name in zip(kernels, names, strict=True):
        if name.startswith(NODE_PREFIXES):
            kernel.op = kernel.stated_op = op_of_node_name(name)
        if kernel.op in kinds.QUANTIZATION:  # QNN folds the graph's own into their ops, and adds these.
            kernel.role = "conversion"
        elif name in _PORTS:
            kernel.role = "layout"
    logged = {name: kernel for kernel, name in zip(kernels, names, strict=True) if kernel.role is None}
    if site.graph is None or not logged:
        return
    delegated = [node for node in site.graph.nodes(site.handles) if not node.is_quantization]
    doubt: str | None
    if isinstance(site.graph, SourceGraph):
        links, doubt = _by_order(logged, delegated, site.graph), _NO_LATER_GRAPH
    else:
        links, doubt = _by_name(logged, delegated)
    for name, kernel in logged.items():
        if name in links:
            _link(kernel, links[name], site.graph, doubt)
        elif kernel.op in kinds.COPIES:
            kernel.role = "layout"


def _link(kernel: Kernel, node: Node, graph: GraphIndex, doubt: str | None) -> None:
    kernel.op = node.op
    kernel.nodes = (node,)
    kernel.layer = graph.layer(node).inferred() if doubt else graph.layer(node)
    kernel.note = doubt
    kernel.inputs = graph.input_types(node)
    kernel.outputs = graph.output_types(node)
    if kernel.layer.attribution == "none" and node.operator in kinds.COPIES:
        kernel.role = "layout"


def _by_name(logged: dict[str, Kernel], delegated: list[Node]) -> tuple[dict[str, Node], str | None]:
    """Return the node for each name, and the reason to doubt these links, if there is one."""
    nodes = {node.name: node for node in delegated}
    links = {name: node for name in logged if (node := _node_or_whole(name, nodes))}
    ran = {name: kernel.op for name, kernel in logged.items() if kernel.op and kernel.op in kinds.WEIGHTED}
    recorded = {node.name: node.op for node in delegated if node.operator in kinds.WEIGHTED}
    # Compiling may split a layer into more of its kind, but neither makes nor removes a kind.
    if extra := set(ran.values()) - set(recorded.values()):
        raise Unexplained(f"QNN ran a {min(extra)}, and the record puts no {min(extra)} there")
    if ran and (lacking := set(recorded.values()) - set(ran.values())):
        raise Unexplained(f"the record puts a {min(lacking)} there, and QNN ran none")
    return links, None if ran == recorded else _OTHER_LAYERS


def _node_or_whole(name: str, nodes: dict[str, Node]) -> Node | None:
    """Return the node of that name, or else the one that a builder made it a part of."""
    beginnings = [name[: part.start()] for part in _PART.finditer(name, 0, _LONGEST_NAME)]
    return next((nodes[candidate] for candidate in (name, *reversed(beginnings)) if candidate in nodes), None)


def _by_order(logged: dict[str, Kernel], delegated: list[Node], graph: GraphIndex) -> dict[str, Node]:
    """Link to the graph from before the passes, which may renumber an op's nodes, add moves and change the handles."""
    in_method = {node.name: node for node in graph.owner}
    everywhere = _by_stem(in_method)
    in_call = _by_stem(node.name for node in delegated)
    links: dict[str, Node] = {}
    for stem, names in _by_stem(name for name, kernel in logged.items() if kernel.op not in kinds.COPIES).items():
        if len(names) == len(everywhere[stem]):
            links |= {name: in_method[recorded] for name, recorded in zip(names, everywhere[stem], strict=True)}
        elif names == in_call[stem]:
            links |= {name: in_method[name] for name in names}
    return links


def _by_stem(names: Iterable[str]) -> dict[str, list[str]]:
    """Group the names that differ only in their number, and sort each group by that number."""
    groups = defaultdict(list)
    for name in sorted(names, key=lambda text: (len(text), text)):
        groups[_COUNTER.sub("", name)].append(name)
    return groups
