"""A method's recorded graph, from before any transform passes, ready to run as the reference."""

import copy
from collections.abc import Callable, Collection, Container, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import torch

from etscope.accuracy.levels import Precision, precision_of
from etscope.errors import UsageError
from etscope.etrecord.graph import Graph, Node, Port, Ref
from etscope.etrecord.record import MethodMap, Record
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.inspector.attribution.delegates import event_reader
from etscope.ops import kinds
from etscope.runtime.graph_runner import NodeFunction, Unsupported, Values, compile_node, evaluate, last_uses
from etscope.runtime.quantized import choose_qparams_by_row
from etscope.runtime.signature import flatten
from etscope.targets.arranging import Slot
from etscope.tensors.data import TensorType
from etscope.tensors.torch_bridge import to_torch, torch_dtype

State = dict[str, Any]  # The contents of buffers, by their names in the model.
NodeRunner = Callable[[Node, Values], Sequence[Any]]


@dataclass(frozen=True)
class NodeSpan:
    """The nodes between a value and the nearest ones before it that are known."""

    nodes: tuple[Node, ...]  # In the graph's order.
    roots: frozenset[str]  # Those known values.


class ReferenceGraph:
    def __init__(
        self, record: Record, method: str, extensions: Extensions = NO_EXTENSIONS, *, member: str | None = None
    ) -> None:
        """`member` names another of the record's graphs, to run in place of the method's own."""
        name = record.graph_name(method)
        source = record.source_graph(method)
        if name is None or source is None:
            remedy = "Export again with this ExecuTorch or etscope."
            raise UsageError(record.name, f"it has no graph for the method {method}", remedy)
        self.method = method
        self.graph_name = member or name
        self.graph = record.graph(member) if member else source.graph
        self._record = record
        self.user_inputs = [port for port in self.graph.inputs if not port.target]
        # A program returns the inputs that it changed, before the model's own outputs.
        self.returned = [port for port in self.graph.outputs if port.kind != "buffer_mutation"]
        self.dead = last_uses(((node.inputs, node.outputs) for node in self.graph.nodes), self.graph.output_names)
        self._operators = extensions.operators
        self._scaled_by_row = _scaled_by_row(self.graph, record.methods.get(method, MethodMap()), extensions)
        self._functions: dict[Node, NodeFunction] = dict(self._scaled_by_row)
        self._position = {node: position for position, node in enumerate(self.graph.nodes)}

    @cached_property
    def as_exported(self) -> "ReferenceGraph":
        """The graph as eager PyTorch computes it, with one dynamic scale for a whole tensor."""
        if not self._scaled_by_row:
            return self
        exported = copy.copy(self)
        vars(exported).update(_scaled_by_row={}, _functions={})
        return exported

    @cached_property
    def mutated(self) -> set[str]:
        """The buffers that the method changes."""
        return {port.target for port in self.graph.outputs if port.kind == "buffer_mutation"}

    @property
    def has_folded_constants(self) -> bool:
        """ExecuTorch's constant_prop_pass gives its results such names."""
        return any("_prop_tensor_constant" in target for target in self.graph.weights.values())

    @cached_property
    def returned_names(self) -> frozenset[str]:
        return frozenset(port.value.name for port in self.returned if isinstance(port.value, Ref))

    @cached_property
    def weights(self) -> Values:
        stored = self._record.weights(self.graph_name)
        used = self.graph.consumers.keys() | set(self.graph.output_names)
        missing = [target for name, target in self.graph.weights.items() if target not in stored and name in used]
        if missing:
            cause = f"it does not store the weights ({missing[0]}, ...), so its graph cannot run"
            raise UsageError(self._record.name, cause, "Export again with store_weights=True.")
        return {name: to_torch(stored[target]) for name, target in self.graph.weights.items() if target in stored}

    @cached_property
    def live_nodes(self) -> frozenset[Node]:
        """The nodes that some output needs. The rest are assertions about sizes, which a program leaves out."""
        needed = set(self.graph.output_names)
        live = []
        for node in reversed(self.graph.nodes):
            if not needed.isdisjoint(node.outputs):
                live.append(node)
                needed.update(node.inputs)
        return frozenset(live)

    @cached_property
    def whole(self) -> NodeSpan:
        names = (port.value.name for port in self.graph.inputs if isinstance(port.value, Ref))
        return NodeSpan(tuple(node for node in self.graph.nodes if node in self.live_nodes), frozenset(names))

    def run_node(self, node: Node, values: Values) -> Sequence[Any]:
        """Raise Unsupported if the node cannot be run."""
        try:
            if node not in self._functions:
                self._functions[node] = compile_node(node, self._operators)
            return self._functions[node](values)
        except Unsupported:
            raise
        except Exception as error:
            reason = str(error).partition("\n")[0]
            raise Unsupported(f"{node.target} failed: {reason}") from error

    def run_span(self, span: NodeSpan, roots: Values, wanted: Collection[str], run: NodeRunner | None = None) -> Values:
        """Return the wanted values, using `run` in place of `run_node` if it is given. It may raise Unsupported."""
        values = {name: value for name, value in roots.items() if value is not None}
        dead = last_uses(((node.inputs, node.outputs) for node in span.nodes), wanted)
        evaluate(span.nodes, values, run or self.run_node, dead)
        return {name: values[name] for name in wanted if name in values}

    def try_span(self, span: NodeSpan, roots: Values, wanted: Collection[str]) -> Values:
        """Return the wanted values, or none if some node cannot be run."""
        try:
            return self.run_span(span, roots, wanted)
        except Unsupported:
            return {}

    def span_of(self, name: str, known: Container[str] = ()) -> NodeSpan:
        nodes, roots, pending = set(), set(), [name]
        while pending:
            value = pending.pop()
            node = self.graph.producers.get(value)
            if node is None or value in known:
                roots.add(value)
            elif node not in nodes:
                nodes.add(node)
                pending += node.inputs
        return NodeSpan(tuple(sorted(nodes, key=self._position.__getitem__)), frozenset(roots))

    def quantizes_dynamically(self, span: NodeSpan) -> bool:
        """Whether it chooses scales as it runs, which a delegate may do in its own way."""
        quantizers = (node for node in span.nodes if node.operator in kinds.QUANTIZE)
        return any(not self.graph.constants.issuperset(node.inputs[1:]) for node in quantizers)

    def precision_of(self, span: NodeSpan) -> Precision:
        names = [*span.roots, *(name for node in span.nodes for name in node.outputs)]
        dtypes = (tensor.dtype for tensor in self.graph.types_of(tuple(names)))
        # Quantized weights are the same numbers on both sides; it is activations that get rounded anew.
        rounds = any(
            node.operator in kinds.QUANTIZE and node.outputs[0] not in self.graph.constants for node in span.nodes
        )
        return precision_of(dtypes, rounds)

    def start(self, inputs: Values, state: State) -> Values:
        """Return the values that a run begins with."""
        return self.weights | self.carried(state) | inputs

    def carried(self, state: State) -> Values:
        return {name: state[target] for name, target in self.graph.weights.items() if target in state}

    def state_after(self, values: Values) -> State:
        """A buffer whose new contents could not be computed is None."""
        ports = (port for port in self.graph.outputs if port.kind == "buffer_mutation" and isinstance(port.value, Ref))
        return {port.target: values.get(port.value.name) for port in ports}

    def slots(self, ports: Sequence[Port]) -> list[Slot]:
        return [
            Slot(name=value.name, type=self.graph.types.get(value.name))
            if isinstance(value, Ref)
            else Slot(is_fixed=True, value=value)
            for value in (port.value for port in ports)
        ]

    def bind(self, inputs: Any) -> Values | None:
        """Return the inputs by name, or None if they do not fit the graph."""
        given = flatten(inputs)
        if len(given) != len(self.user_inputs):
            return None
        values = {}
        for port, value in zip(self.user_inputs, given, strict=True):
            if not isinstance(port.value, Ref):
                continue
            kind = self.graph.types.get(port.value.name)
            if kind is None:
                values[port.value.name] = value.item() if getattr(value, "shape", None) in ((), (1,)) else value
            elif _fits(value, kind):
                values[port.value.name] = value.detach().to(torch_dtype(kind.dtype)).contiguous()
            else:
                return None
        return values

    def positional(self, inputs: Values) -> list[Any]:
        """List the inputs as the program takes them."""
        return [inputs[port.value.name] if isinstance(port.value, Ref) else port.value for port in self.user_inputs]

    def signature(self) -> str:
        slots = zip(self.user_inputs, self.slots(self.user_inputs), strict=True)
        return ", ".join(str(slot.type or "scalar") if slot.name else repr(port.value) for port, slot in slots)


