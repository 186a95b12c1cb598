"""Events and blocks, as objects."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from etscope.devtools.inspector._inspector_utils import TimeScale

_STATISTICS = ("p10", "p50", "p90", "avg", "min", "max")


@dataclass
class PerfData:
    raw: list[float]

    p10 = property(lambda self: float(np.percentile(self.raw, 10)))
    p50 = property(lambda self: float(np.percentile(self.raw, 50)))
    p90 = property(lambda self: float(np.percentile(self.raw, 90)))
    avg = property(lambda self: float(np.mean(self.raw)))
    min = property(lambda self: float(np.min(self.raw)))
    max = property(lambda self: float(np.max(self.raw)))


@dataclass
class Event:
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
        """From the block's first run."""
        return self._load_values()

    @cached_property
    def delegate_debug_metadatas(self) -> Any:
        parse = self._parse_metadata if self.is_delegated_op else None
        return parse(self.raw_delegate_debug_metadatas) if parse else self.raw_delegate_debug_metadatas

    def _row(self, units: str) -> dict[str, Any]:
        ops = self.op_types
        return {
            "event_name": self.name,
            "raw": self.perf_data and self.perf_data.raw,
            **{name + units: getattr(self.perf_data, name, None) for name in _STATISTICS},
            "op_types": ops if len(ops) < 5 else f"[{ops[0]!r}, {ops[1]!r} ... {ops[-1]!r}] ({len(ops)} total)",
            **{
                name: getattr(self, name)
                for name in (
                    "delegate_debug_identifier",
                    "stack_traces",
                    "module_hierarchy",
                    "is_delegated_op",
                    "delegate_backend_name",
                    "debug_data",
                    "start_time",
                )
            },
        }

    def asdict(self, _units: str = "") -> dict[str, Any]:
        """Lists and dicts are wrapped in a list, so that the result makes one row of a DataFrame."""
        wrapped = ("raw", "op_types", "stack_traces", "module_hierarchy", "debug_data", "start_time")
        return {name: [value] if name in wrapped else value for name, value in self._row(_units).items()}

    def to_dataframe(self, _units: str = "") -> pd.DataFrame:
        return pd.DataFrame(self.asdict(_units))


@dataclass
class EventBlock:
    name: str
    events: list[Event] = field(default_factory=list)
    source_time_scale: TimeScale = TimeScale.NS
    target_time_scale: TimeScale = TimeScale.MS
    bundled_input_index: int | None = None
    reference_output: Any = None
    _load_outputs: Callable[[], list[Any]] = field(default=list, repr=False, compare=False)

    @cached_property
    def run_output(self) -> list[Any]:
        """From the block's first run."""
        return self._load_outputs()

    def to_dataframe(self, include_units: bool = False, include_delegate_debug_data: bool = False) -> pd.DataFrame:
        return frame_of([self], include_units, include_delegate_debug_data)


def frame_of(blocks: list[EventBlock], include_units: bool, include_delegate_debug_data: bool) -> pd.DataFrame:
    rows = []
    for block in blocks:
        for event in block.events:
            extra = event.delegate_debug_metadatas if include_delegate_debug_data else None
            extra = {} if not extra else extra if isinstance(extra, dict) else {"delegate_debug_metadata": extra}
            rows.append(
                {"event_block_name": block.name}
                | event._row(f" ({block.target_time_scale.value})" * include_units)
                | extra
            )
    table = pd.DataFrame(rows)
    for name in (
        ("delegate_debug_identifier", "delegate_backend_name") if rows else ()
    ):  # Keep None as None, and ints as ints.
        table[name] = pd.Series([row[name] for row in rows], dtype=object)
    return table
