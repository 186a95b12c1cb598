"""An exported graph as plain data."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from etscope.etrecord.provenance import module_of, source_of
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

NOT_DELEGATED_KEY = "etscope_not_delegated"  # Node metadata: why the partitioners left the node out.
UNRECORDED_KEY = "etscope_unrecorded"  # Node metadata: why its arguments could not be written.


@dataclass(frozen=True)
class Ref:
    """The value with this name: a graph input, or an output of a node."""

    name: str


@dataclass(frozen=True)
class Constant:
    """A torch constant, such as ("dtype", "float32") or ("operator", "llama.update_cache.default")."""

    kind: Literal["dtype", "memory_format", "layout", "device", "operator", "unknown"]
    name: str


class SymbolicSize(NamedTuple):
    """One size of a dynamic tensor."""

    expression: str
    example: int | None


class SymbolicScalar(NamedTuple):
    """A value that is a number, and not a tensor."""

    kind: str  # "int", "bool" or "float"
    expression: str


@dataclass(eq=False)
class Node:
    """One call of an operator. Nodes are equal only to themselves, so they can be keys."""

    name: str
    target: str  # "aten.add.Tensor", "higher_order.cond", "_operator.mul"
    arguments: list[tuple[str, Any]]  # A value is a literal, Ref, Constant, Graph, or a list of those.
    outputs: tuple[str, ...]  # The names of the values that it makes.
    handle: int | None  # Its debug handle, shared by all the nodes that one operator decomposed into.
    metadata: dict[str, str]

    @cached_property
    def wrapped(self) -> str | None:
        """The target of the mutating operator that it calls, if it is an `auto_functionalized` wrapper."""
        if OpName.of_target(self.target) not in kinds.MUTATION_WRAPPERS or not self.arguments:
            return None
        _, first = self.arguments[0]
        return first.name if isinstance(first, Constant) and first.kind == "operator" else None

    @cached_property
    def operator(self) -> OpName:
        """What it computes: for a wrapper, the operator inside."""
        return OpName.of_target(self.wrapped or self.target)

    @cached_property
    def op(self) -> str:
        """The operator without its namespace and overload."""
        return self.operator.name

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The names of the values that it takes, in order, with lists spelled out."""
        values = _flatten([value for _, value in self.arguments])
        return tuple(value.name for value in values if isinstance(value, Ref))

    @cached_property
    def subgraphs(self) -> list["Graph"]:
        return [value for _, value in self.arguments if isinstance(value, Graph)]

    @cached_property
    def is_quantization(self) -> bool:
        return self.operator in kinds.QUANTIZATION

    @property
    def module(self) -> str | None:
        """The innermost module that it came from, as in `named_modules()`."""
        return module_of(self.metadata.get("nn_module_stack", ""))

    @property
    def source(self) -> str | None:
        """The `file:line` of the user's code that it came from."""
        return source_of(self.stack_trace)

    @property
    def stack_trace(self) -> str:
        return self.metadata.get("stack_trace", "")

    def argument(self, name: str, default: Any = None) -> Any:
        """The value of one argument.

        Args:
            name: The argument's name in the operator's schema.
            default: What to return if the call left it out.
        """
        return next((value for key, value in self.arguments if key == name), default)


@dataclass(frozen=True)
class Port:
    """A graph input or output. `target` names the parameter, buffer or constant behind it."""

    kind: str  # "user_input", "parameter", "buffer", "tensor_constant", "user_output", "buffer_mutation", ...
    value: Any
    target: str = ""


@dataclass(eq=False)
class Graph:
    """Nodes in running order. Values go by name, and `types` has each tensor's dtype and shape."""

    inputs: list[Port]
    outputs: list[Port]
    nodes: list[Node]
    types: dict[str, TensorType] = field(default_factory=dict)
    symbolic_sizes: dict[str, list[SymbolicSize]] = field(default_factory=dict)  # Only dynamic tensors have these.
    scalars: dict[str, SymbolicScalar] = field(default_factory=dict)  # Known only at export.
    schema_version: str | None = None  # The record's version, such as "5.4". A subgraph has none.

    def walk(self) -> Iterator[tuple["Graph", Node]]:
        """Every node in program order, those inside branches and loops too, with the graph that holds it."""
        for node in self.nodes:
            yield self, node
            for subgraph in node.subgraphs:
                yield from subgraph.walk()

    @cached_property
    def producers(self) -> dict[str, Node]:
        """The node that makes each value."""
        return {name: node for node in self.nodes for name in node.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Node]]:
        """The nodes that take each value."""
        consumers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for name in dict.fromkeys(node.inputs):
                consumers.setdefault(name, []).append(node)
        return consumers

    @cached_property
    def weights(self) -> dict[str, str]:
        """The stored tensor behind each input that the caller does not pass."""
        return {port.value.name: port.target for port in self.inputs if port.target and isinstance(port.value, Ref)}

    @cached_property
    def constants(self) -> set[str]:
        """The values that are the same in every run: weights that nothing mutates, and what comes of them alone."""
        mutated = {port.target for port in self.outputs if port.kind == "buffer_mutation"}
        names = {name for name, target in self.weights.items() if target not in mutated} - self.changed_unseen
        for node in self.nodes:
            if names.issuperset(node.inputs) and not node.subgraphs and node.operator not in kinds.RANDOM:
                names.update(node.outputs)
        return names

    @cached_property
    def changed_unseen(self) -> set[str]:
        """The values that an op changes in place, here or in a branch, although the graph shows no mutation."""
        changed = [node.argument("cache") for node in self.nodes if node.operator in kinds.HIDDEN_MUTATIONS]
        for node in self.nodes:
            for body in node.subgraphs:
                _, operands = node.arguments[-1]
                passed = zip(reversed(body.inputs), reversed(list(_flatten([operands]))), strict=False)
                inside = [Ref(name) for name in body.changed_unseen]
                changed += [operand for port, operand in passed if port.value in inside]
        return {value.name for value in changed if isinstance(value, Ref)}

    @cached_property
    def is_quantized(self) -> bool:
        return any(node.is_quantization for _, node in self.walk())

    @cached_property
    def output_names(self) -> list[str]:
        return [port.value.name for port in self.outputs if isinstance(port.value, Ref)]

    def users(self, node: Node) -> list[Node]:
        """The nodes that take any of a node's results, each once.

        Args:
            node: One of this graph's nodes.
        """
        users = (user for name in node.outputs for user in self.consumers.get(name, ()))
        return list(dict.fromkeys(users))

    def types_of(self, names: tuple[str, ...]) -> tuple[TensorType, ...]:
        return tuple(self.types[name] for name in names if name in self.types)


def _flatten(values: list[Any]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, list):
            yield from _flatten(value)
        else:
            yield value
