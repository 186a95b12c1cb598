"""Gather the inner tensors of one run, each with the graph's values that it could be."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import groupby
from typing import Any

import torch

from etscope.accuracy.levels import Precision, coarsest
from etscope.backends.events import Arithmetic, InnerValue
from etscope.capture.opening import Capture
from etscope.etdump.trace import OPERATOR_CALL
from etscope.etrecord.graph import Node
from etscope.files.blob import Blob
from etscope.inspector.attribution.captured import CapturedValue
from etscope.inspector.attribution.delegates import delegate_site, event_reader, reading_payload
from etscope.inspector.attribution.links import Links, same_op
from etscope.inspector.attribution.listing import ListedInstruction
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics.arithmetic import arithmetic_of
from etscope.inspector.numerics.replay import CannotReplay, InnerTensor, Lazy, Spool, replay_delegate
from etscope.inspector.numerics.result import TensorOrigin
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch, torch_dtype


class ObservationKind(Enum):
    """Tensors of one value are matched in this order."""

    OPERATOR = auto()
    INNER = auto()  # Inside a delegate.
    BOUNDARY = auto()  # A delegate's output.


@dataclass(frozen=True, eq=False, kw_only=True)
class Observation:
    kind: ObservationKind
    load: Lazy
    candidates: dict[str, Node]  # Each value that it may be, with the node that would then have done the work.
    instruction: int
    output: int
    origin: TensorOrigin
    orders: tuple[tuple[int, ...], ...] = ()  # Permutations that it may need, to be laid out as in the graph.
    twin: Lazy | None = None  # For a delegate's output: the same output from its replay.
    precision: Precision | None = None  # If the backend rounds more coarsely than the graph says.
    arithmetic: Arithmetic = Arithmetic()  # Of the delegate that made it.


@dataclass
class RunObservations:
    observations: list[Observation] = field(default_factory=list)  # In running order.
    delegate_inputs: dict[int, list[Any]] = field(default_factory=dict)
    lost: set[Node] = field(default_factory=set)  # Their tensors are missing from the debug buffer.
    notes: list[str] = field(default_factory=list)
    debug_buffer: Blob | None = None  # Where the observations' tensors lie.


def as_torch(value: Any) -> Any:
    return to_torch(value) if isinstance(value, TensorData) else value


def collect(
    capture: Capture,
    model: MethodModel,
    links: Links,
    values: Sequence[CapturedValue],
    origin: TensorOrigin,
    spool: Spool,
) -> RunObservations:
    """A delegate that logged no inner tensors is replayed from its inputs, where it can be."""
    return _Collector(capture, model, links, origin, spool).collect(values)


class _Collector:
    def __init__(self, capture: Capture, model: MethodModel, links: Links, origin: TensorOrigin, spool: Spool) -> None:
        assert model.source_graph is not None
        self._capture = capture
        self._model = model
        self._index = model.source_graph
        self._links = links
        self._origin = origin
        self._spool = spool
        self._collected = RunObservations()
        self._opaque_calls = Counter[str]()  # By the reason.
        self._instructions_of = Counter(handle for handles in model.maps.handles.values() for handle in set(handles))

    def collect(self, values: Sequence[CapturedValue]) -> RunObservations:
        calls = [(number, list(group)) for number, group in groupby(values, lambda captured: captured.instruction)]
        calls_of_instructions = [(number, group) for number, group in calls if number is not None]
        stand_ins = self._stand_ins(calls_of_instructions)
        for number, group in calls_of_instructions:
            if number in self._model.maps.delegates:
                self._delegate(number, group)
            else:
                self._operator(number, group, is_stand_in=number in stand_ins)
        for reason, count in self._opaque_calls.items():
            self._collected.notes.append(f"{count} delegate calls are compared only at their boundary, since {reason}.")
        return self._collected

    def _stand_ins(self, calls: list[tuple[int, list[CapturedValue]]]) -> set[int]:
        """Find the last instruction of each op that was decomposed or fused after recording. It gives the result."""
        handles = self._model.maps.handles
        last = {handles.get(number): number for number, _ in calls}
        recognised = {handles.get(number) for number, group in calls if self._nodes_of_same_op(number, group[0])}
        return {number for linked, number in last.items() if linked not in recognised}

    def _nodes_of_same_op(self, number: int, captured: CapturedValue) -> list[Node]:
        nodes = self._linked_nodes(number)
        return same_op(ListedInstruction(call=OPERATOR_CALL, op=captured.site.op), nodes) if captured.site else []

    def _linked_nodes(self, number: int) -> list[Node]:
        """Return an instruction's nodes in the reference's graph, which is not the links' if transform passes ran."""
        link = self._links.by_instruction.get(number)
        if link is None:
            return []
        if self._model.graph is self._index:
            return link.nodes
        return self._index.nodes(tuple(node.handle for node in link.nodes if node.handle is not None))

    def _operator(self, number: int, group: list[CapturedValue], *, is_stand_in: bool) -> None:
        nodes = self._nodes_of_same_op(number, group[0])
        if is_stand_in:
            nodes = self._linked_nodes(number)[-1:]
        for captured in group:
            if isinstance(captured.value, TensorData):
                index, load = captured.index, partial(to_torch, captured.value)
                candidates = {node.outputs[index]: node for node in nodes if index < len(node.outputs)}
                self._add(ObservationKind.OPERATOR, load, candidates, number, index, origin=self._origin)
            elif captured.type is not None:
                self._collected.lost.update(nodes)

    def _delegate(self, number: int, group: list[CapturedValue]) -> None:
        nodes = self._index.nodes(self._model.maps.handles.get(number, ()))
        inputs = [as_torch(captured.value) for captured in group if captured.role == "input"]
        outputs = [as_torch(captured.value) for captured in group if captured.role == "output"]
        self._collected.delegate_inputs[number] = inputs
        if any(value is None for value in outputs):
            self._collected.lost.update(nodes)

        logged = [captured for captured in group if captured.role == "inner" and isinstance(captured.value, TensorData)]
        inner = [InnerTensor(str(captured.inner_id), partial(as_torch, captured.value)) for captured in logged]
        inner_origin = self._origin
        twins: list[Any] = []  # The same outputs from a replay.
        if not inner:
            try:
                replayed = replay_delegate(self._capture, self._model, number, inputs, self._spool)
                if len(replayed.outputs) == len(outputs):
                    inner, inner_origin, twins = replayed.inner, TensorOrigin.REPLAY, replayed.outputs
            except CannotReplay as reason:
                self._opaque_calls[str(reason)] += 1
        arithmetic = arithmetic_of(self._model, [number])
        precision = self._add_inner(number, inner, inner_origin, arithmetic)

        facts = {"origin": self._origin, "precision": precision, "arithmetic": arithmetic}
        for index, value in enumerate(outputs):
            if isinstance(value, torch.Tensor):
                leaving = {name: node for node, name in self._leaving(number, nodes) if self._could_be(name, value)}
                twin = self._spool.park(twins[index]) if twins and inner_origin is not self._origin else None
                self._add(
                    ObservationKind.BOUNDARY,
                    partial(torch.as_tensor, value),
                    leaving,
                    number,
                    index,
                    twin=twin,
                    **facts,
                )

    def _add_inner(
        self, number: int, inner: list[InnerTensor], origin: TensorOrigin, arithmetic: Arithmetic
    ) -> Precision | None:
        """Add a delegate's inner tensors, and return the coarsest precision that the backend says it used."""
        placed = self._place(number, inner)
        for debug_id, tensors in groupby(inner, lambda tensor: tensor.debug_id):
            if debug_id not in placed:
                continue
            value = placed[debug_id]
            precision = Precision(value.precision) if value.precision else None
            facts = {"origin": origin, "orders": value.orders, "arithmetic": arithmetic, "precision": precision}
            for index, tensor in enumerate(tensors):
                nodes = {last.outputs[index]: first for first, last in value.candidates if index < len(last.outputs)}
                self._add(ObservationKind.INNER, tensor.load, nodes, number, index, **facts)
        stated = [Precision(value.precision) for value in placed.values() if value.precision]
        return coarsest(stated) if stated else None

    def _place(self, number: int, inner: list[InnerTensor]) -> dict[str, InnerValue]:
        if not inner:
            return {}
        reader = event_reader(self._model.maps.delegates[number].backend, self._model.extensions)
        with reading_payload(self._capture.program.name if self._capture.program else "", self._model, number):
            site = replace(delegate_site(self._model, number), graph=self._index)
            return reader.inner_values(site, [tensor.debug_id for tensor in inner])

    def _add(
        self,
        kind: ObservationKind,
        load: Lazy,
        candidates: dict[str, Node],
        instruction: int,
        output: int,
        **facts: Any,
    ) -> None:
        graph = self._index.graph
        # A pass may have folded the ops after a node into it, as a batch norm into a convolution.
        candidates = candidates | {self._index.after_dropped(name): node for name, node in candidates.items()}
        used = {
            name: node
            for name, node in candidates.items()
            if name in graph.producers and (name in graph.consumers or name in graph.output_names)
        }
        if used or facts.get("twin"):
            self._collected.observations.append(
                Observation(kind=kind, load=load, candidates=used, instruction=instruction, output=output, **facts)
            )

    def _leaving(self, number: int, nodes: Iterable[Node]) -> Iterator[tuple[Node, str]]:
        """Yield the values that may leave a delegate. A handle shared with other instructions may be on both sides."""
        handles = set(self._model.maps.handles.get(number, ()))
        for node in nodes:
            yield from ((node, name) for name in node.outputs if self._is_used_outside(name, handles))

    def _is_used_outside(self, name: str, handles: set[int]) -> bool:
        """Whether a node with none of the `handles` uses the value, looking through the nodes that a pass removed."""
        graph = self._index.graph
        reached = [name]
        for value in reached:
            if value in graph.output_names:
                return True
            for user in graph.consumers.get(value, ()):
                if user in self._index.removed:
                    reached += [output for output in user.outputs if output not in reached]
                elif user.handle not in handles or self._instructions_of[user.handle] > 1:
                    return True
        return False

    def _could_be(self, name: str, value: torch.Tensor) -> bool:
        kind = self._index.graph.types.get(name)
        if kind is None or kind.dtype == "unknown" or torch_dtype(kind.dtype) != value.dtype:
            return False
        return kind.dynamic or kind.shape == value.shape
