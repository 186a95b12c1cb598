"""Group a trace's runs and loads into event blocks.

A `block` here is a number: one run or load in the trace. An EventBlock stands for all that logged the same events.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from etscope.devtools.inspector._inspector_utils import TimeScale
from etscope.devtools.inspector.events import Event, EventBlock, PerfData
from etscope.devtools.inspector.linking import link_to_graph
from etscope.devtools.values import as_torch
from etscope.etdump.debug_buffer import logged_value
from etscope.etdump.trace import EventOrigin, Trace, ValueKind, rows_of
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import REFERENCE_OUTPUTS
from etscope.inspector.attribution.runs import EventRole, Key
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import NANOSECONDS


@dataclass(frozen=True, kw_only=True)
class RunGroup:
    """An EventBlock, with its events' sites, its method and its number of runs."""

    block: EventBlock
    sites: list[Site | None]  # One for each of the block's events.
    method: str | None  # None for loads.
    run_count: int


@dataclass(frozen=True, eq=False, kw_only=True)
class BlockMaker:
    timings: Timings
    source: TimeScale
    target: TimeScale
    parse_metadata: Callable[..., Any] | None
    convert_time: Callable[..., Any] | None
    named_graph: GraphIndex | None  # If set, events link to it and not to their method's edge graph.

    def groups(self) -> list[RunGroup]:
        trace = self._trace
        blocks_by_pattern: dict[Hashable, list[int]] = defaultdict(list)
        for block, (name, case) in enumerate(zip(trace.blocks.name, trace.blocks.bundled_input, strict=True)):
            if rows := rows_of(trace.profile.block, block):
                events = self.timings.runs.event_key[rows.start : rows.stop].tobytes()
                blocks_by_pattern[name, case, self._method_of_block.get(block), events].append(block)
        return [self._group(blocks) for blocks in blocks_by_pattern.values()]

    @property
    def _trace(self) -> Trace:
        return self.timings.runs.trace

    @cached_property
    def _method_of_block(self) -> dict[int, str]:
        methods = [self.timings.methods[number] for number in self.timings.method_of_run]
        return dict(zip(self.timings.runs.block.tolist(), methods, strict=True))

    @cached_property
    def _reference_outputs(self) -> dict[str, Any]:
        """Each test case's outputs, by method."""
        record = self.timings.capture.record
        saved = as_torch(record.saved(REFERENCE_OUTPUTS)) if record else None
        return saved if isinstance(saved, dict) else {}

    def _group(self, blocks: list[int]) -> RunGroup:
        trace = self._trace
        first = blocks[0]
        method = self._method_of_block.get(first)
        starts = trace.profile.block.searchsorted(blocks)
        events = []
        sites = []
        for offsets in self._offsets_by_event(first):
            rows = np.add.outer(starts, offsets).ravel()
            site_number = self.timings.event_site[rows[0]]
            site = self.timings.sites[site_number] if site_number >= 0 else None
            events.append(self._event(rows, site, method))
            sites.append(site)
        case = int(trace.blocks.bundled_input[first])
        block = EventBlock(
            name=trace.text(trace.blocks.name[first]),
            events=events,
            source_time_scale=self.source,
            target_time_scale=self.target,
            bundled_input_index=case,
            reference_output=self._reference_output(method or "forward", case),
            _load_outputs=partial(self._outputs, first),
        )
        return RunGroup(block=block, sites=sites, method=method, run_count=len(blocks))

    def _offsets_by_event(self, block: int) -> list[list[int]]:
        """Return the offsets of each Event's calls among the block's rows. A loop makes several calls.

        An instruction's own events stay together, at the place of the first of them.
        """
        runs = self.timings.runs
        rows = rows_of(self._trace.profile.block, block)
        by_place: dict[Hashable, dict[int, list[int]]] = defaultdict(dict)
        for offset, number in enumerate(runs.event_key[rows.start : rows.stop].tolist()):
            key = runs.keys[number]
            place = self._trace.profile.chain[rows[offset]], key.instruction, _delegate_id(key)
            by_place[place].setdefault(number, []).append(offset)
        return [offsets for by_key in by_place.values() for offsets in by_key.values()]

    def _reference_output(self, method: str, case: int) -> Any:
        cases = self._reference_outputs.get(method) or []
        if case < 0 and len(cases) == 1:  # The run does not say which case it was, but there is only one.
            return cases[0]
        return cases[case] if 0 <= case < len(cases) else None

    def _event(self, rows: np.ndarray, site: Site | None, method: str | None) -> Event:
        """`rows` are the event's calls, in all the blocks of its group."""
        profile = self._trace.profile
        key = self.timings.runs.keys[self.timings.runs.event_key[rows[0]]]
        is_instruction = key.role in (EventRole.CALL, EventRole.NATIVE, EventRole.KERNEL)
        event = Event(
            name=key.name,
            perf_data=PerfData(self._durations(rows, key, site)),
            is_delegated_op=key.role is EventRole.KERNEL,
            start_time=profile.start[rows].tolist(),
            _instruction_id=key.instruction,
            _parse_metadata=self.parse_metadata,
            _load_values=partial(self._logged_values, int(profile.block[rows[0]]), key) if is_instruction else list,
        )
        if key.role is EventRole.KERNEL:
            is_numbered = profile.origin[rows[0]] == EventOrigin.DELEGATE_BY_NUMBER
            event.delegate_debug_identifier = int(key.name) if is_numbered else key.name
            event.raw_delegate_debug_metadatas = self._metadata(rows)
        if is_instruction and method in self.timings.models:
            link_to_graph(event, site, self.timings.models[method], key.instruction, self.named_graph)
        return event

    def _durations(self, rows: np.ndarray, key: Key, site: Site | None) -> list[float]:
        ticks = self.timings.runs.event_duration[rows]
        if key.role is EventRole.KERNEL and self.convert_time:
            convert = partial(self.convert_time, key.name)
            spans = zip(self._trace.profile.start[rows].tolist(), ticks.tolist(), strict=True)
            return [convert(start + duration) - convert(start) for start, duration in spans]
        unit = site.unit if site and site.unit else self.source.value
        divisor = 1.0  # Cycles and counters stay as they are.
        if unit in NANOSECONDS and self.target.value in NANOSECONDS:
            divisor = NANOSECONDS[self.target.value] / NANOSECONDS[unit]
        return (ticks / divisor).tolist()

    def _metadata(self, rows: np.ndarray) -> list[Any]:
        """Return each call's metadata, or an empty list if no call has any."""
        codes = self._trace.profile.metadata[rows]
        if (codes < 0).all():
            return []
        return [self._trace.strings[code] if code >= 0 else "" for code in codes.tolist()]

    def _outputs(self, block: int) -> list[Any]:
        rows = np.array(rows_of(self._trace.debug.block, block), int)
        return self._values(rows[self._trace.debug.is_output[rows]], delegate_id=None)

    def _logged_values(self, block: int, key: Key) -> list[Any]:
        debug = self._trace.debug
        rows = np.array(rows_of(debug.block, block), int)
        of_instruction = ~debug.is_output[rows] & (debug.instruction[rows] == key.instruction)
        return self._values(rows[of_instruction], delegate_id=_delegate_id(key))

    def _values(self, rows: np.ndarray, *, delegate_id: str | None) -> list[Any]:
        """Return the values in `rows` that a delegate logged under this id. None stands for the runtime."""
        trace = self._trace
        values: list[Any] = []
        for row in rows.tolist():
            logged_under = None if trace.debug.origin[row] == EventOrigin.RUNTIME else trace.text(trace.debug.name[row])
            if logged_under != delegate_id:
                continue
            value = as_torch(logged_value(trace, row, self.timings.capture.debug_buffer))
            if trace.debug.kind[row] != ValueKind.TENSOR_LIST:
                values.append(value)
            elif trace.debug.item[row] == 0:
                values.append([value])
            else:
                values[-1].append(value)
        return values


def _delegate_id(key: Key) -> str | None:
    return key.name if key.role is EventRole.KERNEL else None
