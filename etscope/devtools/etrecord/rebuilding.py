"""A recorded graph as a `torch.export.ExportedProgram`. Dynamic sizes keep their example values."""

import operator
import sys
from typing import Any

import torch
from torch import fx
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram, ModuleCallEntry, ModuleCallSignature
from torch.export import graph_signature as signature
from torch.utils import _pytree as pytree

from etscope.devtools.values import as_torch
from etscope.errors import FormatError
from etscope.etrecord.graph import Graph, Node, Port, Ref
from etscope.etrecord.provenance import stack_entries
from etscope.etrecord.record import EDGE_GRAPH, EXAMPLE_INPUTS, Record
from etscope.runtime.graph_runner import Unsupported, literal, node_function
from etscope.runtime.operators import torch_operator
from etscope.tensors.torch_bridge import torch_dtype


class _Rebuilt(ExportedProgram):
    def validate(self) -> None:
        """Torch's verifier knows neither edge ops nor the functions that stand in for ExecuTorch's operators."""


def exported_program(record: Record, name: str) -> ExportedProgram:
    graph, weights = record.graph(name), as_torch(record.weights(name))
    try:
        module = _Builder(name.startswith(EDGE_GRAPH)).module(graph)
    except (Unsupported, KeyError, AttributeError) as reason:
        raise FormatError(
            record.name, f"{name} cannot be rebuilt: {reason}", "Import the library that defines its operators first."
        ) from None
    placeholders = module.graph.find_nodes(op="placeholder")
    outputs: Any = module.graph.output_node().args[0]
    inputs = [
        _spec(signature.InputSpec, signature.InputKind, port, node)
        for port, node in zip(graph.inputs, placeholders, strict=True)
    ]
    results = [
        _spec(signature.OutputSpec, signature.OutputKind, port, node)
        for port, node in zip(graph.outputs, outputs, strict=True)
    ]
    example, taken = as_torch(record.saved(name + EXAMPLE_INPUTS)), sum(not port.target for port in graph.inputs)
    given = example if isinstance(example, tuple) and len(pytree.tree_leaves(example)) == taken else ((0,) * taken, {})
    returned = sum(port.kind == "user_output" for port in graph.outputs)
    call = ModuleCallSignature(
        [], [], pytree.tree_structure(given), pytree.tree_structure(0 if returned == 1 else (0,) * returned)
    )
    kinds = {port.target: port.kind for port in graph.inputs}
    state = {
        key: torch.nn.Parameter(value, requires_grad=False) if kinds[key] == "parameter" else value
        for key, value in weights.items()
        if kinds[key] != "tensor_constant"
    }
    constants = {key: value for key, value in weights.items() if key not in state}
    return _Rebuilt(
        module, module.graph, signature.ExportGraphSignature(inputs, results), state, {}, [ModuleCallEntry("", call)],
        example if example is given else None, constants,
    )  # fmt: skip


def _spec(spec: Any, kinds: Any, port: Port, node: Any) -> Any:
    argument = (
        signature.TensorArgument(node.name)
        if isinstance(port.value, Ref)
        else signature.ConstantArgument(getattr(node, "name", ""), port.value)
    )
    kind = kinds[
        {"tensor_constant": "constant_tensor", "constant_input": "user_input"}.get(port.kind, port.kind).upper()
    ]
    return spec(kind, argument, port.target or None, *([True] if port.kind == "buffer" else []))


class _Builder:
    def __init__(self, edge: bool) -> None:
        # A script that has imported ExecuTorch compares targets with its edge ops.
        self._edge_ops = getattr(sys.modules.get("executorch.exir.dialects._ops"), "ops", None) if edge else None
        self._fake = FakeTensorMode()

    def module(self, source: Graph) -> fx.GraphModule:
        root, graph, values = torch.nn.Module(), fx.Graph(), dict[str, fx.Node]()

        def argument(value: Any) -> Any:
            if isinstance(value, Graph):
                root.add_module(name := f"submodule_{len(root._modules)}", self.module(value))
                return graph.get_attr(name)
            return (
                values[value.name]
                if isinstance(value, Ref)
                else list(map(argument, value))
                if isinstance(value, list)
                else literal(value)
            )

        def define(name: str, node: fx.Node) -> None:
            values[name] = node
            if kind := source.types.get(name):
                with self._fake:
                    node.meta["val"] = torch.empty(kind.shape, dtype=torch_dtype(kind.dtype))

        for index, port in enumerate(source.inputs):
            # fx writes a placeholder's target into Python source, so it gets the node's own, cleaned name.
            placeholder = graph.create_node(
                "placeholder", "input", name=port.value.name if isinstance(port.value, Ref) else f"arg{index}"
            )
            placeholder.target = placeholder.name
            define(port.value.name if isinstance(port.value, Ref) else "", placeholder)
        for node in source.nodes:
            target, count = self._target(node)
            if not all(key.isidentifier() for key, _ in node.arguments[count:]):
                raise Unsupported(f"{node.name} has an argument whose name is not valid")
            arguments = [(key, argument(value)) for key, value in node.arguments]
            call = graph.create_node(
                "call_function",
                target,
                tuple(value for _, value in arguments[:count]),
                dict(arguments[count:]),
                node.name,
            )
            call.meta |= {
                "debug_handle": node.handle,
                "stack_trace": node.stack_trace or None,
                "nn_module_stack": stack_entries(node.metadata.get("nn_module_stack", "")),
            }
            single = len(node.outputs) == 1 and not node.subgraphs and not node.op.startswith(("split", "unbind"))
            for index, name in enumerate(node.outputs):
                if single or name in source.consumers or name in source.output_names:
                    define(
                        name,
                        call
                        if single
                        else graph.create_node("call_function", operator.getitem, (call, index), name=name),
                    )
        graph.output(tuple(argument(port.value) for port in source.outputs))
        return fx.GraphModule(root, graph)

    def _target(self, node: Node) -> tuple[Any, int]:
        """The function, and how many arguments it takes by position."""
        parts = node.target.split(".")
        found = torch_operator(*parts) if len(parts) == 3 else None
        if found is None:
            function, by_position = node_function(node)
            return getattr(torch.ops.higher_order, node.op) if node.subgraphs else function, len(
                node.arguments
            ) * by_position
        names = [each.name for each in found._schema.arguments if not each.kwarg_only]
        count = next(
            (index for index, (key, _) in enumerate(node.arguments) if names[index : index + 1] != [key]),
            len(node.arguments),
        )
        return operator.attrgetter(node.target)(self._edge_ops.edge) if self._edge_ops and not node.op.startswith(
            "sym_"
        ) else found, count
