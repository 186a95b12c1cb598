"""Give nodes to backends, and group them into delegate calls."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from etscope.errors import ExportError
from etscope.etrecord.graph import NOT_DELEGATED_KEY, Graph, Node, Port, Ref
from etscope.export.delegates import Lowering, Preprocessed, Region

Configured = tuple[Lowering, Mapping[str, Any]]


@dataclass
class Partition:
    backend: str
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    compiled: Preprocessed
    options: Mapping[str, Any]


def schedule(
    method: str, graph: Graph, tensors: Mapping[str, torch.Tensor], backends: Sequence[Configured]
) -> list[Node | Partition]:
    """The graph's work in running order. Each node that no backend took gets the reasons in its metadata."""
    if not backends:
        return list(graph.nodes)
    model = Region(graph, {name: tensors[target] for name, target in graph.weights.items() if name in graph.constants})
    owner = _assign(method, model, backends)
    # Work on constants alone goes with whoever needs its result, and is repeated if several do.
    floating = {node for node in owner if graph.constants.issuperset(node.outputs)}
    floating -= _needed_outside(graph, owner, floating)
    groups = _group([node for node in graph.nodes if node not in floating], owner, graph)
    position = {node: index for index, node in enumerate(graph.nodes)}
    work: list[Node | Partition] = []
    for group in groups:
        if group[0] not in owner:
            work += group
            continue
        members, pending = set(group), list(group)
        while pending:
            makers = {graph.producers.get(name) for name in pending.pop().inputs}
            pending += [maker for maker in makers if maker in floating and maker not in members]
            members.update(pending)
        work.append(_compile(model, sorted(members, key=position.__getitem__), floating, backends[owner[group[0]]]))
    return work


def _assign(method: str, model: Region, backends: Sequence[Configured]) -> dict[Node, int]:
    owner: dict[Node, int] = {}
    reasons: dict[Node, list[str]] = {node: [] for node in model.graph.nodes}
    for number, (backend, options) in enumerate(backends):
        free = [node for node in model.graph.nodes if node not in owner and not node.subgraphs]
        answers = backend.partition(model, free, options)
        for node in (node for node, reason in answers.items() if reason is None):
            if node in owner:
                cause = (
                    f"{backend.name} asked for {node.name}, "
                    f"which is already delegated to {backends[owner[node]][0].name}"
                )
                raise ExportError(method, cause, "A backend may take only the nodes that it is offered.")
            owner[node] = number
        for node in free:
            reasons[node].append(f"{backend.name}: {answers.get(node) or 'not supported'}")
    for holder, node in model.graph.walk():
        if node not in owner:
            in_flow = node.subgraphs or holder is not model.graph
            node.metadata[NOT_DELEGATED_KEY] = (
                "control flow and its bodies are not delegated" if in_flow else "; ".join(reasons[node])
            )
    return owner


def _needed_outside(graph: Graph, owner: dict[Node, int], floating: set[Node]) -> set[Node]:
    """The floating nodes whose results another backend, a plain operator or the caller takes."""
    anchored, results = set[Node](), set(graph.output_names)
    for node in reversed(graph.nodes):
        if node in floating and (
            not results.isdisjoint(node.outputs) or any(owner.get(user) != owner[node] for user in graph.users(node))
        ):
            anchored.add(node)
    return anchored


def _group(nodes: list[Node], owner: dict[Node, int], graph: Graph) -> list[list[Node]]:
    """Walk in dependency order, staying with one owner while it has work that is ready.

    Each group is then an unbroken stretch of a valid order, so groups cannot depend on each other in a cycle.
    """
    index = {node: number for number, node in enumerate(nodes)}
    needs: dict[Node, set[Node]] = {}
    for node in graph.nodes:  # A floating node passes on what it needs itself.
        makers = [graph.producers[name] for name in node.inputs if name in graph.producers]
        needs[node] = {each for maker in makers for each in ([maker] if maker in index else needs[maker])}
    waiting = {node: len(needs[node]) for node in nodes}
    unblocks: dict[Node, list[Node]] = {node: [] for node in nodes}
    ready: dict[int | None, list[int]] = {}
    for node in nodes:
        for need in needs[node]:
            unblocks[need].append(node)
        if not waiting[node]:
            ready.setdefault(owner.get(node), []).append(index[node])
    groups = []
    while any(ready.values()):
        # Plain operators go first, since each one done may let a partition grow.
        queue = ready[None] if ready.get(None) else min((each for each in ready.values() if each), key=min)
        group = []
        while queue:
            group.append(node := nodes[heapq.heappop(queue)])
            for user in unblocks[node]:
                waiting[user] -= 1
                if not waiting[user]:
                    heapq.heappush(ready.setdefault(owner.get(user), []), index[user])
        groups.append(group)
    return groups


def _compile(model: Region, nodes: list[Node], floating: set[Node], configured: Configured) -> Partition:
    graph, (backend, options) = model.graph, configured
    made, inside, results = {name for node in nodes for name in node.outputs}, set(nodes), set(graph.output_names)
    taken = list(dict.fromkeys(name for node in nodes for name in node.inputs if name not in made))
    inputs = [name for name in taken if name not in model.weights]
    outputs = [
        name
        for node in nodes
        if node not in floating
        for name in node.outputs
        if name in results or not inside.issuperset(graph.consumers.get(name, ()))
    ]
    ports = [
        Port("parameter", Ref(name), name) if name in model.weights else Port("user_input", Ref(name)) for name in taken
    ]
    names = {*made, *taken}
    region = Graph(
        ports,
        [Port("user_output", Ref(name)) for name in outputs],
        nodes,
        *(
            {name: value for name, value in facts.items() if name in names}
            for facts in (graph.types, graph.symbolic_sizes, graph.scalars)
        ),  # type: ignore[arg-type]
    )
    compiled = backend.preprocess(
        Region(region, {name: model.weights[name] for name in taken if name in model.weights}), options
    )
    return Partition(backend.id, nodes, inputs, outputs, compiled, options)
