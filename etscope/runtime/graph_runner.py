"""Run the nodes of a recorded graph on torch's kernels."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, Protocol, TypeVar

import torch

from etscope.etrecord.graph import UNRECORDED_KEY, Constant, Graph, Node, Ref
from etscope.etrecord.mutation import View, names_its_bases, unwrap
from etscope.ops.names import OpName
from etscope.runtime.operators import UserOperators, mutated_parameters, python_operator, torch_operator
from etscope.runtime.scalars import scalar_function
from etscope.runtime.torch_internals import schema_of
from etscope.tensors.dtypes import BY_NAME
from etscope.tensors.torch_bridge import torch_dtype

_Key = TypeVar("_Key")
_Node = TypeVar("_Node", bound="_HasOutputs")
Values = dict[str, Any]
NodeFunction = Callable[[Values], Sequence[Any]]  # From the values by name to the node's outputs.


class _HasOutputs(Protocol):
    @property
    def outputs(self) -> Sequence[Any]: ...


class Unsupported(ValueError):
    """A node that cannot be run here."""


def _converted(self: torch.Tensor, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return self.to(dtype or self.dtype)


def _zeros(size: list[int], dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return torch.zeros(size, dtype=dtype)


_DIM_ORDER_OPS: dict[str, Callable[..., Any]] = {
    "_to_dim_order_copy": _converted,
    "_clone_dim_order": _converted,
    "_empty_dim_order": _zeros,
}
# A graph spells arithmetic on sizes as functions of these Python modules.
_PYTHON_MODULES = ("_operator", "math", "torch", "builtins")
_SIZE_OF_TENSOR = OpName("aten", "sym_size")


def node_function(node: Node, user: UserOperators | None = None) -> tuple[Callable[..., Any], bool]:
    """Return what a node calls, and whether it passes its arguments by position."""
    if UNRECORDED_KEY in node.metadata:
        raise Unsupported(f"{node.target} was not recorded whole: {node.metadata[UNRECORDED_KEY]}")
    namespace, _, rest = node.target.partition(".")
    name, _, overload = rest.partition(".")
    by_position = True
    if namespace == "higher_order":
        function = _CONTROL_FLOW.get(name)
    elif namespace in _PYTHON_MODULES or node.operator == _SIZE_OF_TENSOR:
        function = scalar_function(name)
    else:
        function = _tensor_operator(namespace, name, overload, user or {})
        # A user's function may name its parameters as it likes.
        by_position = function is not None and function in (user or {}).values() and not _takes_names_of(node, function)
    if function is None:
        raise Unsupported(f"there is no operator {node.target}")
    return function, by_position


def _takes_names_of(node: Node, function: Callable[..., Any]) -> bool:
    """Whether it has the node's argument names, in their order. Only names can skip one that a graph leaves out."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # One written in C has no signature.
        return False
    names = [name for name, _ in node.arguments]
    keyword_kinds = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    by_keyword = [parameter.name for parameter in parameters if parameter.kind in keyword_kinds]
    return [name for name in by_keyword if name in names] == names


def _tensor_operator(namespace: str, name: str, overload: str, user: UserOperators) -> Callable[..., Any] | None:
    """Return None for an operator that changes its inputs, since other nodes may share them."""
    if function := python_operator(namespace, name, overload, user):
        return _on_copies(function)
    if namespace == "dim_order_ops" and name in _DIM_ORDER_OPS:
        return _DIM_ORDER_OPS[name]
    operator = torch_operator(namespace, name, overload)
    return None if operator is None or schema_of(operator).is_mutable else operator


def _on_copies(function: Callable[..., Any]) -> Callable[..., Any]:
    """Copy the inputs that an operator changes although its schema denies it. Such an operator has no wrapper."""
    mutated = mutated_parameters(function)
    if not mutated:
        return function
    return lambda **arguments: function(**arguments | {name: arguments[name].clone() for name in mutated})


def _compile_wrapper(node: Node, target: str, user: UserOperators) -> NodeFunction:
    namespace, _, rest = target.partition(".")
    name, _, overload = rest.partition(".")
    function = python_operator(namespace, name, overload, user) or torch_operator(namespace, name, overload)
    if function is None:
        raise Unsupported(f"there is no operator {target}")
    mutated = mutated_parameters(function)
    if not mutated and not names_its_bases(node):
        raise Unsupported(f"the record does not say what {target} changes: register it with torch.library")
    try:
        mutation = unwrap(node, mutated)
    except (LookupError, TypeError):
        raise Unsupported(f"the record's call of {target} is damaged") from None
    if not all(_is_on_a_copy(mutation.arguments.get(name)) for name in mutated):
        raise Unsupported(f"the record's call of {target} leaves out a tensor that it changes")
    result_count = len(node.outputs) - len(mutation.bases)

    def run(values: Values) -> Sequence[Any]:
        copies = [base and values[base.name].clone(memory_format=torch.contiguous_format) for base in mutation.bases]
        result = function(**{key: _on_bases(value, copies, values) for key, value in mutation.arguments.items()})
        results = result if isinstance(result, (list, tuple)) else (result,)
        return (*results[:result_count], *copies)

    return run


