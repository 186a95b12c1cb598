"""Lower a model to Vulkan, which needs no GPU, and watch which module each of the delegate's operators comes from."""

from contextlib import contextmanager
from unittest import mock

import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.serialization.vulkan_graph_builder import VkGraphBuilder
from executorch.backends.vulkan.vulkan_preprocess import VulkanBackend
from executorch.exir import EdgeCompileConfig, schema, to_edge_transform_and_lower
from executorch.exir.lowered_backend_module import get_lowered_submodules

_NO_COMPUTATION = ("clone", "view_copy", "squeeze_copy", "unsqueeze_copy", "expand_copy", "permute_copy", "prepack")
_CONVERSIONS = ("quantize_", "dequantize_", "choose_qparams", "_to_")


def _describe(node):
    op = node.target.__name__.split(".")[-2:][0]
    stack = list(node.meta.get("nn_module_stack", {}).values())
    role = "layout" if op in _NO_COMPUTATION or op.startswith(_CONVERSIONS) else "compute"
    return {"op": op, "module": stack[-1][0] if stack else None, "role": role}


def _key(program, payload):
    return tuple(node.name for node in program.graph.nodes if node.op == "call_function"), bytes(payload)


@contextmanager
def watching():
    """Yields each delegate's operators, as its compiler serializes them, for `operators_by_instruction`."""
    seen = {}
    operators = []
    create_node = torch.fx.Graph.create_node
    serialize = VkGraphBuilder.process_call_function_node
    preprocess = VulkanBackend.preprocess

    def create_in_place_of(graph, *args, **kwargs):
        """A pass leaves a fused node's module out, but puts the node beside the one that it replaces."""
        beside = graph._insert.__self__
        node = create_node(graph, *args, **kwargs)
        if node.op == beside.op == "call_function" and "nn_module_stack" in beside.meta:
            node.meta["nn_module_stack"] = beside.meta["nn_module_stack"]
        return node

    def serialize_and_note(builder, node):
        operators.append(_describe(node))
        serialize(builder, node)

    def preprocess_and_note(program, specs):
        names, _ = _key(program, b"")
        operators.clear()
        with mock.patch.object(torch.fx.Graph, "create_node", create_in_place_of):
            result = preprocess(program, specs)
        seen[names, bytes(result.processed_bytes)] = list(operators)
        return result

    with (
        mock.patch.object(VkGraphBuilder, "process_call_function_node", serialize_and_note),
        mock.patch.object(VulkanBackend, "preprocess", preprocess_and_note),
    ):
        yield seen


def operators_by_instruction(program, seen):
    """{(method, instruction): [operator, ...]}, where an operator's position is its `delegate_node_id`."""
    found = {}
    for plan in program.executorch_program.execution_plan:
        instructions = enumerate(plan.chains[0].instructions)
        calls = [number for number, each in instructions if isinstance(each.instr_args, schema.DelegateCall)]
        lowered = get_lowered_submodules(program.exported_program(plan.name).graph_module) if calls else []
        for number, (_, module, _) in zip(calls, lowered, strict=True):
            if module.backend_id == "VulkanBackend":
                found[plan.name, number] = seen[_key(module.original_module, module.processed_bytes)]
    return found


def lower(folder, methods, *, options=None, dynamic_shapes=None, then=(), passes=None):
    """Write the program and record of {name: (module, inputs)}, and return `operators_by_instruction`."""
    graphs = {name: torch.export.export(*pair, dynamic_shapes=dynamic_shapes) for name, pair in methods.items()}
    with watching() as seen:
        program = to_edge_transform_and_lower(
            graphs,
            transform_passes=passes,
            partitioner=[VulkanPartitioner(options), *then],
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
            generate_etrecord=True,
        ).to_executorch()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.pte").write_bytes(program.buffer)
    program.get_etrecord().save(folder / "model.etrecord")
    return operators_by_instruction(program, seen)
