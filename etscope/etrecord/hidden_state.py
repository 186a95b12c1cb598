"""Rewrite a graph so that it shows the changes to a cache that an op's schema hides.

Without this, whatever runs the graph would read the cache as it was before the first run.
"""

from dataclasses import replace
from typing import Any

from etscope.etrecord.graph import Graph, Node, Port, Ref
from etscope.ops import kinds


def show_hidden_mutations(graph: Graph) -> None:
    """Mark each cache that an op changes as a mutated buffer. Call this before anything else reads the graph."""
    if not any(node.operator in kinds.HIDDEN_MUTATIONS for _, node in graph.walk()):
        return
    shown = {port.target for port in graph.outputs}
    for name, last in _follow_changes(graph).items():
        if name in graph.weights and graph.weights[name] not in shown:
            graph.outputs.insert(0, Port("buffer_mutation", Ref(last), graph.weights[name]))


def _follow_changes(graph: Graph) -> dict[str, str]:
    """Point each later use of a changed value at its new contents. Returns the last contents of each."""
    latest: dict[str, str] = {}
    for node in graph.nodes:
        changed = _changes_of(node, graph)
        node.arguments = [(key, _renamed(value, latest)) for key, value in node.arguments]
        latest |= changed
    graph.outputs = [replace(port, value=_renamed(port.value, latest)) for port in graph.outputs]
    return latest


def _changes_of(node: Node, graph: Graph) -> dict[str, str]:
    if node.operator in kinds.HIDDEN_MUTATIONS:
        return {node.argument("cache").name: node.outputs[0]}  # It returns the whole cache.
    if node.target != "higher_order.cond":
        return {}
    _, operands = node.arguments[-1]
    changes_in = {branch: _follow_changes(branch) for branch in node.subgraphs}
    changed = {}
    for position, operand in enumerate(operands):
        inside = {branch: branch.inputs[position].value.name for branch in changes_in}
        if not any(name in changes_in[branch] for branch, name in inside.items()):
            continue
        for branch, name in inside.items():
            branch.outputs.append(Port("user_output", Ref(changes_in[branch].get(name, name))))
        result = f"{node.name}_{operand.name}"
        node.outputs += (result,)
        graph.types[result] = graph.types[operand.name]
        changed[operand.name] = result
    return changed


def _renamed(value: Any, names: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_renamed(item, names) for item in value]
    return Ref(names.get(value.name, value.name)) if isinstance(value, Ref) else value
