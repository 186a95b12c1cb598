"""From torch's FX graph to a Graph."""

import operator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from etscope.errors import ExportError
from etscope.etrecord.graph import Constant, Graph, Node, Port, Ref, SymbolicScalar, SymbolicSize
from etscope.etrecord.module_paths import ModulePaths
from etscope.etrecord.provenance import stack_text
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.runtime.torch_internals import HigherOrderOperator, OpOverload, pytree, schema_of
from etscope.tensors.data import TensorType

_Arguments = list[tuple[str, Any]]

_ALIAS_COPY = "aten.alias_copy.default"
_RENAMED = {"aten._unsafe_view.default": "aten.view_copy.default", "aten.lift_fresh_copy.default": _ALIAS_COPY}
_SCALAR_KINDS = {
    torch.SymInt: "int",
    torch.SymBool: "bool",
    torch.SymFloat: "float",
    int: "int",
    bool: "bool",
    float: "float",
}
_CONSTANT_KINDS: dict[type, Any] = {
    torch.dtype: "dtype",
    torch.memory_format: "memory_format",
    torch.layout: "layout",
    torch.device: "device",
}
_PYTHON_ARGUMENT_NAMES = ("a", "b", "c")  # Python's arithmetic has no schema to name them.
_SIZE_LIMIT = 1 << 31  # A program holds sizes as signed 32-bit numbers.


def convert(method: str, exported: ExportedProgram, *, edge: bool) -> Graph:
    """With `edge`, views become copies, as in ExecuTorch's kernels, and nodes that nothing needs are left out."""
    return _Converter(method, ModulePaths.of_exported(exported), handles={}, edge=edge).convert(exported.graph_module)


def finite_bound(bound: Any) -> int | None:
    """Return one end of a sympy range, or None if it is infinite, or too large to be a size."""
    if getattr(bound, "is_Integer", False) and abs(int(bound)) < _SIZE_LIMIT:
        return int(bound)
    return None


