"""Describe each distinct piece of work in a method: one Site is one row of `inspect --by event`."""

from collections import defaultdict
from dataclasses import dataclass, field, fields, replace
from typing import Literal

from etscope.backends.events import HOST_CLOCK, Kernel, LoggedEvent, Unexplained
from etscope.capture.opening import Capture
from etscope.errors import MismatchError
from etscope.etdump.trace import DELEGATE_CALL, FOLDED_SUFFIX, OPERATOR_CALL, WHOLE_RUN, Origin
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.attribution.delegates import backend_of, explain
from etscope.inspector.attribution.listing import Entry, list_events
from etscope.inspector.attribution.model import WRONG_FILE_REMEDY, MethodModel
from etscope.inspector.attribution.runs import WRAP, Key, Role, Runs
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

UNDELEGATED, UNKNOWN_BACKEND = "undelegated", "unknown delegate"


@dataclass(eq=False)
class Site:
    method: str
    instruction: int | None
    name: str
    kind: Literal["operator", "kernel", "delegate", "framework"]
    backend: str | None = None
    op: str | None = None
    layer: Layer = field(default_factory=Layer)
    nodes: tuple[Node, ...] = ()
    fused: tuple[str, ...] = ()
    role: str | None = None
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    clock: str = HOST_CLOCK
    unit: str | None = None
    details: dict[str, str] = field(default_factory=dict)
    parent_key: int | None = None  # The delegate event that includes this one.
    channels_last: bool = False
    namespace: str | None = None  # The op's, where the program says.

    @property
    def operator(self) -> OpName | None:
        if self.op is None:
            return None
        return OpName(self.namespace or (self.nodes[0].operator.namespace if self.nodes else None), self.op)

    @property
    def is_additive(self) -> bool:
        """Whether it is a part of its clock's total, and not a total or a counter."""
        return self.role not in ("total", "counter")


def describe(
    capture: Capture, runs: Runs, label: str, models: list[MethodModel], first_events: dict[int, int]
) -> tuple[dict[int, Site], list[str]]:
    """The Site of each key that counts towards a run's time, and notes.

    Of several candidate methods, what they share.
    """
    describers = [_Describer(capture, runs, label, model, first_events) for model in models or [MethodModel(label)]]
    sites = describers[0].sites
    for other in describers[1:]:
        for key, site in sites.items():
            blank = Site(label, site.instruction, site.name, site.kind)
            for each in fields(Site):
                if getattr(site, each.name) != getattr(other.sites[key], each.name):
                    setattr(site, each.name, getattr(blank, each.name))
    return sites, describers[0].notes


