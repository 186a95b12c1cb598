"""Group a trace's runs and loads into event blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from etscope.devtools.inspector._inspector_utils import TimeScale
from etscope.devtools.inspector.events import Event, EventBlock, PerfData
from etscope.devtools.values import as_torch
from etscope.etdump.debug_buffer import logged_value
from etscope.etdump.trace import DELEGATE_CALL, Origin, ValueKind, rows_of
from etscope.etrecord.graph import Node
from etscope.etrecord.provenance import stack_entries
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.runs import Role
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import NANOSECONDS


@dataclass
class BlockMaker:
    timings: Timings
    source: TimeScale
    target: TimeScale
    parse_metadata: Callable[..., Any] | None
    convert_time: Callable[..., Any] | None

    def blocks(self) -> list[tuple[EventBlock, list[Site | None], int]]:
        """Each block, its events' sites, and how many runs it stands for."""
        runs, groups = self.timings.runs, dict[Any, list[int]]()
        trace, method_of_block = (
            runs.trace,
            dict(zip(runs.block.tolist(), self.timings.method_of_run.tolist(), strict=True)),
        )
        for block in range(len(trace.blocks.name)):
            if events := rows_of(trace.profile.block, block):
                keys = runs.event_key[events.start : events.stop].tobytes()
                groups.setdefault(
                    (trace.blocks.name[block], trace.blocks.bundled_input[block], method_of_block.get(block), keys), []
                ).append(block)
        return [
            self._block(members, None if method is None else self.timings.models.get(self.timings.methods[method]))
            for (_, _, method, _), members in groups.items()
        ]

    def _block(self, members: list[int], model: MethodModel | None) -> tuple[EventBlock, list[Site | None], int]:
        runs, trace = self.timings.runs, self.timings.runs.trace
        first, starts = rows_of(trace.profile.block, members[0]), trace.profile.block.searchsorted(members)
        # An instruction's own events stay together, where the first of them, or of its values, was logged.
        places: dict[tuple[int, int, str | None], dict[int, list[int]]] = {}
        for offset, number in enumerate(runs.event_key[first.start : first.stop].tolist()):
            key = runs.keys[number]
            place = trace.profile.chain[first[offset]], key.instruction, key.name if key.role is Role.KERNEL else None
            places.setdefault(place, {}).setdefault(number, []).append(offset)
        rows = [(starts[:, None] + offsets).ravel() for place in places.values() for offsets in place.values()]
        sites = [
            self.timings.sites[number] if (number := self.timings.event_site[each[0]]) >= 0 else None for each in rows
        ]
        events = [self._event(each, site, model, members[0]) for each, site in zip(rows, sites, strict=True)]
        case = int(trace.blocks.bundled_input[members[0]])
        block = EventBlock(
            trace.text(trace.blocks.name[members[0]]),
            events,
            self.source,
            self.target,
            case,
            _load_outputs=partial(self._values, members[0], None, None),
        )
        return block, sites, len(members)

    def _event(self, rows: np.ndarray, site: Site | None, model: MethodModel | None, block: int) -> Event:
        runs, profile = self.timings.runs, self.timings.runs.trace.profile
        key, starts = runs.keys[runs.event_key[rows[0]]], profile.start[rows]
        event = Event(
            key.name,
            is_delegated_op=key.role is Role.KERNEL,
            start_time=starts.tolist(),
            _instruction_id=key.instruction,
            _parse_metadata=self.parse_metadata,
        )
        unit = (site.unit if site else None) or self.source.value
        scale = (
            NANOSECONDS[self.target.value] / NANOSECONDS[unit]
            if NANOSECONDS.keys() >= {unit, self.target.value}
            else 1.0
        )
        event.perf_data = PerfData((runs.event_duration[rows] / scale).tolist())
        if key.role is Role.KERNEL:
            event.delegate_debug_identifier = (
                int(key.name) if profile.origin[rows[0]] == Origin.DELEGATE_BY_NUMBER else key.name
            )
            if convert := self.convert_time:
                spans = zip(starts.tolist(), runs.event_duration[rows].tolist(), strict=True)
                event.perf_data = PerfData(
                    [convert(key.name, start + duration) - convert(key.name, start) for start, duration in spans]
                )
            if (profile.metadata[rows] >= 0).any():
                event.raw_delegate_debug_metadatas = [
                    runs.trace.strings[code] if code >= 0 else "" for code in profile.metadata[rows].tolist()
                ]
        if key.role in (Role.CALL, Role.NATIVE, Role.KERNEL):
            event._load_values = partial(
                self._values, block, key.instruction, key.name if key.role is Role.KERNEL else None
            )
            if model and model.graph:
                _link(event, site, model, key.instruction)
        return event

    def _values(self, block: int, instruction: int | None, inner: str | None) -> list[Any]:
        """An instruction's values, a delegate's inner ones under an id, or with neither the run's outputs."""
        trace, values = self.timings.runs.trace, list[Any]()
        debug, span = trace.debug, rows_of(trace.debug.block, block)
        rows = np.arange(span.start, span.stop)
        rows = rows[
            debug.is_output[rows]
            if instruction is None
            else ~debug.is_output[rows] & (debug.instruction[rows] == instruction)
        ]
        for row in rows.tolist():
            if (trace.text(debug.name[row]) if debug.origin[row] != Origin.RUNTIME else None) == inner:
                value = as_torch(logged_value(trace, row, self.timings.capture.debug_buffer))
                if debug.kind[row] == ValueKind.TENSOR_LIST and debug.item[row]:
                    values[-1].append(value)
                else:
                    values.append([value] if debug.kind[row] == ValueKind.TENSOR_LIST else value)
        return values


def _link(event: Event, site: Site | None, model: MethodModel, instruction: int) -> None:
    assert model.graph is not None
    handles, delegate = model.maps.handles.get(instruction, ()), model.maps.delegates.get(instruction)
    if delegate and (event.is_delegated_op or event.name == DELEGATE_CALL):
        event.delegate_backend_name, event.num_outputs = delegate.backend, model.maps.output_counts.get(instruction, 1)
    if event.is_delegated_op or not handles:
        inferred = tuple(node.handle for node in site.nodes if node.handle is not None) if site else ()
        handles = (delegate.handles_by_id.get(event.name) if delegate else None) or inferred
    event.debug_handles = None if not handles else list(handles) if delegate else handles[0]
    for node in (node for handle in handles for node in model.graph.nodes((handle,))):
        event.op_types.append(node.target)
        event.stack_traces[node_key(node)] = node.stack_trace or None
        event.module_hierarchy[node_key(node)] = stack_entries(node.metadata.get("nn_module_stack", "")) or None


def node_key(node: Node) -> str:
    """As `executorch.devtools` names a node in an event."""
    return f"{node.name}_"