class _Converter:
    """Converts one graph. A branch gets a converter of its own, which shares the numbering of `handles`."""

    def __init__(self, method: str, paths: ModulePaths, handles: dict[Any, int], edge: bool) -> None:
        self._method = method
        self._paths = paths
        self._handles = handles
        self._edge = edge
        self._graph = Graph(inputs=[], outputs=[], nodes=[])
        self._values: dict[fx.Node, Any] = {}  # What each FX node is as an argument.

    def convert(self, module: fx.GraphModule) -> Graph:
        for node in module.graph.nodes:
            if node.op == "placeholder":
                self._input(node)
            elif node.op == "get_attr":
                converter = _Converter(self._method, self._paths, self._handles, self._edge)
                self._values[node] = converter.convert(getattr(module, node.target))
            elif node.op == "output":
                results = pytree.tree_leaves(node.args[0], is_leaf=lambda value: value is None)
                self._graph.outputs = [Port("user_output", self._argument(value)) for value in results]
            elif node.target is operator.getitem:
                results, index = node.args
                self._values[node] = self._values[results][index]
            elif OpName.of_target(str(node.target)) not in kinds.EXPORT_CHECKS:
                self._call(node)
        if self._edge:
            self._graph.nodes = _needed_nodes(self._graph)
        return self._graph

    def _input(self, node: fx.Node) -> None:
        example = node.meta.get("val")
        is_fixed = isinstance(example, int | float | str)
        self._values[node] = example if is_fixed else self._define(node.name, example)
        self._graph.inputs.append(Port("user_input", self._values[node]))

    def _call(self, node: fx.Node) -> None:
        target, arguments = self._target_and_arguments(node)
        example = node.meta.get("val")
        self._values[node] = self._define_all(node.name, example)
        outputs = pytree.tree_leaves(self._values[node])
        converted = Node(
            name=node.name,
            target=target,
            arguments=[(name, self._argument(value)) for name, value in arguments],
            outputs=tuple(output.name if output else "" for output in outputs),
            handle=self._handle(node),
            metadata=_metadata(node, self._paths),
        )
        self._graph.nodes.append(converted)

    def _target_and_arguments(self, node: fx.Node) -> tuple[str, _Arguments]:
        target: Any = node.target
        if isinstance(target, HigherOrderOperator):
            unnamed = [("", value) for value in node.args]
            return f"higher_order.{target.name()}", [*unnamed, *node.kwargs.items()]
        if not isinstance(target, OpOverload):
            return f"{target.__module__}.{target.__name__}", list(zip(_PYTHON_ARGUMENT_NAMES, node.args, strict=False))
        names = [argument.name for argument in schema_of(target).arguments]
        arguments = [*zip(names, node.args, strict=False), *node.kwargs.items()]
        if self._edge:
            return self._as_copy(node, arguments)
        return str(target), arguments

    def _as_copy(self, node: fx.Node, arguments: _Arguments) -> tuple[str, _Arguments]:
        """Return the form of the operator whose result is a new, contiguous tensor."""
        target = str(node.target)
        op = OpName.of_target(target)
        arguments = [(name, value) for name, value in arguments if name != "memory_format"]
        if op == OpName("aten", "as_strided"):
            source = node.all_input_nodes[0].meta["val"]
            if _same_layout(source, node.meta["val"]):
                return _ALIAS_COPY, arguments[:1]
            if not source.is_contiguous() or source.storage_offset():
                cause = "it calls as_strided on a tensor that is not contiguous, or is a slice of another"
                raise ExportError(self._method, cause, "Call .clone(memory_format=torch.contiguous_format) first.")
        if op in kinds.ALIASING_VIEWS:
            _, _, overload = target.rpartition(".")
            return f"aten.{op.name}_copy.{overload}", arguments
        return _RENAMED.get(target, target), arguments

    def _handle(self, node: fx.Node) -> int:
        """All the nodes that an operator decomposed into share one handle."""
        origin = _origin(node) if self._edge else node
        return self._handles.setdefault(origin, len(self._handles) + 1)

    def _define_all(self, name: str, example: Any) -> Any:
        """Define a node's results, and keep their nesting."""
        if isinstance(example, list | tuple):
            return [self._define_all(f"{name}_out{index}", item) for index, item in enumerate(example)]
        return self._define(name, example)

    def _define(self, name: str, example: Any) -> Ref | None:
        """Record a value's type, from the example that torch traced it with."""
        if example is None:
            return None
        if not isinstance(example, torch.Tensor):
            self._graph.scalars[name] = SymbolicScalar(_SCALAR_KINDS.get(type(example), "int"), str(example))
            return Ref(name)
        dynamic = any(map(_varies, example.shape))
        shape = tuple(self._upper_bound(name, size) for size in example.shape)
        self._graph.types[name] = TensorType(str(example.dtype).removeprefix("torch."), shape, dynamic)
        if dynamic:
            self._graph.symbolic_sizes[name] = [_symbolic_size(size) for size in example.shape]
        return Ref(name)

    def _upper_bound(self, name: str, size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return size
        bound = finite_bound(size.node.shape_env.bound_sympy(size.node.expr).upper)
        if bound is None:
            cause = f"the size {size} of {name} has no upper bound, so its memory cannot be planned"
            raise ExportError(self._method, cause, "Give each Dim a max, or bound the size with torch._check.")
        return bound

    def _argument(self, value: Any) -> Any:
        if isinstance(value, fx.Node):
            return self._values[value]
        if isinstance(value, list | tuple):
            return [self._argument(item) for item in value]
        if isinstance(value, OpOverload):
            return Constant("operator", str(value))
        if type(value) in _CONSTANT_KINDS:
            return Constant(_CONSTANT_KINDS[type(value)], str(value).removeprefix("torch."))
        return value


def _needed_nodes(graph: Graph) -> list[Node]:
    needed_values = set(graph.output_names)
    kept = []
    for node in reversed(graph.nodes):
        if not needed_values.isdisjoint(node.outputs):
            needed_values.update(node.inputs)
            kept.append(node)
    kept.reverse()
    return kept


def _origin(node: fx.Node) -> Any:
    """Return a key for the node that this one first came from, before any pass rewrote it."""
    if not node.meta.get("from_node"):
        return node
    source = node.meta["from_node"][-1]
    while source.from_node:
        source = source.from_node[-1]
    return source.name, source.graph_id


def _same_layout(a: torch.Tensor, b: torch.Tensor) -> bool:
    if tuple(a.shape) != tuple(b.shape) or a.storage_offset() != b.storage_offset():
        return False
    return all(a.shape[dim] == 1 or a.stride(dim) == b.stride(dim) for dim in range(a.dim()))


def _varies(size: Any) -> bool:
    return isinstance(size, torch.SymInt) and not size.node.expr.is_number


def _symbolic_size(size: Any) -> SymbolicSize:
    example = size.node.hint if isinstance(size, torch.SymInt) else size
    return SymbolicSize(str(size), example)


def _metadata(node: fx.Node, paths: ModulePaths) -> dict[str, str]:
    metadata = {}
    if node.meta.get("stack_trace"):
        metadata["stack_trace"] = node.meta["stack_trace"]
    if node.meta.get("nn_module_stack"):
        stack = {key: (path, _class_name(kind)) for key, (path, kind) in node.meta["nn_module_stack"].items()}
        metadata["nn_module_stack"] = stack_text(paths.true_stack(stack))
    return metadata


def _class_name(module_class: str | type) -> str:
    if isinstance(module_class, str):
        return module_class
    return f"{module_class.__module__}.{module_class.__qualname__}"