class _Describer:
    def __init__(
        self, capture: Capture, runs: Runs, label: str, model: MethodModel, first_events: dict[int, int]
    ) -> None:
        self._capture, self._runs, self._label, self._model, self._first = capture, runs, label, model, first_events
        keys = {number: runs.keys[number] for number in first_events}
        self._seen = list_events(keys.values())
        self._listing = model.listing if model.listing is not None else self._seen
        self._links = model.links(self._seen)
        self.sites: dict[int, Site] = {}
        self.notes: list[str] = []
        if conflicts := self._links.conflicts:
            self.notes.append(
                f"{len(conflicts)} instructions of {label} differ from the record and have no layer: {conflicts[0]}."
            )

        kernels: dict[int, list[int]] = defaultdict(list)
        self._calls = {key.instruction: number for number, key in keys.items() if key.role is Role.CALL}
        dispatch = Site(label, None, OPERATOR_CALL, "framework")
        for number, key in keys.items():
            if key.role is Role.KERNEL:
                kernels[key.instruction].append(number)
            elif key.role is Role.WHOLE:
                self.sites[number] = Site(label, None, WHOLE_RUN, "framework")
            elif key.role is Role.CALL and key.name == DELEGATE_CALL:
                self.sites[number] = self._delegate(key)
            elif key.role is Role.CALL and self._seen[key.instruction].op:
                self.sites[number] = dispatch
            elif key.role in (Role.CALL, Role.NATIVE):
                self.sites[number] = self._operator(number, key)
        for instruction, numbers in kernels.items():
            self._add_kernels(instruction, numbers)

    def _entry(self, instruction: int) -> Entry:
        return self._listing.get(instruction) or self._seen[instruction]

    def _operator(self, number: int, key: Key) -> Site:
        entry, link, graph = (
            self._entry(key.instruction),
            self._links.by_instruction.get(key.instruction),
            self._model.graph,
        )
        site = Site(self._label, key.instruction, key.name, "operator", UNDELEGATED, entry.op)
        site.namespace = entry.namespace
        site.inputs, site.outputs = entry.inputs, entry.outputs
        site.role = "folded" if key.name.endswith(FOLDED_SUFFIX) else None
        unnamed_view = False
        if link and graph:
            site.layer, site.nodes = link.layer, (link.node,) if link.node else ()
            unnamed_view = entry.op is None and any(node.op == "view_copy" for node in link.nodes)
            if link.node and not entry.outputs:
                site.op = site.op or link.node.op
                site.inputs, site.outputs = graph.input_types(link.node), graph.output_types(link.node)
        if not site.outputs and key.role is Role.NATIVE:
            site.outputs = self._captured_outputs(self._first[number])
        if entry.is_primitive or unnamed_view or entry.call != OPERATOR_CALL:
            site.kind, site.backend = "framework", None
        return site

    def _captured_outputs(self, event: int) -> tuple[TensorType, ...]:
        trace = self._runs.trace
        rows = range(*trace.debug.before.searchsorted([event, event + 1]))
        own = (row for row in rows if not trace.debug.is_output[row] and trace.debug.origin[row] == Origin.RUNTIME)
        return tuple(trace.tensor_type(row) for row in own if trace.debug.sizes[row] >= 0)

    def _delegate(self, key: Key) -> Site:
        entry, model = self._entry(key.instruction), self._model
        backend = backend_of(model, key.instruction, self._seen[key.instruction].kernels)
        site = Site(self._label, key.instruction, key.name, "delegate", backend or UNKNOWN_BACKEND)
        site.inputs, site.outputs = entry.inputs, entry.outputs
        if model.graph and not self._seen[key.instruction].kernels:
            # A delegate that logs nothing is still the work of the smallest module that holds all of its nodes.
            nodes = [
                node
                for node in model.graph.nodes(model.maps.handles.get(key.instruction, ()))
                if not node.is_quantization
            ]
            module = common_ancestor({node.module for node in nodes if node.module is not None})
            sources = {node.source for node in nodes}
            if module is not None:
                site.layer = Layer(module, sources.pop() if len(sources) == 1 else None, "inferred")
        return site

    def _add_kernels(self, instruction: int, numbers: list[int]) -> None:
        events = [self._logged(number, self._calls.get(instruction)) for number in numbers]
        backend = backend_of(self._model, instruction, [event.name for event in events]) or UNKNOWN_BACKEND
        for number, kernel in zip(numbers, self._explain(instruction, events), strict=True):
            self.sites[number] = Site(
                self._label, instruction, kernel.name, "kernel", backend, kernel.op, kernel.layer, kernel.nodes,
                tuple(node.op for node in kernel.nodes[1:] if not node.is_quantization), kernel.role, kernel.inputs,
                kernel.outputs, kernel.clock, kernel.unit, kernel.details,
                None if kernel.parent is None else numbers[kernel.parent], kernel.channels_last,
            )  # fmt: skip

    def _logged(self, number: int, call_key: int | None) -> LoggedEvent:
        runs, event = self._runs, self._first[number]
        trace, duration = runs.trace, int(runs.event_duration[event])
        start, metadata = int(trace.profile.start[event]), int(trace.profile.metadata[event])
        logged = LoggedEvent(
            runs.keys[number].name, trace.strings[metadata] if metadata >= 0 else b"", start, start + duration, True
        )
        if call_key is None:
            return logged
        call = self._first[call_key]
        if call < event:  # The event is not in the first call; find its own.
            later = runs.event_key[event : runs.events(int(runs.event_run[event])).stop] == call_key
            call = event + int(later.argmax())
        offset = start - int(trace.profile.start[call])
        offset = offset % WRAP if runs.wraps and start else offset
        inside = start != 0 and 0 <= offset <= int(runs.event_duration[call]) - duration
        return replace(
            logged,
            inside_call=inside,
            start=start if not inside else offset,
            end=(start if not inside else offset) + duration,
        )

    def _explain(self, instruction: int, events: list[LoggedEvent]) -> list[Kernel]:
        program, record = self._capture.program, self._capture.record
        try:
            return explain(self._model, instruction, events, program=program.name if program else "")
        except Unexplained as reason:
            culprit = program.name if program else record.name if record else self._capture.name
            if program and record:
                try:
                    explain(self._model, instruction, events, with_record=False)
                    culprit = record.name
                except Unexplained:
                    pass
            cause = (
                f"this is not the model that {self._runs.trace.name} traced: "
                f"in instruction {instruction} of {self._label}, {reason}"
            )
            raise MismatchError(culprit, cause, WRONG_FILE_REMEDY) from None
