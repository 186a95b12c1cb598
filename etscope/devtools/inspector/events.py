"""Events and blocks, as objects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from etscope.devtools.inspector._inspector_utils import TimeScale

_STATISTICS = ("p10", "p50", "p90", "avg", "min", "max")
_MAX_OPS_LISTED = 4  # ExecuTorch's tables abridge a longer list.
_COLLECTION_COLUMNS = ("raw", "op_types", "stack_traces", "module_hierarchy", "debug_data", "start_time")


@dataclass
class PerfData:
    """An event's time in each of its calls, and statistics of those."""

    raw: list[float]

    @property
    def p10(self) -> float:
        return float(np.percentile(self.raw, 10))

    @property
    def p50(self) -> float:
        return float(np.percentile(self.raw, 50))

    @property
    def p90(self) -> float:
        return float(np.percentile(self.raw, 90))

    @property
    def avg(self) -> float:
        return float(np.mean(self.raw))

    @property
    def min(self) -> float:
        return float(np.min(self.raw))

    @property
    def max(self) -> float:
        return float(np.max(self.raw))


@dataclass
class Event:
    """One piece of work, in all the runs of its block. `stack_traces` and `module_hierarchy` are by node."""

    name: str
    perf_data: PerfData | None = None
    op_types: list[str] = field(default_factory=list)
    delegate_debug_identifier: int | str | None = None
    debug_handles: int | list[int] | None = None
    num_outputs: int = 1
    stack_traces: dict[str, str | None] = field(default_factory=dict)
    module_hierarchy: dict[str, Any] = field(default_factory=dict)
    is_delegated_op: bool | None = None
    delegate_backend_name: str | None = None
    raw_delegate_debug_metadatas: list[Any] = field(default_factory=list)
    start_time: list[int] | None = None
    _instruction_id: int | None = None
    _parse_metadata: Callable[[list[Any]], Any] | None = field(default=None, repr=False, compare=False)
    _load_values: Callable[[], list[Any]] = field(default=list, repr=False, compare=False)

    @cached_property
    def debug_data(self) -> list[Any]:
        """The values that it logged in the block's first run."""
        return self._load_values()

    @cached_property
    def delegate_debug_metadatas(self) -> Any:
        """The delegate's metadata, as the Inspector's `delegate_metadata_parser` returns it."""
        if self.is_delegated_op and self._parse_metadata:
            return self._parse_metadata(self.raw_delegate_debug_metadatas)
        return self.raw_delegate_debug_metadatas

    def asdict(self, _units: str = "") -> dict[str, Any]:
        """Lists and dicts are wrapped in a list, so that the result makes one row of a DataFrame.

        Args:
            _units: Added to the name of each statistic, such as " (ms)".
        """
        row = _row(self, _units)
        return row | {name: [row[name]] for name in _COLLECTION_COLUMNS}

    def to_dataframe(self, _units: str = "") -> pd.DataFrame:
        """Return the event as a table of one row. `_units` is as for `asdict`."""
        return pd.DataFrame(self.asdict(_units))


@dataclass
class EventBlock:
    """The runs, or the loads, that logged the same events."""

    name: str
    events: list[Event] = field(default_factory=list)
    source_time_scale: TimeScale = TimeScale.NS
    target_time_scale: TimeScale = TimeScale.MS
    bundled_input_index: int | None = None
    reference_output: Any = None
    _load_outputs: Callable[[], list[Any]] = field(default=list, repr=False, compare=False)

    @cached_property
    def run_output(self) -> list[Any]:
        """The outputs of the block's first run."""
        return self._load_outputs()

    def to_dataframe(self, include_units: bool = False, include_delegate_debug_data: bool = False) -> pd.DataFrame:
        """Return a table with a row for each event.

        Args:
            include_units: Put the unit in the names of the columns of times.
            include_delegate_debug_data: Add columns for the metadata of delegates' events.
        """
        return frame_of([self], include_units, include_delegate_debug_data)


def frame_of(blocks: list[EventBlock], include_units: bool, include_delegate_debug_data: bool) -> pd.DataFrame:
    rows = []
    for block in blocks:
        units = f" ({block.target_time_scale.value})" if include_units else ""
        for event in block.events:
            row = {"event_block_name": block.name} | _row(event, units)
            if include_delegate_debug_data:
                row |= _metadata_columns(event)
            rows.append(row)
    table = pd.DataFrame(rows)
    if rows:
        # Left to itself, pandas would turn None into NaN, and ints into floats.
        for name in ("delegate_debug_identifier", "delegate_backend_name"):
            table[name] = pd.Series([row[name] for row in rows], dtype=object)
    return table


def _row(event: Event, units: str) -> dict[str, Any]:
    statistics = {name + units: getattr(event.perf_data, name, None) for name in _STATISTICS}
    return {
        "event_name": event.name,
        "raw": event.perf_data.raw if event.perf_data else None,
        **statistics,
        "op_types": _abridged(event.op_types),
        "delegate_debug_identifier": event.delegate_debug_identifier,
        "stack_traces": event.stack_traces,
        "module_hierarchy": event.module_hierarchy,
        "is_delegated_op": event.is_delegated_op,
        "delegate_backend_name": event.delegate_backend_name,
        "debug_data": event.debug_data,
        "start_time": event.start_time,
    }


def _abridged(ops: list[str]) -> list[str] | str:
    if len(ops) <= _MAX_OPS_LISTED:
        return ops
    return f"[{ops[0]!r}, {ops[1]!r} ... {ops[-1]!r}] ({len(ops)} total)"


def _metadata_columns(event: Event) -> dict[str, Any]:
    metadata = event.delegate_debug_metadatas
    if not metadata:
        return {}
    return metadata if isinstance(metadata, dict) else {"delegate_debug_metadata": metadata}