def unread_buffers(references: Collection[ReferenceGraph], methods: Collection[str]) -> list[str]:
    """Return the buffers that these methods write, and whose earlier contents no method uses."""
    read = set()
    for reference in references:
        graph = reference.graph
        # A copy into a buffer takes only its shape.
        inputs = (node.inputs[1:] if node.op == "copy" else node.inputs for node in reference.live_nodes)
        read |= {graph.weights.get(name) for names in (*inputs, reference.returned_names) for name in names}
    written = {name for reference in references if reference.method in methods for name in reference.mutated}
    return sorted(written - read)


def _scaled_by_row(graph: Graph, maps: MethodMap, extensions: Extensions) -> dict[Node, NodeFunction]:
    """Make new functions for the nodes that choose a dynamic scale, where their delegate has one per row or image."""
    handles = {
        handle
        for number, delegate in maps.delegates.items()
        if event_reader(delegate.backend, extensions).arithmetic(None).scales_by_row
        for handle in maps.handles.get(number, ())
    }
    functions: dict[Node, NodeFunction] = {}
    for node in graph.nodes:
        if not node.target.endswith("choose_qparams.tensor") or node.handle not in handles:
            continue
        layers = [layer for rounding in graph.users(node) for layer in graph.users(rounding)]
        is_image = any(layer.operator in kinds.CONVOLUTIONS for layer in layers)
        functions[node] = partial(_choose_by_row, node.inputs[0], is_image)
    return functions


def _choose_by_row(name: str, is_image: bool, values: Values) -> Sequence[Any]:
    return choose_qparams_by_row(values[name], values[name].dim() - 1 if is_image else 1)


def _fits(value: Any, kind: TensorType) -> bool:
    if not isinstance(value, torch.Tensor) or value.dim() != len(kind.shape) or kind.dtype == "unknown":
        return False
    return (kind.dynamic or value.shape == kind.shape) and value.is_floating_point() == ("float" in kind.dtype)
