"""Choose linear layers for `lowbit`, and pack their weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from etscope.backends.lowbit import BACKEND_ID
from etscope.backends.lowbit.packing import pack
from etscope.backends.lowbit.payload import BITS, Linear, LowbitPlan, write_plan
from etscope.backends.op_keys import op_key
from etscope.etrecord.graph import Node, Ref
from etscope.export.delegates import Lowering, Preprocessed, Region
from etscope.extensions.backend_rules import Option
from etscope.tensors.torch_bridge import from_torch

# What a linear layer is decomposed into. The last two inputs of each are the layer's input and its weight.
_LINEAR_OPS = ("addmm", "mm")


class LowbitLowering(Lowering):
    id = BACKEND_ID
    name = "lowbit"
    options = {
        "format": Option("int4", "A table of levels per group (lut), or even steps (int).", choices=tuple(BITS)),
        "group_size": Option(32, "How many weights of a row share a table or a step; int8 has one per row.", minimum=1),
    }

    def partition(self, model: Region, nodes: Sequence[Node], options: Mapping[str, Any]) -> Mapping[Node, str | None]:
        refusals = {node: _refusal(model, node) for node in nodes}
        for node in model.graph.nodes:
            if _transposed_weight(model, node) is not None:
                _settle_transposition(model, node, refusals)
        return refusals

    def preprocess(self, region: Region, options: Mapping[str, Any]) -> Preprocessed:
        graph = region.graph
        layers = [_packed_layer(region, node, options) for node in graph.nodes if op_key(node) in _LINEAR_OPS]
        inputs = [port.value.name for port in graph.inputs if not port.target]
        payload = write_plan(LowbitPlan(inputs=inputs, outputs=graph.output_names, layers=layers))
        return Preprocessed(payload, {layer.id: [layer.handle] for layer in layers if layer.handle is not None})


def _refusal(model: Region, node: Node) -> str | None:
    if op_key(node) not in _LINEAR_OPS:
        return "it is not a linear layer"
    weight = _weight(model, node)
    if weight is None or not weight.is_floating_point() or not weight.numel():
        return "its weight is not a float constant"
    if _input_name(node) in model.graph.constants:
        return "its input is a constant too"
    if op_key(node) == "addmm" and not _adds_plain_bias(model, node):
        return "what it adds is not a plain bias"
    return None


def _settle_transposition(model: Region, transposition: Node, refusals: dict[Node, str | None]) -> None:
    """Delegate a weight's transposition if only delegated layers use it. Otherwise leave it and them out."""
    transposed = transposition.outputs[0]
    users = model.graph.users(transposition)
    taken = [user for user in users if user in refusals and refusals[user] is None]
    if not taken:
        return
    is_only_their_weight = taken == users and all(user.argument("mat2") == Ref(transposed) for user in users)
    if transposition not in refusals:
        refusals |= dict.fromkeys(taken, "an earlier backend took the transposition of its weight")
    elif is_only_their_weight and transposed not in model.graph.output_names:
        refusals[transposition] = None
    else:
        refusals[transposition] = "its result is needed elsewhere"
        refusals |= dict.fromkeys(taken, "its transposed weight is needed elsewhere")


def _packed_layer(region: Region, node: Node, options: Mapping[str, Any]) -> Linear:
    weight = _weight(region, node)
    assert weight is not None
    bias = region.weights[node.inputs[0]].float().expand(len(weight)) if op_key(node) == "addmm" else torch.empty(0)
    return Linear(
        id=node.name,
        handle=node.handle,
        input=_input_name(node),
        output=node.outputs[0],
        rows=region.graph.types[_input_name(node)].shape[0],
        weights=pack(weight, options["format"], options["group_size"]),
        bias=from_torch(bias).data,
    )


def _input_name(layer: Node) -> str:
    return layer.inputs[-2]


def _weight(model: Region, layer: Node) -> torch.Tensor | None:
    """Return the layer's weight as [outputs, inputs]."""
    name = layer.inputs[-1]
    if name in model.weights:
        return model.weights[name].T
    producer = model.graph.producers.get(name)
    return None if producer is None else _transposed_weight(model, producer)


def _transposed_weight(model: Region, node: Node) -> torch.Tensor | None:
    """Return the weight that `node` transposes, if that is what it does."""
    if op_key(node) != "permute_copy" or node.argument("dims") != [1, 0]:
        return None
    return model.weights.get(node.inputs[0])


def _adds_plain_bias(model: Region, addmm: Node) -> bool:
    bias = model.weights.get(addmm.inputs[0])
    is_unscaled = addmm.argument("alpha", 1) == 1 and addmm.argument("beta", 1) == 1
    return bias is not None and bias.dim() == 1 and is_unscaled
