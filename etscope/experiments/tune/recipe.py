"""Give each layer of a program a precision. `export.py` holds this very code, so it must not import etscope."""

from typing import Any

import torch
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer.composable_quantizer import ComposableQuantizer

aten = torch.ops.aten
WEIGHTED = {aten.linear.default, aten.conv1d.default, aten.conv2d.default}
# These take the precision of the layer just before them, so that values stay in int8 from layer to layer.
FOLLOWERS = {aten.relu.default, aten.hardtanh.default, aten.add.Tensor, aten.adaptive_avg_pool2d.default}
INT4 = torch.int4  # type: ignore[attr-defined]
GROUP = 32  # The 4-bit weights that share a scale.


def weight_of(node: Any) -> Any:
    """Return the stored weight of a layer that can be quantized. One that a rewrite made up does not count."""
    if node.target not in (*WEIGHTED, aten.embedding.default):
        return None
    weight = node.args[0 if node.target == aten.embedding.default else 1]
    return weight if weight.op == "get_attr" and not weight.target.startswith("folded") else None


def layer_of(node: Any) -> str | None:
    while node.target in FOLLOWERS and (computed := [arg for arg in node.all_input_nodes if arg.op != "get_attr"]):
        node = max(computed)
        if node.target == aten.embedding.default:
            return None
    if weight_of(node) is None:
        return None
    # torch may record only the end of a module's path, or a slice in it. The weight's name has the true one.
    path, weight = list(node.meta["nn_module_stack"].values())[-1][0], weight_of(node).target
    start, found, _ = f".{weight}".rpartition(f".{path}.")
    if "slice(" in path:
        return weight.rpartition(".")[0]
    return f"{start}.{path}"[1:] if found else path


def flat_module(exported: Any) -> Any:
    """Return a module that takes its tensors one after another, however the model's own arguments nest."""
    module = exported.module(check_guards=False)
    module.graph.set_codegen(torch.fx.graph.CodeGen())
    return torch.fx.GraphModule(module, module.graph)


def quantized(exported: Any, inputs: list[Any], plan: dict[str, str]) -> Any:
    module = flat_module(exported)
    if quantizers := [quantizer(plan, kind) for kind in ("dynamic int8", "static int8") if kind in plan.values()]:
        observed = prepare_pt2e(module, ComposableQuantizer(quantizers))
        for call in inputs if "static int8" in plan.values() else inputs[:1]:
            observed(*call)
        module = convert_pt2e(observed)
    configs = {
        "int8 table": ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0)),
        "4-bit table": ao.IntxWeightOnlyConfig(INT4, ao.PerGroup(GROUP)),
        "4-bit": ao.Int8DynamicActivationIntxWeightConfig(INT4, ao.PerGroup(GROUP)),
    }
    for node in [node for node in module.graph.nodes if weight_of(node) is not None]:
        if config := configs.get(plan.get(layer_of(node) or "", "float")):
            quantize_weight(module, node, config)
    module.graph.eliminate_dead_code()
    module.recompile()
    return module


def quantize_weight(module: Any, node: Any, config: Any) -> None:
    """Quantize through a stand-in module, and call that module's function, which is all that torchao recognises."""
    is_table, target = node.target == aten.embedding.default, weight_of(node).target
    path, _, name = target.rpartition(".")
    owner, suffix = module.get_submodule(path), "_table" if is_table else "_4bit"
    if not hasattr(owner, name + suffix):
        holder = (torch.nn.Embedding if is_table else torch.nn.Linear)(1, 1)
        holder.weight = torch.nn.Parameter(getattr(owner, name).detach(), requires_grad=False)
        ao.quantize_(holder, config, lambda *_: True)
        owner.register_parameter(name + suffix, holder.weight)
    with module.graph.inserting_before(node):
        weight = module.graph.get_attr(target + suffix)
    if is_table:  # Only training uses the other arguments.
        node.target, node.args, node.kwargs = torch.nn.functional.embedding, (node.args[1], weight), {}
    else:
        node.target, node.args = torch.nn.functional.linear, (node.args[0], weight, *node.args[2:])


def quantizer(plan: dict[Any, str], precision: str) -> Any:
    config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=precision == "dynamic int8")
    xnnpack = XNNPACKQuantizer().set_global(config)
    # Its own transform turns integer scalars, such as positions, into floats.
    xnnpack.transform_for_annotation = lambda graph: graph
    return xnnpack.set_filter_function(lambda node: node.op == "get_attr" or plan.get(layer_of(node)) == precision)


def exported_with(module: Any, example: Any, bounds: Any, *, channels_last: bool = False) -> Any:
    """`bounds` has the least and the largest size of each input's dynamic dimensions."""
    if channels_last:
        example = tuple(x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in example)
    shapes: Any = torch.export.ShapesCollection()
    for tensor, dims in zip(example, bounds, strict=True):
        shapes[tensor] = {axis: torch.export.Dim.DYNAMIC(min=low, max=high) for axis, (low, high) in dims.items()}
    return torch.export.export(module, tuple(example), dynamic_shapes=shapes if any(bounds) else None)
