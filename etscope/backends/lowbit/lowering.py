"""Choose linear layers for `lowbit`, and pack their weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from etscope.backends.lowbit import BACKEND_ID
from etscope.backends.lowbit.packing import pack
from etscope.backends.lowbit.payload import BITS, Linear, Plan, write_plan
from etscope.etrecord.graph import Node, Ref
from etscope.export.delegates import Lowering, Preprocessed, Region
from etscope.extensions.backend_rules import Option
from etscope.tensors.torch_bridge import from_torch


class LowbitLowering(Lowering):
    id, name = BACKEND_ID, "lowbit"
    options = {
        "format": Option("int4", "A table of levels per group (lut), or even steps (int).", tuple(BITS)),
        "group_size": Option(32, "How many weights of a row share a table or a step; int8 has one per row.", minimum=1),
    }

    def partition(self, model: Region, nodes: Sequence[Node], options: Mapping[str, Any]) -> Mapping[Node, str | None]:
        answers = {node: _refusal(model, node) for node in nodes}
        for node in nodes:  # The transposition of a weight goes along if only our layers use it.
            users = model.graph.users(node)
            if (
                _transposed_weight(model, node) is not None
                and users
                and node.outputs[0] not in model.graph.output_names
            ):
                ours = all(
                    answers.get(user, "") is None and user.argument("mat2") == Ref(node.outputs[0]) for user in users
                )
                answers[node] = None if ours else "other operators use it"
                answers |= {
                    user: "other operators use its transposed weight" for user in users if not ours and user in answers
                }
        return answers

    def preprocess(self, region: Region, options: Mapping[str, Any]) -> Preprocessed:
        graph, layers = region.graph, []
        for node in (node for node in graph.nodes if node.op in ("addmm", "mm")):
            weight, x = _weight(region, node), node.inputs[-2]
            assert weight is not None
            bias = region.weights[node.inputs[0]].float().expand(len(weight)) if node.op == "addmm" else torch.empty(0)
            packed = pack(weight, options["format"], options["group_size"])
            layers.append(
                Linear(
                    node.name, node.handle, x, node.outputs[0], graph.types[x].shape[0], packed, from_torch(bias).data
                )
            )
        plan = Plan([port.value.name for port in graph.inputs if not port.target], graph.output_names, layers)
        return Preprocessed(
            write_plan(plan), {layer.id: [layer.handle] for layer in layers if layer.handle is not None}
        )


def _transposed_weight(model: Region, node: Node | None) -> torch.Tensor | None:
    return (
        model.weights.get(node.inputs[0])
        if node and node.op == "permute_copy" and node.argument("dims") == [1, 0]
        else None
    )


def _weight(model: Region, node: Node) -> torch.Tensor | None:
    """As [outputs, inputs]."""
    name = node.inputs[-1]
    return (
        model.weights[name].T if name in model.weights else _transposed_weight(model, model.graph.producers.get(name))
    )


def _refusal(model: Region, node: Node) -> str | None:
    if node.op not in ("addmm", "mm"):
        return "it is not a linear layer"
    weight, bias = _weight(model, node), model.weights.get(node.inputs[0])
    if weight is None or not weight.is_floating_point() or not weight.numel():
        return "its weight is not a float constant"
    if node.inputs[-2] in model.graph.constants:
        return "its input is a constant too"
    if node.op == "addmm" and (
        bias is None or bias.dim() != 1 or node.argument("alpha", 1) != 1 or node.argument("beta", 1) != 1
    ):
        return "what it adds is not a plain bias"
    return None
