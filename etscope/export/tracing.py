"""From a module to a Graph of core ATen operators that copy and never alias, as ExecuTorch's kernels do."""

import operator
import warnings
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._decomp import get_decompositions
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from etscope.errors import ExportError
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref
from etscope.tensors.data import TensorType

_VIEWS = frozenset(
    (
        "view permute expand slice select squeeze unsqueeze alias detach t transpose split split_with_sizes "
        "unbind diagonal unfold as_strided view_as_real view_as_complex narrow"
    ).split()
)
_RENAMED = {
    "aten._unsafe_view.default": "aten.view_copy.default",
    "aten.lift_fresh_copy.default": "aten.alias_copy.default",
}
_CHECKS = ("_assert_", "sym_constrain_range", "_functional_assert", "_functional_sym_constrain")
_SCALAR_TYPES = {
    torch.SymInt: "int",
    torch.SymBool: "bool",
    torch.SymFloat: "float",
    int: "int",
    bool: "bool",
    float: "float",
}
_TORCH_CONSTANTS: dict[type, Any] = {
    torch.dtype: "dtype",
    torch.memory_format: "memory_format",
    torch.layout: "layout",
    torch.device: "device",
}
# ExecuTorch has kernels for these, and decomposing them gives many slow ones.
_KEPT_WHOLE = ("upsample_bilinear2d.vec", "upsample_nearest2d.vec")


@dataclass
class Traced:
    graph: Graph
    tensors: dict[str, torch.Tensor]  # Parameters, buffers and constants, by their names in the module.
    example_inputs: tuple[tuple[Any, ...], dict[str, Any]]
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)
    structure: tuple[str, str] | None = None


def export_module(
    name: str, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], dynamic_shapes: Any
) -> ExportedProgram:
    if isinstance(model, ExportedProgram):
        return model
    if not isinstance(model, torch.nn.Module):
        raise ExportError(
            name,
            f"a {type(model).__name__} cannot be exported",
            "Pass an nn.Module, an ExportedProgram, or a dict of them by method name.",
        )
    args, kwargs = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.contiguous().clone(), (args, kwargs))
    try:
        return torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes)
    except Exception as error:
        raise _failure(name, "torch.export", error) from error


def trace(name: str, exported: ExportedProgram, *, decompose: bool = True) -> Traced:
    if any("call_delegate" in str(node.target) for node in exported.graph.nodes):
        raise ExportError(
            name,
            "this program is already delegated, and a region cannot be delegated twice",
            "Lower the original module.",
        )
    if decompose:
        table = torch.export.default_decompositions()
        for kept in _KEPT_WHOLE:
            table.pop(operator.attrgetter(kept)(torch.ops.aten), None)
        # ExecuTorch has no kernel for this one.
        table.update(get_decompositions([torch.ops.aten.linalg_vector_norm.default]))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)
                exported = exported.run_decompositions(table)
        except Exception as error:
            raise _failure(name, "decomposing it", error) from error
    graph = _Converter(name, {}, decompose).convert(exported.graph_module)
    signature, stored = exported.graph_signature, exported.state_dict | exported.constants
    graph.inputs = [_port(port, spec) for port, spec in zip(graph.inputs, signature.input_specs, strict=True)]
    graph.outputs = [_port(port, spec) for port, spec in zip(graph.outputs, signature.output_specs, strict=True)]
    if other := [port for port in graph.inputs if port.kind in ("custom_obj", "token")]:
        raise ExportError(
            name,
            f"it takes a {other[0].kind}, which a program cannot hold",
            "Remove script objects and ops with side effects.",
        )
    tensors = {port.target: stored[port.target].detach() for port in graph.inputs if port.target}
    ranges = {
        str(symbol): (_bound(bounds.lower), _bound(bounds.upper))
        for symbol, bounds in exported.range_constraints.items()
    }
    try:
        structure = (
            pytree.treespec_dumps(exported.call_spec.in_spec),
            pytree.treespec_dumps(exported.call_spec.out_spec),
        )
    except NotImplementedError:  # A container with no serialised name; the flat graph is whole without it.
        structure = None
    return Traced(graph, tensors, exported.example_inputs or ((), {}), ranges, structure)


def _failure(name: str, doing: str, error: Exception) -> ExportError:
    reason = (str(error).strip().splitlines() or [""])[0]
    return ExportError(
        name,
        f"{doing} failed: {type(error).__name__}: {reason}",
        "Check that the model runs on these inputs and that torch.export.export accepts it.",
    )


def _bound(value: Any) -> Any:
    return int(value) if getattr(value, "is_Integer", False) and abs(int(value)) < 1 << 31 else None


def _port(port: Port, spec: Any) -> Port:
    kind = spec.kind.name.lower().replace("constant_tensor", "tensor_constant")
    return Port(kind.replace("parameter_mutation", "buffer_mutation"), port.value, spec.target or "")


