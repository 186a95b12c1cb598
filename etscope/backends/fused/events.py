"""The events of `fused`: its steps, and what its executor does besides."""

from collections.abc import Mapping
from typing import Any

from etscope.backends.events import DelegateSite, EventReader, Kernel, StoredWeight, Unexplained, require_same_ids
from etscope.backends.fused.payload import read_plan
from etscope.etrecord.graph import Graph, Node, Ref

SPECIALIZE = "specialize"  # It packed weights for the shapes that it had seen.
GUARD = "guard"  # It checked the shapes, and they were those.
FALLBACK = "fallback"  # It checked the shapes, and they were not.


class FusedEvents(EventReader):
    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = super().explain(site)
        for kernel in kernels:
            if kernel.name in (SPECIALIZE, GUARD, FALLBACK):
                kernel.role = "executor"
        return kernels

    def require_same_graph(self, site: DelegateSite) -> None:
        assert site.payload is not None and site.graph is not None
        plan = read_plan(site.payload)
        require_same_ids([step.id for step in plan.steps], site)
        recorded = {node.name: node for node in site.graph.nodes(site.handles)}
        for node in plan.graph.nodes:
            if node.name not in recorded:
                continue
            origin = recorded[node.name]
            if difference := _difference(node, plan.graph, origin, site.graph.owner[origin]):
                raise Unexplained(f"its {node.name} {difference} in the record")

    def weights(self, site: DelegateSite, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
        payload = site.payload
        assert payload is not None
        plan = read_plan(payload)
        first_users = {name: nodes[0].handle for name, nodes in plan.graph.consumers.items()}
        return [
            StoredWeight(handle=first_users.get(name), key=f"{id(payload)}/{name}", nbytes=len(weight.data))
            for name, weight in plan.weights.items()
        ]


def _difference(node: Node, graph: Graph, origin: Node, record: Graph) -> str | None:
    if node.target != origin.target:
        return f"is {node.target}, and {origin.target}"
    for name, recorded in origin.arguments:
        stored = node.argument(name)
        if recorded is None and isinstance(stored, Ref) and stored.name in graph.weights:
            continue  # A bias, from a batch norm that was folded in.
        stored_text = _argument_text(stored, graph, record)
        recorded_text = _argument_text(recorded, record, record)
        if stored_text != recorded_text:
            return f"has {name} {stored_text}, and {recorded_text}"
    return None


def _argument_text(value: Any, graph: Graph, record: Graph) -> str:
    """Describe a weight by its type alone, since folding gives it another name."""
    if isinstance(value, list):
        return f"[{', '.join(_argument_text(item, graph, record) for item in value)}]"
    if not isinstance(value, Ref):
        return repr(value)
    tensor = str(graph.types.get(value.name, "a size"))
    return f"{value.name} ({tensor})" if value.name in record.producers else tensor