def _is_on_a_copy(argument: Any) -> bool:
    if isinstance(argument, list):
        return all(map(_is_on_a_copy, argument))
    return argument is None or isinstance(argument, View)


def _on_bases(argument: Any, bases: list[Any], values: Values) -> Any:
    if isinstance(argument, list):
        return [_on_bases(item, bases, values) for item in argument]
    if not isinstance(argument, View):
        return _resolve(argument, values)
    base = bases[argument.base]
    if argument.cut is None:
        return base
    return getattr(torch.ops.aten, argument.cut)(base, *_resolve(list(argument.cut_arguments), values))


def compile_node(node: Node, user: UserOperators | None = None) -> NodeFunction:
    """Return a function that runs the node and never changes its inputs. Raises Unsupported."""
    if node.wrapped and UNRECORDED_KEY not in node.metadata:
        return _compile_wrapper(node, node.wrapped, user or {})
    function, by_position = node_function(node, user)
    return _call_by_position(node, function, user) if by_position else _call_by_keyword(node, function)


def _call_by_position(node: Node, function: Callable[..., Any], user: UserOperators | None) -> NodeFunction:
    # Branches and loop bodies are compiled once, here.
    arguments = [compile_graph(value, user) if isinstance(value, Graph) else value for _, value in node.arguments]

    def run(values: Values) -> Sequence[Any]:
        result = function(*[_resolve(argument, values) for argument in arguments])
        return result if isinstance(result, (list, tuple)) else (result,)

    return run


def _call_by_keyword(node: Node, function: Callable[..., Any]) -> NodeFunction:
    fixed = {key: _resolve(value, {}) for key, value in node.arguments if not _varies(value)}
    varying = [(key, value) for key, value in node.arguments if _varies(value)]

    def run(values: Values) -> Sequence[Any]:
        arguments = fixed.copy()
        for key, value in varying:
            # Nearly all are plain references, which need no further call.
            arguments[key] = values[value.name] if type(value) is Ref else _resolve(value, values)
        result = function(**arguments)
        return result if isinstance(result, (list, tuple)) else (result,)

    return run


def last_uses(steps: Iterable[tuple[Sequence[_Key], Sequence[_Key]]], kept: Iterable[_Key]) -> list[list[_Key]]:
    """For each (inputs, outputs) step, return the values that nothing needs after it."""
    dead: list[list[_Key]] = []
    last_step: dict[_Key, int] = {}
    for number, (inputs, outputs) in enumerate(steps):
        dead.append([])
        last_step |= dict.fromkeys([*inputs, *outputs], number)
    for name in last_step.keys() - set(kept):
        dead[last_step[name]].append(name)
    return dead


def evaluate(
    nodes: Sequence[_Node],
    values: dict[_Key, Any],
    run: Callable[[_Node, dict[_Key, Any]], Sequence[Any]],
    dead: Iterable[Iterable[_Key]] | None = None,
) -> None:
    """Add each node's results to `values`, in order. `dead` is from `last_uses`; without it, every value is kept."""
    for node, finished in zip(nodes, dead or repeat(()), strict=False):
        values.update(zip(node.outputs, run(node, values), strict=False))
        for name in finished:
            values.pop(name, None)


def compile_graph(graph: Graph, user: UserOperators | None = None) -> Callable[..., list[Any]]:
    """Return a function of all the graph's inputs, weights included."""
    functions = {node: compile_node(node, user) for node in graph.nodes}
    dead = last_uses(((node.inputs, node.outputs) for node in graph.nodes), graph.output_names)

    def run(*inputs: Any) -> list[Any]:
        values = {
            port.value.name: value
            for port, value in zip(graph.inputs, inputs, strict=True)
            if isinstance(port.value, Ref)
        }
        evaluate(graph.nodes, values, lambda node, known: functions[node](known), dead)
        return [_resolve(port.value, values) for port in graph.outputs]

    return run


def _varies(value: Any) -> bool:
    return isinstance(value, Ref) or (isinstance(value, list) and any(map(_varies, value)))


def _resolve(value: Any, values: Values) -> Any:
    if isinstance(value, Ref):
        return values[value.name]
    if isinstance(value, list):
        return [_resolve(item, values) for item in value]
    return compile_graph(value) if isinstance(value, Graph) else literal(value)


def literal(value: Any) -> Any:
    """Return a recorded argument as torch takes it."""
    if not isinstance(value, Constant):
        return value
    if value.kind == "dtype" and value.name in BY_NAME:
        return torch_dtype(value.name)
    if value.kind == "operator" or "unknown" in (value.kind, value.name):
        raise Unsupported(f"an argument is of an unknown kind ({value.name})")
    return torch.device("cpu") if value.kind == "device" else getattr(torch, value.name)


def _map(body: Callable[..., list[Any]], mapped: list[Any], shared: list[Any]) -> list[Any]:
    results = [body(*rows, *shared) for rows in zip(*mapped, strict=True)]
    return [torch.stack(column) for column in zip(*results, strict=True)]


_CONTROL_FLOW: dict[str, Callable[..., Any]] = {
    "cond": lambda condition, if_true, if_false, operands: (if_true if condition else if_false)(*operands),
    "map_impl": _map,
}
