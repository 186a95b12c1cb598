"""Choose nodes for `fused`, and group them into steps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from etscope.backends.fused import BACKEND_ID
from etscope.backends.fused.fusion import fold_batch_norms, group_into_chains
from etscope.backends.fused.payload import FusedPlan, FusedStep, write_plan
from etscope.backends.fused.steps import POINTWISE
from etscope.backends.op_keys import op_key
from etscope.etrecord.graph import Constant, Graph, Node
from etscope.etrecord.graph_reader import DTYPES
from etscope.export.delegates import Lowering, Preprocessed, Region
from etscope.extensions.backend_rules import Option
from etscope.ops import kinds
from etscope.runtime.graph_runner import Unsupported, compile_node
from etscope.tensors.torch_bridge import from_torch

_SCALAR_INPUT_TYPES = frozenset(["int", "bool"])


class FusedLowering(Lowering):
    id = BACKEND_ID
    name = "fused"
    options = {
        "fuser": Option("fold", "How nodes are merged.", choices=("none", "fold", "inductor")),
        "skip": Option("", "Ops or modules to leave undelegated, separated by spaces."),
    }

    def partition(self, model: Region, nodes: Sequence[Node], options: Mapping[str, Any]) -> Mapping[Node, str | None]:
        skipped = set(options["skip"].split())
        return {node: _refusal(node, model.graph, skipped) for node in nodes}

    def preprocess(self, region: Region, options: Mapping[str, Any]) -> Preprocessed:
        fuser = options["fuser"]
        folded_norms: dict[str, Node] = {}
        if fuser != "none":
            region, folded_norms = fold_batch_norms(region)
        graph = region.graph
        steps = []
        handles = {}
        for chain in group_into_chains(graph, fuser):
            recorded = _as_recorded(chain, folded_norms)
            step_id = "+".join(node.name for node in recorded)
            compiled = fuser == "inductor" and len(chain) > 1 and op_key(chain[0]) in POINTWISE
            steps.append(FusedStep(step_id, chain, compiled))
            handles[step_id] = [node.handle for node in recorded if node.handle is not None]
        without_metadata = replace(graph, nodes=[replace(node, metadata={}) for node in graph.nodes])
        weights = {name: from_torch(region.weights[name]) for name in graph.weights}
        return Preprocessed(write_plan(FusedPlan(without_metadata, steps, weights)), handles)


def _as_recorded(chain: list[Node], folded_norms: Mapping[str, Node]) -> list[Node]:
    """Return the chain with its batch norms put back, since its step does their work too."""
    recorded = []
    for node in chain:
        recorded.append(node)
        if node.name in folded_norms:
            recorded.append(folded_norms[node.name])
    return recorded


def _refusal(node: Node, graph: Graph, skipped: set[str]) -> str | None:
    if node.op in skipped or node.module in skipped:
        return "the `skip` option names it"
    if any(name in graph.scalars for name in node.outputs):
        return "arithmetic on sizes stays in the program"
    if node.operator.namespace != "aten":
        return "it is not an ATen operator"
    if node.operator in kinds.RANDOM:
        return "it draws random numbers"
    if unsupported := _unstorable_dtypes(node, graph) or _unsupported_scalar_types(node, graph):
        return f"it uses {min(unsupported)} values"
    try:
        compile_node(node)
    except Unsupported as reason:
        return str(reason)
    return None


def _unstorable_dtypes(node: Node, graph: Graph) -> set[str]:
    """The payload holds its graph in the record's format, which lacks some dtypes."""
    of_tensors = {tensor.dtype for tensor in graph.types_of(node.inputs + node.outputs)}
    of_arguments = {value.name for _, value in node.arguments if isinstance(value, Constant) and value.kind == "dtype"}
    return (of_tensors | of_arguments) - set(DTYPES.values())


def _unsupported_scalar_types(node: Node, graph: Graph) -> set[str]:
    scalars = [graph.scalars[name] for name in node.inputs if name in graph.scalars]
    return {scalar_type for scalar_type, _ in scalars} - _SCALAR_INPUT_TYPES