class _Converter:
    def __init__(self, method: str, handles: dict[Any, int], edge: bool) -> None:
        self._method, self._handles, self._edge = method, handles, edge
        self._graph = Graph([], [], [])
        self._values: dict[fx.Node, Any] = {}

    def convert(self, module: fx.GraphModule) -> Graph:
        graph = self._graph
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._values[node] = self._define(node.name, node.meta.get("val"), literal=True)
                graph.inputs.append(Port("user_input", self._values[node]))
            elif node.op == "get_attr":
                self._values[node] = _Converter(self._method, self._handles, self._edge).convert(
                    getattr(module, node.target)
                )
            elif node.op == "output":
                graph.outputs = [
                    Port("user_output", self._argument(value))
                    for value in pytree.tree_leaves(node.args[0], lambda leaf: leaf is None)
                ]
            elif node.target is operator.getitem:
                self._values[node] = self._values[node.args[0]][node.args[1]]
            elif not any(check in str(node.target) for check in _CHECKS):
                self._call(node)
        needed, kept = set(graph.output_names), []
        for each in reversed(graph.nodes):
            if not needed.isdisjoint(each.outputs) or not self._edge:
                needed.update(each.inputs)
                kept.append(each)
        graph.nodes = kept[::-1]
        return graph

    def _call(self, node: fx.Node) -> None:
        target, example = node.target, node.meta.get("val")
        if isinstance(target, torch._ops.OpOverload):
            names = [argument.name for argument in target._schema.arguments]
            name, arguments = str(target), [*zip(names, node.args, strict=False), *node.kwargs.items()]
            if self._edge:
                name, arguments = self._as_copy(node, name, [pair for pair in arguments if pair[0] != "memory_format"])
        elif isinstance(target, torch._ops.HigherOrderOperator):
            name, arguments = (
                f"higher_order.{target.name()}",
                [*(("", value) for value in node.args), *node.kwargs.items()],
            )
        else:
            name, arguments = f"{target.__module__}.{target.__name__}", list(zip("abc", node.args, strict=False))  # type: ignore[union-attr]
        if isinstance(example, list | tuple):
            outputs = self._values[node] = [
                self._define(f"{node.name}_out{index}", each) for index, each in enumerate(example)
            ]
        else:
            outputs = [self._values.setdefault(node, self._define(node.name, example))]
        converted = [(key, self._argument(value)) for key, value in arguments]
        self._graph.nodes.append(
            Node(
                node.name,
                name,
                converted,
                tuple(each.name if each else "" for each in outputs),
                self._handle(node),
                _metadata(node),
            )
        )

    def _as_copy(self, node: fx.Node, name: str, arguments: list[tuple[str, Any]]) -> tuple[str, list[tuple[str, Any]]]:
        namespace, op, overload = name.split(".")
        if op == "as_strided":
            source = node.all_input_nodes[0].meta["val"]
            if tuple(source.shape) == tuple(node.meta["val"].shape) and all(
                size == 1 or a == b
                for size, a, b in zip(source.shape, source.stride(), node.meta["val"].stride(), strict=True)
            ):
                return "aten.alias_copy.default", arguments[:1]
            if not source.is_contiguous() or source.storage_offset():
                raise ExportError(
                    self._method,
                    "it calls as_strided on a tensor that is not contiguous",
                    "Call .clone(memory_format=torch.contiguous_format) first.",
                )
        return _RENAMED.get(
            name, f"aten.{op}_copy.{overload}" if namespace == "aten" and op in _VIEWS else name
        ), arguments

    def _handle(self, node: fx.Node) -> int:
        """One handle for all the nodes that an operator decomposed into."""
        origin: Any = node
        if self._edge and node.meta.get("from_node"):
            origin = node.meta["from_node"][-1]
            while origin.from_node:
                origin = origin.from_node[-1]
            origin = (origin.name, origin.graph_id)
        return self._handles.setdefault(origin, len(self._handles) + 1)

    def _define(self, name: str, example: Any, *, literal: bool = False) -> Any:
        if isinstance(example, torch.Tensor):
            dynamic = any(isinstance(size, torch.SymInt) and not size.node.expr.is_number for size in example.shape)
            self._graph.types[name] = TensorType(
                str(example.dtype).removeprefix("torch."),
                tuple(self._upper_bound(name, size) for size in example.shape),
                dynamic,
            )
            if dynamic:
                self._graph.symbolic_sizes[name] = [
                    (str(size), size.node.hint if isinstance(size, torch.SymInt) else size) for size in example.shape
                ]
        elif example is None or (literal and isinstance(example, int | float | str)):
            return example
        else:
            self._graph.scalars[name] = (_SCALAR_TYPES.get(type(example), "int"), str(example))
        return Ref(name)

    def _upper_bound(self, name: str, size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return size
        bound = _bound(size.node.shape_env.bound_sympy(size.node.expr).upper)
        if bound is None:
            raise ExportError(
                self._method,
                f"the size {size} of {name} has no upper bound, so its memory cannot be planned",
                "Give each Dim a max, or bound the size with torch._check.",
            )
        return bound

    def _argument(self, value: Any) -> Any:
        if isinstance(value, fx.Node):
            return self._values[value]
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        return (
            Constant(_TORCH_CONSTANTS[type(value)], str(value).removeprefix("torch."))
            if type(value) in _TORCH_CONSTANTS
            else value
        )


def _metadata(node: fx.Node) -> dict[str, str]:
    def field_text(value: Any) -> str:
        text = value if isinstance(value, str) else f"{value.__module__}.{value.__qualname__}"
        return text.translate(str.maketrans(",;", "__"))

    stack = node.meta.get("nn_module_stack") or {}
    modules = ";".join(",".join(map(field_text, (key, path, kind))) for key, (path, kind) in stack.items())
    return {
        key: text for key, text in (("stack_trace", node.meta.get("stack_trace")), ("nn_module_stack", modules)) if text
    }
