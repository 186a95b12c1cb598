"""Refuse a record that is not the program's. Only types and structure count: weights' values are for numerics."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property

from etscope.backends.events import DelegateSite, Unexplained
from etscope.errors import Damage
from etscope.etrecord.graph import Graph, Node, Port, Ref
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.attribution.delegates import delegate_site, event_reader
from etscope.inspector.attribution.links import TOLERATED_CONFLICTS, may_differ_from_the_record, same_op
from etscope.inspector.attribution.listing import ListedInstruction
from etscope.inspector.attribution.model import MethodModel
from etscope.program.dataflow import tensors_among
from etscope.program.model import DelegateCall, KernelCall, Method, Tensor, Unknown
from etscope.tensors import dtypes
from etscope.tensors.data import TensorType

_INPUT_KINDS = ("user_input", "constant_input")
_DELEGATE_CALL_OP = "executorch_call_delegate"
_QUANTIZED_DTYPES = ("int8", "uint8", "int16", "uint16", "int32")
# How their partitions relate to the record's nodes has not been established, so only the signature is held to it.
_UNCHECKED_BACKENDS = ("QnnBackend",)


def require_fit(models: Mapping[str, MethodModel]) -> None:
    """Raise MismatchError if the record is not the program's."""
    for model in models.values():
        if model.method is None or model.graph is None:
            continue
        comparison = _RecordFit(model, model.method, model.graph)
        model.refuse_for(comparison.signature_difference())
        model.links({})  # It refuses other instructions.
        model.refuse_for(comparison.operator_difference() or comparison.delegate_difference())


