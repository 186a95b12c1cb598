"""The fusers' passes: fold batch norms into convolutions, and find the nodes that can run as one step."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from etscope.backends.fused.steps import ACTIVATIONS, POINTWISE, TAKES_ACTIVATION
from etscope.backends.op_keys import op_key
from etscope.etrecord.graph import Graph, Node, Port, Ref
from etscope.export.delegates import Region
from etscope.ops import kinds
from etscope.tensors.data import TensorType

_INFERENCE_BATCH_NORM = "_native_batch_norm_legit_no_training"


def fold_batch_norms(region: Region) -> tuple[Region, dict[str, Node]]:
    """Return the new region, and each folded batch norm by the name of its convolution."""
    graph = region.graph
    weights = dict(region.weights)
    types = dict(graph.types)
    nodes = []
    folded: dict[str, Node] = {}
    for node in graph.nodes:
        norm = _foldable_norm(region, node)
        if norm is None:
            nodes.append(node)
            continue
        arguments = dict(node.arguments)
        for argument, tensor in _folded_parameters(node, norm, weights).items():
            name = f"{node.name}_folded_{argument}"
            weights[name] = tensor
            types[name] = TensorType(types[node.inputs[1]].dtype, tuple(tensor.shape))
            arguments[argument] = Ref(name)
        nodes.append(replace(node, arguments=list(arguments.items()), outputs=norm.outputs[:1]))
        folded[node.name] = norm
    gone = set(folded.values())
    nodes = [node for node in nodes if node not in gone]
    new_graph = replace(graph, inputs=_input_ports(graph, nodes, weights), nodes=nodes, types=types)
    return Region(new_graph, weights), folded


def group_into_chains(graph: Graph, fuser: str) -> list[list[Node]]:
    """Group the nodes that run as one step. Each step takes the place of its last node."""
    chains = {node: [node] for node in graph.nodes if _needs_a_step(graph, node)}  # By their last node.
    if fuser == "none":
        return list(chains.values())
    for node in list(chains):
        user = _sole_user(graph, node)
        if user is None or user not in chains or len(chains[user]) > 1:
            continue
        chain = chains[node]
        is_pointwise = fuser == "inductor" and op_key(chain[0]) in POINTWISE and op_key(user) in POINTWISE
        if is_pointwise or (len(chain) == 1 and _activates_in_place(graph, node, user)):
            chains[user] = [*chains.pop(node), user]
    return list(chains.values())


def _needs_a_step(graph: Graph, node: Node) -> bool:
    """Work on constants alone is done at load, unless it makes an output."""
    return not graph.constants.issuperset(node.outputs) or _makes_an_output(graph, node)


def _makes_an_output(graph: Graph, node: Node) -> bool:
    return any(name in graph.output_names for name in node.outputs)


def _activates_in_place(graph: Graph, node: Node, user: Node) -> bool:
    if op_key(node) not in TAKES_ACTIVATION or op_key(user) not in ACTIVATIONS or len(user.inputs) != 1:
        return False
    return graph.types[node.outputs[0]].dtype == graph.types[user.outputs[0]].dtype


def _sole_user(graph: Graph, node: Node) -> Node | None:
    """Return the node's only user, provided that only the first output is used."""
    users = graph.users(node)
    used = [name for name in node.outputs if name in graph.consumers]
    if len(users) != 1 or used != [node.outputs[0]] or _makes_an_output(graph, node):
        return None
    return users[0]


def _foldable_norm(region: Region, node: Node) -> Node | None:
    if node.operator not in kinds.CONVOLUTIONS or node.argument("transposed"):
        return None
    norm = _sole_user(region.graph, node)
    if norm is None or op_key(norm) != _INFERENCE_BATCH_NORM:
        return None
    parameters = [*node.inputs[1:], *norm.inputs[1:]]
    return norm if all(name in region.weights for name in parameters) else None


def _folded_parameters(convolution: Node, norm: Node, weights: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Return the convolution's new arguments, worked out in float64."""

    def given(node: Node, name: str, default: float) -> Any:
        value = node.argument(name)
        return default if value is None else weights[value.name].double()

    weight = weights[convolution.inputs[1]]
    scale = given(norm, "weight", 1) / (given(norm, "running_var", 1) + norm.argument("eps")).sqrt()
    bias = (given(convolution, "bias", 0) - given(norm, "running_mean", 0)) * scale + given(norm, "bias", 0)
    per_output_channel = [-1] + [1] * (weight.dim() - 1)
    scaled = weight * scale.reshape(per_output_channel)
    return {"weight": scaled.to(weight.dtype), "bias": bias.to(weight.dtype)}


def _input_ports(graph: Graph, nodes: list[Node], weights: Mapping[str, torch.Tensor]) -> list[Port]:
    """Return the caller's inputs, then the weights that `nodes` still use."""
    from_caller = [port for port in graph.inputs if not port.target]
    used = dict.fromkeys(name for node in nodes for name in node.inputs if name in weights)
    return from_caller + [Port("parameter", Ref(name), name) for name in used]
