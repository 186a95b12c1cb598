"""Choose nodes for `fused`, and fuse them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from etscope.backends.fused import BACKEND_ID
from etscope.backends.fused.payload import Plan, Step, write_plan
from etscope.backends.fused.steps import ACTIVATIONS, POINTWISE, TAKES_ACTIVATION
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref
from etscope.etrecord.graph_reader import DTYPES
from etscope.export.delegates import Lowering, Preprocessed, Region
from etscope.extensions.backend_rules import Option
from etscope.ops import kinds
from etscope.runtime.graph_runner import Unsupported, compile_node
from etscope.tensors.data import TensorType
from etscope.tensors.torch_bridge import from_torch

_BATCH_NORM = "_native_batch_norm_legit_no_training"


class FusedLowering(Lowering):
    id, name = BACKEND_ID, "fused"
    options = {
        "fuser": Option("fold", "How nodes are merged.", ("none", "fold", "inductor")),
        "skip": Option("", "Ops or modules to leave undelegated, separated by spaces."),
    }

    def partition(self, model: Region, nodes: Sequence[Node], options: Mapping[str, Any]) -> Mapping[Node, str | None]:
        skipped = set(options["skip"].split())
        return {
            node: "the `skip` option names it" if skipped & {node.op, node.module} else _refusal(node, model.graph)
            for node in nodes
        }

    def preprocess(self, region: Region, options: Mapping[str, Any]) -> Preprocessed:
        graph, weights = region.graph, dict(region.weights)
        origins = {node.name: [node] for node in graph.nodes}
        if options["fuser"] != "none":
            graph = _fold_batch_norms(graph, weights, origins)
        chains = _chains(graph, options["fuser"])
        steps, handles = [], {}
        for chain in chains:
            recorded = [each for node in chain for each in origins[node.name]]
            compiled = options["fuser"] == "inductor" and len(chain) > 1 and chain[0].op in POINTWISE
            steps.append(Step("+".join(node.name for node in recorded), chain, compiled))
            handles[steps[-1].id] = [node.handle for node in recorded if node.handle is not None]
        bare = replace(graph, nodes=[replace(node, metadata={}) for node in graph.nodes])
        stored = {name: from_torch(weights[name]) for name in graph.weights}
        return Preprocessed(write_plan(Plan(bare, steps, stored)), handles)


def _refusal(node: Node, graph: Graph) -> str | None:
    if any(name in graph.scalars for name in node.outputs):
        return "arithmetic on sizes stays in the program"
    if not node.target.startswith("aten."):
        return "it is not an ATen operator"
    if node.operator in kinds.RANDOM:
        return "it draws random numbers"
    dtypes = [each.dtype for each in graph.types_of(node.inputs + node.outputs)]
    dtypes += [value.name for _, value in node.arguments if isinstance(value, Constant) and value.kind == "dtype"]
    if strange := set(dtypes) - set(DTYPES.values()) or {
        graph.scalars[name][0] for name in node.inputs if name in graph.scalars
    } - {"int", "bool"}:
        return f"it uses {min(strange)} values"
    try:
        compile_node(node)
    except Unsupported as reason:
        return str(reason)
    return None


def _sole_user(graph: Graph, node: Node) -> Node | None:
    users = graph.users(node)
    used = [name for name in node.outputs if name in graph.consumers]
    return (
        users[0]
        if len(users) == 1 and used == [node.outputs[0]] and set(graph.output_names).isdisjoint(node.outputs)
        else None
    )


def _fold_batch_norms(graph: Graph, weights: dict[str, torch.Tensor], origins: dict[str, list[Node]]) -> Graph:
    nodes, types, folded = [], dict(graph.types), set[Node]()
    for node in graph.nodes:
        norm = _sole_user(graph, node) if node.op == "convolution" and not node.argument("transposed") else None
        if norm and norm.op == _BATCH_NORM and weights.keys() >= {*node.inputs[1:], *norm.inputs[1:]}:
            names = f"{node.name}_folded_weight", f"{node.name}_folded_bias"
            for name, tensor in zip(names, _folded_parameters(node, norm, weights), strict=True):
                weights[name], types[name] = tensor, TensorType(types[node.inputs[1]].dtype, tuple(tensor.shape))
            arguments = dict(node.arguments) | {"weight": Ref(names[0]), "bias": Ref(names[1])}
            nodes.append(replace(node, arguments=list(arguments.items()), outputs=norm.outputs[:1]))
            origins[node.name].append(norm)
            folded.add(norm)
        elif node not in folded:
            nodes.append(node)
    used = dict.fromkeys(name for node in nodes for name in node.inputs if name in weights)
    ports = [port for port in graph.inputs if not port.target] + [Port("parameter", Ref(name), name) for name in used]
    return Graph(ports, graph.outputs, nodes, types, graph.symbolic_sizes, graph.scalars)


def _folded_parameters(
    convolution: Node, norm: Node, weights: Mapping[str, torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    def given(node: Node, name: str, default: float) -> Any:
        value = node.argument(name)
        return default if value is None else weights[value.name].double()

    weight = weights[convolution.inputs[1]]
    scale = given(norm, "weight", 1) / (given(norm, "running_var", 1) + norm.argument("eps")).sqrt()
    bias = (given(convolution, "bias", 0) - given(norm, "running_mean", 0)) * scale + given(norm, "bias", 0)
    return (weight * scale.reshape(-1, *[1] * (weight.dim() - 1))).to(weight.dtype), bias.to(weight.dtype)


def _chains(graph: Graph, fuser: str) -> list[list[Node]]:
    """Nodes that run as one step, which stands where its last node did."""
    chains = {
        node: [node]
        for node in graph.nodes
        if not graph.constants.issuperset(node.outputs) or not set(graph.output_names).isdisjoint(node.outputs)
    }
    for node in list(chains) if fuser != "none" else ():
        user, chain = _sole_user(graph, node), chains[node]
        if user not in chains or user is None or len(chains[user]) > 1:
            continue
        activates = len(chain) == 1 and node.op in TAKES_ACTIVATION and user.op in ACTIVATIONS and len(user.inputs) == 1
        activates = activates and graph.types[node.outputs[0]].dtype == graph.types[user.outputs[0]].dtype
        if activates or (fuser == "inductor" and chain[0].op in POINTWISE and user.op in POINTWISE):
            chains[user] = chains.pop(node) + [user]
    return list(chains.values())
