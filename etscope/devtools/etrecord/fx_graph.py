"""A recorded graph's nodes as a `torch.fx.GraphModule`."""

import operator
import sys
from typing import Any

import torch
from torch import fx

from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref
from etscope.etrecord.provenance import stack_entries
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.runtime.graph_runner import Unsupported, literal, node_function
from etscope.runtime.operators import torch_operator
from etscope.runtime.torch_internals import FakeTensorMode
from etscope.tensors.torch_bridge import torch_dtype


def graph_module(graph: Graph, *, is_edge: bool) -> fx.GraphModule:
    """Raises Unsupported for a node that cannot be rebuilt."""
    # A script that has imported ExecuTorch compares targets with its edge ops.
    dialects = getattr(sys.modules.get("executorch.exir.dialects._ops"), "ops", None)
    edge_ops = dialects.edge if is_edge and dialects else None
    return _FxGraphBuilder(graph, edge_ops, FakeTensorMode()).build()


class _FxGraphBuilder:
    """Builds one graph. A branch or a loop's body gets a builder of its own."""

    def __init__(self, source: Graph, edge_ops: Any, fake_mode: FakeTensorMode) -> None:
        self._source = source
        self._edge_ops = edge_ops
        self._fake_mode = fake_mode
        self._graph = fx.Graph()
        self._submodules: dict[str, fx.GraphModule] = {}
        self._values: dict[str, fx.Node] = {}

    def build(self) -> fx.GraphModule:
        for position, port in enumerate(self._source.inputs):
            self._add_input(port, position)
        for node in self._source.nodes:
            self._add_results(node, self._add_call(node))
        self._graph.output(tuple(self._argument(port.value) for port in self._source.outputs))
        return fx.GraphModule(self._submodules, self._graph)

    def _add_input(self, port: Port, position: int) -> None:
        name = port.value.name if isinstance(port.value, Ref) else f"arg{position}"
        placeholder = self._graph.create_node("placeholder", "input", name=name)
        # fx writes a placeholder's target into Python source, so it gets the node's own, cleaned name.
        placeholder.target = placeholder.name
        if isinstance(port.value, Ref):
            self._define(name, placeholder)

    def _add_call(self, node: Node) -> fx.Node:
        target, positional = self._target(node)
        if not all(name.isidentifier() for name, _ in node.arguments[positional:]):
            raise Unsupported(f"{node.name} has an argument whose name is not valid")
        args = tuple(self._argument(value) for _, value in node.arguments[:positional])
        kwargs = {name: self._argument(value) for name, value in node.arguments[positional:]}
        call = self._graph.create_node("call_function", target, args, kwargs, name=node.name)
        call.meta["debug_handle"] = node.handle
        call.meta["stack_trace"] = node.stack_trace or None
        call.meta["nn_module_stack"] = stack_entries(node.metadata.get("nn_module_stack", ""))
        return call

    def _add_results(self, node: Node, call: fx.Node) -> None:
        always_returns_a_sequence = node.subgraphs or node.wrapped or node.operator in kinds.RETURN_A_LIST
        if len(node.outputs) == 1 and not always_returns_a_sequence:
            self._define(node.outputs[0], call)
            return
        for index, name in enumerate(node.outputs):
            if name in self._source.consumers or name in self._source.output_names:
                self._define(name, self._graph.create_node("call_function", operator.getitem, (call, index), name=name))

    def _define(self, name: str, node: fx.Node) -> None:
        self._values[name] = node
        if tensor_type := self._source.types.get(name):
            with self._fake_mode:
                node.meta["val"] = torch.empty(tensor_type.shape, dtype=torch_dtype(tensor_type.dtype))

    def _argument(self, value: Any) -> Any:
        if isinstance(value, Ref):
            return self._values[value.name]
        if isinstance(value, list):
            return [self._argument(item) for item in value]
        if isinstance(value, Graph):
            name = f"submodule_{len(self._submodules)}"
            self._submodules[name] = _FxGraphBuilder(value, self._edge_ops, self._fake_mode).build()
            return self._graph.create_node("get_attr", name)
        if isinstance(value, Constant) and value.kind == "operator":
            overload = _overload(value.name)
            if overload is None:
                raise Unsupported(f"there is no operator {value.name}")
            return overload
        return literal(value)

    def _target(self, node: Node) -> tuple[Any, int]:
        """Return the node's function, and how many of its arguments that takes by position."""
        if node.wrapped:
            return getattr(torch.ops.higher_order, OpName.of_target(node.target).name), 1
        overload = _overload(node.target)
        if overload is None:
            function, by_position = node_function(node)
            if node.subgraphs:
                function = getattr(torch.ops.higher_order, node.op)
            return function, len(node.arguments) if by_position else 0
        positional = _positional_count(node, overload)
        if self._edge_ops is None or node.op.startswith("sym_"):  # Ops on sizes stay ATen's in an edge graph.
            return overload, positional
        return operator.attrgetter(node.target)(self._edge_ops), positional


def _overload(target: str) -> Any:
    """Return torch's operator for a `namespace.name.overload`, or None if it has none."""
    parts = target.split(".")
    return torch_operator(*parts) if len(parts) == 3 else None


def _positional_count(node: Node, overload: Any) -> int:
    """The node's arguments are positional for as long as they follow the schema's, with none left out."""
    schema = overload._schema  # noqa: SLF001, RUF100 (torch has no public name for an operator's schema)
    declared = [argument.name for argument in schema.arguments if not argument.kwarg_only]
    count = 0
    for (given, _), expected in zip(node.arguments, declared, strict=False):
        if given != expected:
            break
        count += 1
    return count