class _RecordFit:
    """One method of the program, beside the record's graph for it."""

    def __init__(self, model: MethodModel, method: Method, graph: GraphIndex) -> None:
        self._model = model
        self._method = method
        self._graph = graph

    def signature_difference(self) -> str | None:
        graph = self._graph.graph
        inputs = [port for port in graph.inputs if port.kind in _INPUT_KINDS]
        if difference := self._ports_difference("input", self._method.inputs, inputs):
            return difference
        outputs = _returned(graph, len(self._method.outputs))
        return None if outputs is None else self._ports_difference("output", self._method.outputs, outputs)

    def operator_difference(self) -> str | None:
        assert self._model.listing is not None
        numbers = [number for number, call in enumerate(self._method.instructions) if isinstance(call, KernelCall)]
        cache: dict[tuple[object, ...], str | None] = {}  # An unrolled loop repeats one op under one handle.
        differences = []
        for number in numbers:
            entry = self._model.listing[number]
            handles = self._model.maps.handles.get(number, ())
            key = (handles, entry.op, entry.inputs, entry.outputs)
            if key not in cache:
                cache[key] = self._types_difference(entry, self._graph.nodes(handles))
            if cache[key]:
                differences.append(f"instruction {number} ({entry.op}) {cache[key]}")
        return differences[0] if len(differences) > TOLERATED_CONFLICTS * len(numbers) else None

    def delegate_difference(self) -> str | None:
        if any(node.op == _DELEGATE_CALL_OP for node in self._graph.owner):
            return None  # The record was taken after delegation, and lacks the delegated nodes.
        for number, call in enumerate(self._method.instructions):
            if not isinstance(call, DelegateCall):
                continue
            backend = self._method.delegates[call.delegate].backend
            site = delegate_site(self._model, number)
            if site.graph is None or backend in _UNCHECKED_BACKENDS:
                continue
            if difference := self._payload_difference(backend, site) or self._arguments_difference(call, site):
                return f"instruction {number} calls {backend}: {difference}"
        return None

    def _ports_difference(self, side: str, indices: Sequence[int], ports: list[Port]) -> str | None:
        if len(indices) != len(ports):
            return f"the number of {side}s is {len(indices)}, and {len(ports)} in the record"
        for position, (index, port) in enumerate(zip(indices, ports, strict=True)):
            value = self._method.values[index]
            recorded = self._graph.graph.types.get(port.value.name) if isinstance(port.value, Ref) else None
            if recorded is None or isinstance(value, Unknown):
                continue
            if not isinstance(value, Tensor) or not self._is_same_port(value.type, recorded, is_input=side == "input"):
                return f"{side} {position} is {self._method.describe(index)}, and {recorded} in the record"
        return None

    def _is_same_port(self, actual: TensorType, recorded: TensorType, *, is_input: bool) -> bool:
        if not self._is_same_dtype(actual, recorded) or len(actual.shape) != len(recorded.shape):
            return False
        if not recorded.dynamic or (is_input and not actual.dynamic):
            return actual.shape == recorded.shape
        # The record has example sizes, and the program their bounds.
        return not is_input or all(size <= bound for size, bound in zip(recorded.shape, actual.shape, strict=True))

    def _types_difference(self, entry: ListedInstruction, nodes: list[Node]) -> str | None:
        """Return None if some node with the instruction's handle and op has its types."""
        first = None
        for node in same_op(entry, nodes):
            difference = self._node_difference(entry, node)
            if difference is None:
                return None
            first = first or difference
        return None if may_differ_from_the_record(entry, nodes) else first

    def _node_difference(self, entry: ListedInstruction, node: Node) -> str | None:
        # Only the first result: the dtypes of a norm's statistics are the kernel's choice.
        for result, recorded in zip(entry.outputs[:1], self._graph.output_types(node), strict=False):
            if not self._could_be(result, recorded):
                return f"makes a {result}, and a {recorded} in the record"
        taken = self._graph.input_types(node)
        if len(taken) == len(entry.inputs):  # Otherwise a scalar became a tensor, or an `out` is among them.
            for actual in entry.inputs:
                if not any(self._could_be(actual, recorded) for recorded in taken):
                    return f"takes a {actual}, and only {', '.join(map(str, taken))} in the record"
        return None

    def _payload_difference(self, backend: str, site: DelegateSite) -> str | None:
        try:
            with suppress(Damage):  # That is reported by whatever needs the payload.
                event_reader(backend, self._model.extensions).require_same_graph(site)
        except Unexplained as difference:
            return str(difference)
        return None

    def _arguments_difference(self, call: DelegateCall, site: DelegateSite) -> str | None:
        if not site.handles or not self._graph.by_handle.keys() >= set(site.handles):
            return None  # Some of its nodes were made after the record was taken.
        recorded = self._types_of_replaced_nodes.union(*(self._types_by_handle[handle] for handle in set(site.handles)))
        for actual in dict.fromkeys(tensor.type for tensor in tensors_among(self._method, call.args)):
            if actual not in recorded and not any(self._could_be(actual, tensor) for tensor in recorded):
                return f"no node that the record puts there takes or makes its {actual} argument"
        return None

    @cached_property
    def _types_by_handle(self) -> dict[int | None, set[TensorType]]:
        """The types that each handle's nodes take or make."""
        types: dict[int | None, set[TensorType]] = defaultdict(set)
        for node, owner in self._graph.owner.items():
            types[node.handle].update(owner.types_of(node.inputs + node.outputs))
        return types

    @cached_property
    def _types_of_replaced_nodes(self) -> set[TensorType]:
        """A node that no instruction claims may be in any delegate, in a form that a later pass gave it."""
        claimed = {handle for handles in self._model.maps.handles.values() for handle in handles}
        return set().union(*(types for handle, types in self._types_by_handle.items() if handle not in claimed))

    def _could_be(self, actual: TensorType, recorded: TensorType) -> bool:
        """A later pass may have changed an inner tensor's layout, or narrowed its indices."""
        is_narrowed = (recorded.dtype, actual.dtype) == ("int64", "int32")
        if not is_narrowed and not self._is_same_dtype(actual, recorded):
            return False
        return actual.dynamic or recorded.dynamic or _sizes(actual) == _sizes(recorded)

    def _is_same_dtype(self, actual: TensorType, recorded: TensorType) -> bool:
        if recorded.dtype == actual.dtype or dtypes.UNKNOWN in (recorded.dtype, actual.dtype):
            return True
        # Later passes fold quantization into the ops, or leave it to the caller.
        is_quantized_now = actual.dtype in _QUANTIZED_DTYPES and recorded.dtype.startswith("float")
        return is_quantized_now and self._graph.graph.is_quantized


def _returned(graph: Graph, count: int) -> list[Port] | None:
    """List the outputs that a program returns. The exporter chooses whether mutated inputs are among them."""
    kinds = {port.kind for port in graph.outputs}
    if not kinds <= {"user_output", "user_input_mutation", "buffer_mutation"}:
        return None  # A training graph's program returns its weights too.
    with_mutated_inputs = [port for port in graph.outputs if port.kind != "buffer_mutation"]
    if len(with_mutated_inputs) == count:
        return with_mutated_inputs
    return [port for port in graph.outputs if port.kind == "user_output"]


def _sizes(tensor: TensorType) -> list[int]:
    return sorted(size for size in tensor.shape if size != 1)
