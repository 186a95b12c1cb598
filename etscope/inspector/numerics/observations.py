"""The tensors of one run, each with the graph's nodes that could have made it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from typing import Any

import torch

from etscope.capture.opening import Capture
from etscope.etdump.trace import OPERATOR_CALL
from etscope.etrecord.graph import Node, Ref
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.attribution.captured import Captured
from etscope.inspector.attribution.delegates import delegate_site, event_reader, reading_payload
from etscope.inspector.attribution.links import Links, same_op
from etscope.inspector.attribution.listing import Entry
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics.metrics import Difference, compare
from etscope.inspector.numerics.replay import CannotReplay, Lazy, Spool, replay_delegate
from etscope.inspector.numerics.thresholds import Thresholds, precision_of
from etscope.tensors.data import TensorData
from etscope.tensors.torch_bridge import to_torch


@dataclass(eq=False)
class Observation:
    load: Lazy
    candidates: dict[str, Node]  # Each value that it may be, with the node that would then have done the work.
    instruction: int | None
    origin: str  # "device" or "replay"
    kind: str  # "operator", "inner", "boundary" or "result"
    output: int = 0
    orders: tuple[tuple[int, ...], ...] = ()
    twin: Lazy | None = None  # For a delegate's output: the same output from its replay.
    precision: str | None = None  # The coarsest number format on the way to it, where the graph does not tell.
    far: bool = False  # A device's result, beside tensors that all come from a replay.
    position: int = 0  # In running order.


@dataclass
class Departure:
    """A delegate whose captured output is not what its own payload computes."""

    instruction: int
    backend: str
    output: int
    difference: Difference
    position: int


@dataclass
class Observed:
    observations: list[Observation] = field(default_factory=list)
    departures: list[Departure] = field(default_factory=list)
    delegate_inputs: dict[int, list[Any]] = field(default_factory=dict)
    lost: set[Node] = field(default_factory=set)  # Their tensors are missing from the debug buffer.
    notes: list[str] = field(default_factory=list)


def as_torch(value: Any) -> Any:
    return to_torch(value) if isinstance(value, TensorData) else value


class Observer:
    def __init__(
        self, capture: Capture, model: MethodModel, links: Links, thresholds: Thresholds, spool: Spool, origin: str
    ) -> None:
        assert model.graph is not None
        self._capture, self._model, self._links, self._thresholds, self._spool, self._origin = (
            capture,
            model,
            links,
            thresholds,
            spool,
            origin,
        )
        self._index: GraphIndex = model.graph
        self._found = Observed()
        self._opaque: dict[str, list[int]] = {}
        self._instructions_of = Counter(handle for handles in model.maps.handles.values() for handle in set(handles))

    def observe(self, values: list[Captured]) -> Observed:
        calls = [(number, list(group)) for number, group in groupby(values, lambda each: each.instruction)]
        last_with_handle = {self._model.maps.handles.get(number): number for number, _ in calls if number is not None}
        named = {
            self._model.maps.handles.get(number)
            for number, group in calls
            if number is not None and self._same_op(number, group[0])
        }
        for number, group in calls:
            handles = self._model.maps.handles.get(number) if number is not None else None
            if number is None:
                self.add_results([each.value for each in group], self._origin)
            elif number in self._model.maps.delegates:
                self._delegate(number, group)
            else:
                self._operator(
                    number, group, stands_for_handle=handles not in named and last_with_handle[handles] == number
                )
        for reason, numbers in self._opaque.items():
            self._found.notes.append(
                f"{len(numbers)} delegate calls are compared only at their boundary, since {reason}."
            )
        return self._found

    def add_results(self, results: list[Any], origin: str) -> None:
        graph = self._index.graph
        ports = [port for port in graph.outputs if port.kind != "buffer_mutation"]
        for index, port, value in zip(range(len(results))[::-1], ports[::-1], results[::-1], strict=False):
            if isinstance(port.value, Ref) and port.value.name in graph.producers and isinstance(value, TensorData):
                self._add(
                    Observation(
                        partial(to_torch, value),
                        {port.value.name: graph.producers[port.value.name]},
                        None,
                        origin,
                        "result",
                        index,
                    )
                )

    def _add(self, observation: Observation) -> None:
        graph = self._index.graph
        observation.candidates = {
            name: node
            for name, node in observation.candidates.items()
            if name in graph.producers and (name in graph.consumers or name in graph.output_names)
        }
        observation.position = len(self._found.observations)
        if observation.candidates:
            self._found.observations.append(observation)

    def _same_op(self, number: int, captured: Captured) -> list[Node]:
        link = self._links.by_instruction.get(number)
        return same_op(Entry(OPERATOR_CALL, captured.site.op), link.nodes) if link and captured.site else []

    def _operator(self, number: int, group: list[Captured], stands_for_handle: bool) -> None:
        link, nodes = self._links.by_instruction.get(number), self._same_op(number, group[0])
        if link and not nodes and stands_for_handle:  # An op that was decomposed or fused after the record was taken.
            nodes = link.nodes[-1:]
        for each in group:
            if isinstance(each.value, TensorData):
                candidates = {node.outputs[each.index]: node for node in nodes if each.index < len(node.outputs)}
                self._add(
                    Observation(partial(to_torch, each.value), candidates, number, self._origin, "operator", each.index)
                )
            elif each.type is not None:
                self._found.lost.update(nodes)

    def _delegate(self, number: int, group: list[Captured]) -> None:
        backend, nodes = (
            self._model.maps.delegates[number].backend,
            self._index.nodes(self._model.maps.handles.get(number, ())),
        )
        inputs, outputs = (
            [as_torch(each.value) for each in group if each.role == role] for role in ("input", "output")
        )
        self._found.delegate_inputs[number] = inputs
        if any(value is None for value in outputs):
            self._found.lost.update(nodes)
        inner = [
            (str(each.inner_id), partial(to_torch, each.value))
            for each in group
            if each.role == "inner" and isinstance(each.value, TensorData)
        ]
        site = delegate_site(self._model, number)
        dtypes = (each.dtype for node in nodes for each in self._index.output_types(node))
        precision, twins, origin = (
            precision_of(dtypes, any(node.is_quantization for node in nodes)),
            outputs,
            self._origin,
        )
        heard: list[tuple[str, Lazy]] = list(inner)
        if not inner:
            try:
                twins, heard = replay_delegate(self._capture, self._model, number, inputs, self._spool)
                origin = "replay"
            except CannotReplay as reason:
                self._opaque.setdefault(str(reason), []).append(number)
        with reading_payload(self._capture.program.name if self._capture.program else "", self._model, number):
            placed = event_reader(backend).inner_values(site, [debug_id for debug_id, _ in heard]) if heard else {}
        precision = "quantized" if any(each.precision == "quantized" for each in placed.values()) else precision
        if (
            origin == "replay"
            and not inner
            and self._departs(number, backend, outputs, twins, self._thresholds.minimum(precision, len(nodes)))
        ):
            placed = {}
        for debug_id, tensors in groupby(heard, lambda pair: pair[0]):
            for index, (_, load) in enumerate(tensors) if debug_id in placed else ():
                value = placed[debug_id]
                candidates = {
                    last.outputs[index]: first for first, last in value.candidates if index < len(last.outputs)
                }
                self._add(
                    Observation(
                        load, candidates, number, origin, "inner", index, value.orders, precision=value.precision
                    )
                )
        for index, value in enumerate(outputs):
            if isinstance(value, torch.Tensor):
                twin = self._spool.park(twins[index]) if placed else None
                candidates = {name: node for node, name in self._leaving(number, nodes) if self._could_be(name, value)}
                self._add(
                    Observation(
                        partial(torch.as_tensor, value),
                        candidates,
                        number,
                        self._origin,
                        "boundary",
                        index,
                        twin=twin,
                        precision=precision,
                    )
                )

    def _departs(self, number: int, backend: str, outputs: list[Any], twins: list[Any], minimum: float) -> bool:
        before = len(self._found.departures)
        for index, (captured, twin) in enumerate(zip(outputs, twins, strict=False)):
            if isinstance(captured, torch.Tensor):
                difference = compare(captured, twin) if captured.shape == twin.shape else Difference(snr_db=-torch.inf)
                if difference.snr_db < minimum:
                    self._found.departures.append(
                        Departure(number, backend, index, difference, len(self._found.observations))
                    )
        return len(self._found.departures) > before or len(outputs) != len(twins)

    def _leaving(self, number: int, nodes: Iterable[Node]) -> Iterator[tuple[Node, str]]:
        """The values that may leave a delegate.

        A handle that it shares with other instructions may be on both sides.
        """
        graph, own = self._index.graph, set(self._model.maps.handles.get(number, ()))
        for node in nodes:
            for name in node.outputs:
                users = graph.consumers.get(name, ())
                if name in graph.output_names or any(
                    user.handle not in own or self._instructions_of[user.handle] > 1 for user in users
                ):
                    yield node, name

    def _could_be(self, name: str, value: torch.Tensor) -> bool:
        kind = self._index.graph.types.get(name)
        return (
            kind is not None
            and f"torch.{kind.dtype}" == str(value.dtype)
            and (kind.dynamic or kind.shape == value.shape)
        )
