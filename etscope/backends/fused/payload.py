"""The payload: a graph as the record would hold it, its weights, and its nodes grouped into steps."""

from dataclasses import dataclass
from functools import cached_property

from etscope.backends import container
from etscope.errors import Damage
from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.graph_reader import read_graph
from etscope.etrecord.graph_writer import encode_graph
from etscope.tensors.data import TensorData, dense_strides
from etscope.tensors.dtypes import BY_NAME

_MAGIC = b"ETFU"


@dataclass(eq=False)
class FusedStep:
    id: str  # The names of the recorded nodes that it computes, joined by `+`.
    nodes: list[Node]  # Each feeds only the next.
    compiled: bool = False

    @property
    def reads(self) -> list[str]:
        """The inputs of all its nodes, including the values that the step itself makes."""
        return [name for node in self.nodes for name in node.inputs]

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        return self.nodes[-1].outputs


@dataclass(frozen=True)
class FusedPlan:
    graph: Graph
    steps: list[FusedStep]
    weights: dict[str, TensorData]


def write_plan(plan: FusedPlan) -> bytes:
    steps = [
        {"id": step.id, "nodes": [node.name for node in step.nodes], "compiled": step.compiled} for step in plan.steps
    ]
    blobs: list[bytes | memoryview] = [encode_graph(plan.graph)]
    blobs += [weight.data for weight in plan.weights.values()]
    return container.pack(_MAGIC, {"steps": steps, "weights": list(plan.weights)}, blobs)


def read_plan(payload: memoryview) -> FusedPlan:
    """Raises Damage."""
    description, blobs = container.unpack(_MAGIC, payload)
    try:
        graph = read_graph(blobs[0], "its graph")
        nodes = {node.name: node for node in graph.nodes}
        steps = [
            FusedStep(
                id=str(step["id"]), nodes=[nodes[name] for name in step["nodes"]], compiled=bool(step["compiled"])
            )
            for step in description["steps"]
        ]
        weights = {}
        for name, data in zip(description["weights"], blobs[1:], strict=True):
            tensor = graph.types[name]
            weights[name] = TensorData(BY_NAME[tensor.dtype], tensor.shape, dense_strides(tensor.shape), data)
    except (LookupError, TypeError, ValueError) as error:
        raise Damage(f"its plan is not valid ({error})") from None
    return FusedPlan(graph, steps, weights)
