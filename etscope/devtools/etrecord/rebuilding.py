"""A recorded graph as a `torch.export.ExportedProgram`. Dynamic sizes keep their example values."""

from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signature

from etscope.devtools.etrecord.fx_graph import graph_module
from etscope.devtools.values import as_torch
from etscope.errors import FormatError
from etscope.etrecord.graph import Graph, Port, Ref
from etscope.etrecord.record import EDGE_GRAPH, EXAMPLE_INPUTS, Record
from etscope.runtime.graph_runner import Unsupported
from etscope.runtime.torch_internals import pytree

# The kinds of input that torch's enum names differently from the record.
_TORCH_INPUT_KINDS = {"tensor_constant": "constant_tensor", "constant_input": "user_input"}


class _UnverifiedProgram(ExportedProgram):
    def validate(self) -> None:
        """Torch's verifier knows neither edge ops nor the functions that stand in for ExecuTorch's operators."""


def exported_program(record: Record, name: str) -> ExportedProgram:
    graph = record.graph(name)
    state, constants = _state_and_constants(graph, as_torch(record.weights(name)))
    try:
        module = graph_module(graph, is_edge=name.startswith(EDGE_GRAPH))
    except (Unsupported, KeyError, AttributeError) as reason:
        raise FormatError(
            record.name, f"{name} cannot be rebuilt: {reason}", "Import the library that defines its operators first."
        ) from None
    example = _example_inputs(graph, as_torch(record.saved(name + EXAMPLE_INPUTS)))
    return _UnverifiedProgram(
        root=module,
        graph=module.graph,
        graph_signature=_graph_signature(graph, module),
        state_dict=state,
        range_constraints={},
        module_call_graph=[ModuleCallEntry("", _call_signature(graph, example))],
        example_inputs=example,
        constants=constants,
    )


def _state_and_constants(graph: Graph, weights: dict[str, torch.Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
    kinds = {port.target: port.kind for port in graph.inputs}
    state: dict[str, Any] = {}
    constants: dict[str, Any] = {}
    for name, tensor in weights.items():
        if kinds[name] == "tensor_constant":
            constants[name] = tensor
        elif kinds[name] == "parameter":
            state[name] = torch.nn.Parameter(tensor, requires_grad=False)
        else:
            state[name] = tensor
    return state, constants


def _argument_count(graph: Graph) -> int:
    return sum(not port.target for port in graph.inputs)


def _example_inputs(graph: Graph, saved: Any) -> Any:
    """Return the record's (args, kwargs), if they fit the graph."""
    fits = isinstance(saved, tuple) and len(pytree.tree_leaves(saved)) == _argument_count(graph)
    return saved if fits else None


def _call_signature(graph: Graph, example: Any) -> ModuleCallSignature:
    """Inputs are nested as the example's are, or else flat; outputs are always flat."""
    # Only the nesting counts, so 0 stands for any value.
    flat_inputs: Any = ((0,) * _argument_count(graph), {})
    output_count = sum(port.kind == "user_output" for port in graph.outputs)
    outputs = 0 if output_count == 1 else (0,) * output_count
    return ModuleCallSignature(
        inputs=[],
        outputs=[],
        in_spec=pytree.tree_structure(flat_inputs if example is None else example),
        out_spec=pytree.tree_structure(outputs),
    )


def _graph_signature(graph: Graph, module: fx.GraphModule) -> signature.ExportGraphSignature:
    placeholders = module.graph.find_nodes(op="placeholder")
    results: Any = module.graph.output_node().args[0]
    return signature.ExportGraphSignature(
        input_specs=[_input_spec(port, node) for port, node in zip(graph.inputs, placeholders, strict=True)],
        output_specs=[_output_spec(port, node) for port, node in zip(graph.outputs, results, strict=True)],
    )


def _input_spec(port: Port, node: fx.Node) -> signature.InputSpec:
    return signature.InputSpec(
        kind=signature.InputKind[_TORCH_INPUT_KINDS.get(port.kind, port.kind).upper()],
        arg=_argument(port, node),
        target=port.target or None,
        persistent=True if port.kind == "buffer" else None,
    )


def _output_spec(port: Port, node: Any) -> signature.OutputSpec:
    kind = signature.OutputKind[port.kind.upper()]
    return signature.OutputSpec(kind=kind, arg=_argument(port, node), target=port.target or None)


def _argument(port: Port, node: Any) -> signature.TensorArgument | signature.ConstantArgument:
    if isinstance(port.value, Ref):
        return signature.TensorArgument(node.name)
    return signature.ConstantArgument(getattr(node, "name", ""), port.value)  # A constant output has no node.
