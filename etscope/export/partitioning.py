"""Give nodes to backends, and group them into delegate calls."""

import heapq
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from etscope.errors import ExportError
from etscope.etrecord.graph import NOT_DELEGATED_KEY, Graph, Node, Port, Ref
from etscope.export.delegates import Lowering, Preprocessed, Region


@dataclass(frozen=True, eq=False)
class ConfiguredBackend:
    lowering: Lowering
    options: Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class CompiledPartition:
    """One delegate call."""

    backend: str
    nodes: list[Node]
    inputs: list[str]
    outputs: list[str]
    compiled: Preprocessed
    options: Mapping[str, Any]


_Owners = dict[Node, ConfiguredBackend]  # A node that is not in it runs as a plain operator.


def schedule(
    method: str, graph: Graph, tensors: Mapping[str, torch.Tensor], backends: Sequence[ConfiguredBackend]
) -> list[Node | CompiledPartition]:
    """Return the graph's work in running order. Each node that no backend took gets the reasons in its metadata."""
    if not backends:
        return list(graph.nodes)
    weights = {name: tensors[target] for name, target in graph.weights.items() if name in graph.constants}
    model = Region(graph, weights)
    owners = _assign(method, model, backends)
    floating = _floating_nodes(graph, owners)
    position = {node: index for index, node in enumerate(graph.nodes)}
    work: list[Node | CompiledPartition] = []
    for group in _Grouper(graph, owners, floating).groups():
        if group[0] in owners:
            nodes = sorted(_with_floating_producers(graph, group, floating), key=position.__getitem__)
            work.append(_compile(model, nodes, floating, owners[group[0]]))
        else:
            work += group
    return work


def _assign(method: str, model: Region, backends: Sequence[ConfiguredBackend]) -> _Owners:
    owners: _Owners = {}
    refusals: dict[Node, list[str]] = {node: [] for node in model.graph.nodes}
    for backend in backends:
        name = backend.lowering.name
        offered = [node for node in model.graph.nodes if node not in owners and not node.subgraphs]
        answers = backend.lowering.partition(model, offered, backend.options)
        taken = [node for node, reason in answers.items() if reason is None]
        for node in taken:
            if node in owners:
                cause = f"{name} asked for {node.name}, which is already delegated to {owners[node].lowering.name}"
                raise ExportError(method, cause, "A backend may take only the nodes that it is offered.")
            owners[node] = backend
        for node in offered:
            refusals[node].append(f"{name}: {answers.get(node) or 'not supported'}")
    for holder, node in model.graph.walk():
        if node in owners:
            continue
        if node.subgraphs or holder is not model.graph:
            node.metadata[NOT_DELEGATED_KEY] = "control flow and its bodies are not delegated"
        else:
            node.metadata[NOT_DELEGATED_KEY] = "; ".join(refusals[node])
    return owners


def _floating_nodes(graph: Graph, owners: _Owners) -> set[Node]:
    """Find delegated work on constants alone. Each partition that needs such a node gets its own copy.

    A node whose result goes to the caller, a plain operator or another backend stays in its place.
    """
    results = set(graph.output_names)
    floating = set()
    for node, owner in owners.items():
        is_constant = graph.constants.issuperset(node.outputs)
        if is_constant and results.isdisjoint(node.outputs):
            if all(owners.get(user) is owner for user in graph.users(node)):
                floating.add(node)
    return floating


def _with_floating_producers(graph: Graph, group: list[Node], floating: set[Node]) -> set[Node]:
    members = set(group)
    pending = list(group)
    while pending:
        for name in pending.pop().inputs:
            producer = graph.producers.get(name)
            if producer in floating and producer not in members:
                members.add(producer)
                pending.append(producer)
    return members


class _Grouper:
    """Walks in dependency order, staying with one owner while it has work that is ready.

    Each group is then an unbroken stretch of a valid order, so groups cannot depend on each other in a cycle.
    """

    def __init__(self, graph: Graph, owners: _Owners, floating: set[Node]) -> None:
        self._owners = owners
        self._nodes = [node for node in graph.nodes if node not in floating]
        self._position = {node: index for index, node in enumerate(self._nodes)}
        self._ready: dict[ConfiguredBackend | None, list[int]] = {}  # A heap of positions for each owner.
        self._needs = _dependencies(graph, floating)
        self._needed_by: dict[Node, list[Node]] = {node: [] for node in self._nodes}
        for node in self._nodes:
            for need in self._needs[node]:
                self._needed_by[need].append(node)
            self._queue_if_ready(node)

    def groups(self) -> list[list[Node]]:
        groups = []
        while queue := self._next_queue():
            group = []
            while queue:
                node = self._nodes[heapq.heappop(queue)]
                group.append(node)
                for user in self._needed_by[node]:
                    self._needs[user].remove(node)
                    self._queue_if_ready(user)
            groups.append(group)
        return groups

    def _queue_if_ready(self, node: Node) -> None:
        if not self._needs[node]:
            queue = self._ready.setdefault(self._owners.get(node), [])
            heapq.heappush(queue, self._position[node])

    def _next_queue(self) -> list[int]:
        """Plain operators go first, since each one done may let a partition grow; then the earliest node's owner."""
        if self._ready.get(None):
            return self._ready[None]
        queues = [queue for queue in self._ready.values() if queue]
        return min(queues, key=min, default=[])


def _dependencies(graph: Graph, floating: set[Node]) -> dict[Node, set[Node]]:
    """Return the nodes that must run before each. A floating node passes on what it needs itself."""
    needs: dict[Node, set[Node]] = {}
    for node in graph.nodes:
        needs[node] = set()
        for name in node.inputs:
            producer = graph.producers.get(name)
            if producer in floating:
                needs[node] |= needs[producer]
            elif producer:
                needs[node].add(producer)
    return needs


def _compile(model: Region, nodes: list[Node], floating: set[Node], backend: ConfiguredBackend) -> CompiledPartition:
    produced = {name for node in nodes for name in node.outputs}
    consumed = list(dict.fromkeys(name for node in nodes for name in node.inputs if name not in produced))
    outputs = _used_outside(model.graph, nodes, floating)
    weights = {name: model.weights[name] for name in consumed if name in model.weights}
    names = produced.union(consumed)
    graph = Graph(
        inputs=[
            Port("parameter", Ref(name), target=name) if name in weights else Port("user_input", Ref(name))
            for name in consumed
        ],
        outputs=[Port("user_output", Ref(name)) for name in outputs],
        nodes=nodes,
        types=_only(names, model.graph.types),
        symbolic_sizes=_only(names, model.graph.symbolic_sizes),
        scalars=_only(names, model.graph.scalars),
    )
    return CompiledPartition(
        backend=backend.lowering.id,
        nodes=nodes,
        inputs=[name for name in consumed if name not in weights],
        outputs=outputs,
        compiled=backend.lowering.preprocess(Region(graph, weights), backend.options),
        options=backend.options,
    )


def _used_outside(graph: Graph, nodes: list[Node], floating: set[Node]) -> list[str]:
    """Return what `nodes` make for the caller or for other nodes. Whoever needs a floating node has its own copy."""
    inside = set(nodes)
    results = set(graph.output_names)
    produced = [name for node in nodes if node not in floating for name in node.outputs]
    return [name for name in produced if name in results or not inside.issuperset(graph.consumers.get(name, ()))]


def _only(names: set[str], by_name: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in by_name.items() if name in names}
