"""Which node each call of a mutating custom op is. ExecuTorch drops their debug handles, and may reorder them."""

from collections import defaultdict
from math import inf

from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.record import MethodMap
from etscope.inspector.attribution.listing import ListedInstruction, Listing


def possible_nodes(calls: Listing, maps: MethodMap, graph: Graph) -> dict[int, list[Node]]:
    """Return the nodes that each call of a wrapped op can be. Most calls have one."""
    wrapped = [node for node in graph.nodes if node.wrapped]
    if not wrapped:
        return {}
    instructions_of: dict[int | None, list[int]] = defaultdict(list)
    for number, handles in maps.handles.items():
        for handle in handles:
            instructions_of[handle].append(number)
    # A quantization node's handle is borrowed, and so says nothing of when it runs.
    runs_at = {node: instructions_of[node.handle] for node in graph.nodes if not (node.is_quantization or node.wrapped)}
    after = _latest_producers(graph, runs_at)
    before = _earliest_consumers(graph, runs_at)
    buffers = _buffers_taken(graph)
    possible = {}
    for number, entry in calls.items():
        same_op = [node for node in wrapped if node.op == entry.op]
        in_time = [node for node in same_op if after[node] < number < before[node]]
        if same_op:
            possible[number] = _on_same_buffers(entry, in_time or same_op, buffers)
    return _without_taken(possible)


def _latest_producers(graph: Graph, runs_at: dict[Node, list[int]]) -> dict[Node, float]:
    """Map each node to an instruction that it cannot run before."""
    after: dict[Node, float] = {}
    for node in graph.nodes:
        makers = (graph.producers.get(name) for name in node.inputs)
        bounds = [after[maker] for maker in makers if maker in after]
        after[node] = max([min(runs_at.get(node, ()), default=-1), *bounds])
    return after


def _earliest_consumers(graph: Graph, runs_at: dict[Node, list[int]]) -> dict[Node, float]:
    """Map each node to an instruction that it cannot run after."""
    before: dict[Node, float] = {}
    for node in reversed(graph.nodes):
        bounds = [before[user] for user in graph.users(node) if user in before]
        before[node] = min([max(runs_at.get(node, ()), default=inf), *bounds])
    return before


def _buffers_taken(graph: Graph) -> dict[Node, tuple[set[int], int]]:
    """Map each wrapped node to the positions of the mutable buffers that it takes directly, and the buffer count."""
    state = [name for name in graph.weights if name not in graph.constants]
    buffer_in = {name: position for position, name in enumerate(state)}
    taken = {}
    for node in graph.nodes:
        if node.wrapped:
            taken[node] = {buffer_in[name] for name in node.inputs if name in buffer_in}, len(state)
    return taken


def _on_same_buffers(
    entry: ListedInstruction, nodes: list[Node], buffers: dict[Node, tuple[set[int], int]]
) -> list[Node]:
    """A node that takes no buffer as it is may still work in one, after another node, and so is never ruled out."""
    kept = []
    for node in nodes:
        taken, count = buffers[node]
        is_comparable = entry.buffers and entry.buffer_count == count
        if not is_comparable or taken <= entry.buffers:
            kept.append(node)
    return kept or nodes


def _without_taken(possible: dict[int, list[Node]]) -> dict[int, list[Node]]:
    """Remove from each call's choices the nodes that another call must be."""
    settled: set[Node] = set()
    while newly := {nodes[0] for nodes in possible.values() if len(nodes) == 1} - settled:
        settled |= newly
        for number, nodes in possible.items():
            if len(nodes) > 1:
                possible[number] = [node for node in nodes if node not in settled] or nodes
    return possible
