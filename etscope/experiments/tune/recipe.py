"""Export a model with a precision for each layer. `export.py` holds this very code, so it must not import etscope."""

import copy
from typing import Any

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from torchao import quantization as ao
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer.composable_quantizer import ComposableQuantizer

aten = torch.ops.aten
WEIGHTED = {aten.linear.default, aten.conv1d.default, aten.conv2d.default}
# These take the precision of the layer just before them, so that values stay in int8 from layer to layer.
FOLLOWERS = {aten.relu.default, aten.hardtanh.default, aten.add.Tensor, aten.adaptive_avg_pool2d.default}
INT4 = torch.int4  # type: ignore[attr-defined]
GROUP = 32  # The 4-bit weights that share a scale.


def layer_of(node: Any) -> str | None:
    while node.target in FOLLOWERS and (computed := [each for each in node.all_input_nodes if each.op != "get_attr"]):
        node = max(computed)
    if node.target not in WEIGHTED or node.args[1].op != "get_attr":
        return None
    # torch may record only the end of a module's path, or a slice in it. The weight's name has the true one.
    path, weight = list(node.meta["nn_module_stack"].values())[-1][0], node.args[1].target
    start, found, _ = f".{weight}".rpartition(f".{path}.")
    if "slice(" in path:
        return weight.rpartition(".")[0]
    return f"{start}.{path}"[1:] if found else path


def as_linear(model: Any, names: Any) -> None:
    """Hugging Face's Conv1D is a linear layer with its weight transposed, and no quantizer knows it."""
    for name, module in list(model.named_modules()):
        if name in names and type(module).__name__ == "Conv1D" and hasattr(module, "nf"):
            linear = torch.nn.Linear(len(module.weight), module.nf, device="meta")
            linear.weight, linear.bias = torch.nn.Parameter(module.weight.T.contiguous()), module.bias
            model.set_submodule(name, linear)


def quantized(model: Any, inputs: list[Any], plan: dict[str, str], *, fold: bool) -> Any:
    model = copy.deepcopy(model).eval()
    as_linear(model, dict(model.named_modules()) if fold else plan)
    configs = {
        "int8 table": ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0)),
        "4-bit table": ao.IntxWeightOnlyConfig(INT4, ao.PerGroup(GROUP)),
        "4-bit": ao.Int8DynamicActivationIntxWeightConfig(INT4, ao.PerGroup(GROUP)),
    }
    for name, precision in plan.items():
        if precision.endswith("table"):  # Only training uses it, and ExecuTorch cannot quantize a table that has one.
            model.get_submodule(name).padding_idx = None
        if precision in configs:
            ao.quantize_(model.get_submodule(name), configs[precision], lambda _, inner: not inner)
    quantizers = [quantizer(plan, each) for each in ("dynamic int8", "static int8") if each in plan.values()]
    if not quantizers:
        return model
    graph = torch.export.export(model, inputs[0]).run_decompositions({}).module()
    observed = prepare_pt2e(graph, ComposableQuantizer(quantizers))
    for each in inputs if "static int8" in plan.values() else inputs[:1]:
        observed(*each)
    return convert_pt2e(observed)


def quantizer(plan: dict[Any, str], precision: str) -> Any:
    config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=precision == "dynamic int8")
    made = XNNPACKQuantizer().set_global(config)
    # Its own turns integer scalars, such as positions, into floats.
    made.transform_for_annotation = lambda graph: graph
    return made.set_filter_function(lambda node: node.op == "get_attr" or plan.get(layer_of(node)) == precision)


def lowered(model: Any, example: Any, plan: dict[str, str], *, fold: bool, channels_last: bool) -> Any:
    if channels_last:
        example = tuple(x.to(memory_format=torch.channels_last) if x.dim() == 4 else x for x in example)
    exported = torch.export.export(model, example)
    if fold:
        exported = exported.run_decompositions({})
        dequantizing = {node.target for node in exported.graph.nodes if "quantize" in str(node.target)}
        exported = constant_prop_pass(exported, custom_skip_targets=dequantizing)
    edge = exir.to_edge_transform_and_lower(
        exported,
        partitioner=[XnnpackPartitioner()],
        compile_config=exir.EdgeCompileConfig(_check_ir_validity=False),
        generate_etrecord=True,
    )
    has_tables = any(precision.endswith("table") for precision in plan.values())
    return edge.to_executorch(exir.ExecutorchBackendConfig(do_quant_fusion_and_const_prop=has_tables))


def save(program: Any, folder: Any) -> None:
    with open(folder / "model.pte", "wb") as file:
        program.write_to_file(file)
    record = program.get_etrecord()
    record.exported_program = None  # It would store the weights again.
    record.save(folder / "model.etrecord")
