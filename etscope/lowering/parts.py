"""Cut some nodes out of an exported program, as a model of their own."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.fx import Graph, GraphModule, Node

from .eager import graph_arguments
from .programs import cloned, is_quantization, operator_name, stored_tensors, user_inputs, user_outputs, writes_in_place
from .sizes import Sizes

_INNER_TENSOR = "export::access_subclass_inner_tensor"  # How a graph reads a quantized weight's integers and scales.


def working_nodes(program: ExportedProgram) -> list[Node]:
    """Return the nodes that a cut may separate. The others go with the nodes that they serve."""
    calls = (node for node in program.graph.nodes if node.op == "call_function")
    return [node for node in calls if not _serves(node) and operator_name(node) != _INNER_TENSOR]


def _serves(node: Node) -> bool:
    """Whether it quantizes, takes one of several results, works out a size, asserts, or is the body of a block."""
    if node.op != "call_function":
        return node.op == "get_attr"
    has_tensors = isinstance(node.meta.get("val"), torch.Tensor | tuple | list)
    return node.target is operator.getitem or is_quantization(node) or not has_tensors


class ProgramPart:
    """Some working nodes, with the weights that they read. With `working=None` it is the whole program."""

    def __init__(self, program: ExportedProgram, sizes: Sizes, working: Sequence[Node] | None) -> None:
        self._program = program
        self._sizes = sizes
        self._model_inputs = user_inputs(program)
        everything = [node for node in program.graph.nodes if node.op in ("call_function", "get_attr")]
        inside = _with_servants(program, working) if working else set(everything)
        self._nodes = [node for node in everything if node in inside and operator_name(node) != _INNER_TENSOR]
        inside = set(self._nodes)
        read = dict.fromkeys(source for node in self._nodes for source in node.all_input_nodes if source not in inside)
        stored = stored_tensors(program)
        self._weights = [node for node in read if node.name in stored or operator_name(node) == _INNER_TENSOR]
        self._inputs = [node for node in read if node not in self._weights] if working else self._model_inputs
        leaving = (node for node in self._nodes if not node.users or not inside.issuperset(node.users))
        tensors = [node for node in leaving if torch.is_tensor(node.meta.get("val"))]
        self._outputs = tensors if working else user_outputs(program)

    def inputs(self, model_inputs: Sequence[Any]) -> list[Any]:
        """Return the values that reach the part when the whole model runs on `model_inputs`."""
        values = self._values(model_inputs, self._inputs)
        return [values[node] for node in self._inputs]

    def module(self, model_inputs: Sequence[Any], prepare: Callable[[Any], Any] | None = None) -> GraphModule:
        """`prepare` is an operator to apply to each of the model's own tensor inputs first."""
        root, graph = torch.nn.Module(), Graph()
        copies = {node: graph.placeholder(node.name) for node in self._inputs}  # Lowering trips over some names.
        for node in self._inputs:
            # A write to an inner value must not become a write to an input, which is lowered in another way.
            first = prepare if node in self._model_inputs else torch.clone if writes_in_place(self._nodes) else None
            if first and torch.is_tensor(node.meta["val"]):
                copies[node] = graph.call_function(first, (copies[node],))
        for number, (node, tensor) in enumerate(self._values(model_inputs, self._weights).items()):
            _store(root, f"w{number}", tensor)
            copies[node] = graph.get_attr(f"w{number}")
        for node in self._nodes:
            if node.op == "get_attr":
                root.add_module(str(node.target), self._program.graph_module.get_submodule(str(node.target)))
            copies[node] = graph.node_copy(node, copies.__getitem__)
            copies[node].meta = {key: node.meta[key] for key in ("nn_module_stack", "stack_trace") if key in node.meta}
        graph.output(torch.fx.node.map_arg(tuple(self._outputs), copies.__getitem__))
        return GraphModule(root, graph)

    def dynamic_shapes(self) -> tuple[dict[int, Any] | None, ...]:
        """Return each input's dynamic sizes, as `torch.export.export` takes them."""
        return tuple(
            {axis: Dim.AUTO(min=low, max=high) for axis, (low, high) in bounds.items()} or None
            for bounds in self.bounds()
        )

    def bounds(self) -> list[dict[int, tuple[int, int]]]:
        return [self._sizes.bounds(node) for node in self._inputs]

    def _values(self, model_inputs: Sequence[Any], wanted: Sequence[Node]) -> dict[Node, Any]:
        """Run the model, and return each wanted node's value as it is when the part first reads it."""
        interpreter = torch.fx.Interpreter(self._program.graph_module)
        arguments = graph_arguments(self._program, cloned(list(model_inputs)), {})
        interpreter.env = dict(zip(self._program.graph.find_nodes(op="placeholder"), arguments, strict=True))
        values = {node: interpreter.env[node] for node in wanted if node.op == "placeholder"}
        waiting, inside = set(wanted) - set(values), set(self._nodes)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            for node in (node for node in self._program.graph.nodes if node.op != "placeholder" and waiting):
                for source in waiting.intersection(node.all_input_nodes if node in inside else ()):
                    values[source] = interpreter.env[source].detach().clone(memory_format=torch.contiguous_format)
                    waiting.remove(source)
                if waiting:
                    interpreter.env[node] = interpreter.run_node(node)
                for finished in interpreter.user_to_last_uses.get(node, ()):
                    interpreter.env.pop(finished, None)
        return {node: values[node] for node in wanted}


def _with_servants(program: ExportedProgram, working: Sequence[Node]) -> set[Node]:
    """Add the nodes that serve these. A dynamic scale serves the next layer; a fixed one serves the one before too."""
    inside = set(working)
    pending = list(working)
    while pending:
        servants = {node for node in pending.pop().all_input_nodes if _serves(node)} - inside
        inside |= servants
        pending += servants
    for node in program.graph.nodes:
        sources = node.all_input_nodes
        follows = sources and inside.issuperset(sources) and "choose_qparams" not in operator_name(node)
        if follows and _serves(node):
            inside.add(node)
    return inside


def _store(module: torch.nn.Module, name: str, tensor: torch.Tensor) -> None:
    if isinstance(tensor, torch.nn.Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)
