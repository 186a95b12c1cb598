"""Graphviz's DOT language. Modules are nested boxes, delegated nodes have round corners, and the fill shows time."""

from collections.abc import Iterator, Sequence

from etscope.etrecord.provenance import ancestors
from etscope.visualization.converters.nodes import NodesByMethod, ViewerNode
from etscope.visualization.text import printable

_OPENING = (
    "digraph etscope {",
    'graph [fontname="sans-serif", color="#999999", labeljust=l]',
    'node [shape=box, fontname="sans-serif", fontsize=10, colorscheme=oranges9]',
)
_PALEST = 1
_DARKEST = 6  # Of the scheme's nine shades; black text is hard to read on the rest.


def dot_text(methods: NodesByMethod) -> str:
    lines = list(_OPENING)
    for method_number, (method, nodes) in enumerate(methods.items()):
        lines += _boxes(method, method_number, nodes)
        lines += _edges(method_number, nodes)
    lines.append("}")
    return "\n".join(lines) + "\n"


def _boxes(method: str, method_number: int, nodes: Sequence[ViewerNode]) -> Iterator[str]:
    """The nodes go in the order of their modules, so that each module's cluster is opened once."""
    largest_share = max(map(_share, nodes)) or 1
    modules_of = [ancestors(node.module or "") for node in nodes]
    open_modules: list[str] = []
    for position in sorted(range(len(nodes)), key=lambda index: modules_of[index]):
        modules = modules_of[position]
        while open_modules != modules[: len(open_modules)]:
            open_modules.pop()
            yield "}"
        for module in modules[len(open_modules) :]:
            label = module.rpartition(".")[2] or method
            yield f"subgraph cluster_{method_number}_{position}_{len(open_modules)} {{"
            yield f"label={_quoted(label)}"
            open_modules.append(module)
        yield f"{_node_id(method_number, position)} [{_attributes(nodes[position], largest_share)}]"
    for _ in open_modules:
        yield "}"


def _edges(method_number: int, nodes: Sequence[ViewerNode]) -> Iterator[str]:
    ids = {node.node: _node_id(method_number, position) for position, node in enumerate(nodes)}
    for position, node in enumerate(nodes):
        for feeder in node.inputs:
            yield f"{ids[feeder]} -> {_node_id(method_number, position)}"


def _node_id(method_number: int, position: int) -> str:
    return f"n{method_number}_{position}"


def _attributes(node: ViewerNode, largest_share: float) -> str:
    label = [node.op, node.outputs, node.time_text] if node.time_text else [node.op, node.outputs]
    style = "filled" if node.delegate is None else "filled,rounded"
    shade = _PALEST + round((_DARKEST - _PALEST) * _share(node) / largest_share)
    return f'label={_quoted(*label)}, tooltip={_quoted(node.source or "")}, style="{style}", fillcolor={shade}'


def _share(node: ViewerNode) -> float:
    return max(node.share or 0, 0) if node.is_comparable else 0


def _quoted(*lines: str) -> str:
    escaped = [printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines]
    return '"' + "\\n".join(escaped) + '"'
