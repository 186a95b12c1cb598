"""The Inspector of `executorch.devtools`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from etscope.devtools.etrecord._etrecord import ParsedETRecord, record_source
from etscope.devtools.inspector._inspector_utils import TimeScale
from etscope.devtools.inspector.blocks import BlockMaker, RunGroup
from etscope.devtools.inspector.events import Event, EventBlock, PerfData, frame_of
from etscope.devtools.inspector.linking import is_in_module, named_graph
from etscope.errors import UsageError
from etscope.etdump.trace import OPERATOR_CALL
from etscope.etrecord.record import EDGE_GRAPH
from etscope.files.destination import Destination
from etscope.inspector.opening import open_profile
from etscope.support.wording import listed
from etscope.visualization.formats import to_delimited
from etscope.visualization.terminal import table_text

__all__ = ["Event", "EventBlock", "Inspector", "PerfData", "TimeScale"]
_NOT_PRINTED = ["raw", "delegate_debug_identifier", "stack_traces", "module_hierarchy", "debug_data"]


class Inspector:
    """A trace's events, as objects.

    Args:
        etdump_path: The trace's file. Give this or `etdump_data`.
        etdump_data: The trace's bytes.
        etrecord: A path, or an ETRecord of etscope's or ExecuTorch's. It gives events their ops and modules.
        source_time_scale: What the trace's clock counts.
        target_time_scale: The unit of the times that are shown.
        debug_buffer_path: The tensors that the trace captured.
        delegate_metadata_parser: Turns a delegate event's list of metadata into a list or a dict.
        delegate_time_scale_converter: Turns a delegate event's name and one of its timestamps into a time.
        enable_module_hierarchy: Changes nothing.
        reference_graph_name: The record's graph in which events look up their debug handles, such as
            "edge_after_transform/forward".
    """

    def __init__(
        self,
        etdump_path: Any = None,
        etdump_data: Any = None,
        etrecord: Any = None,
        source_time_scale: Any = TimeScale.NS,
        target_time_scale: Any = TimeScale.MS,
        debug_buffer_path: Any = None,
        delegate_metadata_parser: Callable[..., Any] | None = None,
        delegate_time_scale_converter: Callable[..., Any] | None = None,
        enable_module_hierarchy: bool = False,
        reference_graph_name: str = EDGE_GRAPH,
    ) -> None:
        source = _time_scale(source_time_scale)
        target = _time_scale(target_time_scale)
        if (source is TimeScale.CYCLES) != (target is TimeScale.CYCLES):
            raise UsageError(
                "Inspector", "cycles cannot be scaled to or from time", "Set both time scales to cycles, or neither."
            )
        if (etdump_path is None) == (etdump_data is None):
            raise UsageError("Inspector", "it needs exactly one trace", "Pass either etdump_path or etdump_data.")
        self._profile = open_profile(
            etdump_data if etdump_path is None else etdump_path,
            etrecord=None if etrecord is None else record_source(etrecord),
            debug_buffer=debug_buffer_path,
        )
        record = self._profile.capture.record
        self._etrecord = ParsedETRecord(record) if record else None
        self._maker = BlockMaker(
            timings=self._profile.timings,
            source=source,
            target=target,
            parse_metadata=delegate_metadata_parser,
            convert_time=delegate_time_scale_converter,
            named_graph=named_graph(record, reference_graph_name),
        )

    @cached_property
    def event_blocks(self) -> list[EventBlock]:
        """A block for each set of runs, or of loads, that logged the same events."""
        return [group.block for group in self._groups]

    def to_dataframe(self, include_units: bool = True, include_delegate_debug_data: bool = False) -> pd.DataFrame:
        """Return a table with a row for each event of each block.

        Args:
            include_units: Put the unit in the names of the columns of times.
            include_delegate_debug_data: Add columns for the metadata of delegates' events.
        """
        return frame_of(self.event_blocks, include_units, include_delegate_debug_data)

    def print_data_tabular(
        self, file: Any = None, include_units: bool = True, include_delegate_debug_data: bool = False
    ) -> None:
        """Print the main columns of `to_dataframe`.

        Args:
            file: A text file; by default standard output.
            include_units: As for `to_dataframe`.
            include_delegate_debug_data: As for `to_dataframe`.
        """
        table = self._printable(include_units, include_delegate_debug_data)
        (file or sys.stdout).write(table_text(table.drop(columns="start_time")))

    def save_data_to_tsv(
        self, file: Any, include_units: bool = True, include_delegate_debug_data: bool = False, *, force: bool = False
    ) -> None:
        """Write the main columns of `to_dataframe`.

        Args:
            file: A path, or a text file.
            include_units: As for `to_dataframe`.
            include_delegate_debug_data: As for `to_dataframe`.
            force: Also replace a file that etscope did not write, or that has changed since.
        """
        numbered = self._printable(include_units, include_delegate_debug_data).reset_index(names="")
        text = to_delimited(numbered, "\t")
        if hasattr(file, "write"):
            file.write(text)
        else:
            Destination(file, "a table", force=force).write(text)

    def find_total_for_module(self, module_name: str) -> float:
        """Return the mean time per run in a module, summed over the methods.

        Args:
            module_name: Whole parts of the module's path, or its `nn_module_stack` key.
        """
        times: dict[str | None, float] = defaultdict(float)
        runs = Counter[str | None]()
        for group in self._groups:
            runs[group.method] += group.run_count
            for event, site in zip(group.block.events, group.sites, strict=True):
                if site and event.perf_data and is_in_module(event, site, module_name):
                    times[group.method] += sum(event.perf_data.raw)
        return float(sum(time / runs[method] for method, time in times.items()))

    def get_op_list(self, event_block: str, show_delegated_ops: bool | None = True) -> dict[str, list[Event]]:
        """Return the events of each op type. This needs the record.

        Args:
            event_block: The blocks' name, such as "Execute".
            show_delegated_ops: Include delegate calls and their kernels.
        """
        blocks = [block for block in self.event_blocks if block.name == event_block]
        if not blocks:
            names = listed(block.name for block in self.event_blocks)
            raise UsageError("event_block", f"the trace has no block {event_block}", f"It has {names}.")
        events_by_op: dict[str, list[Event]] = defaultdict(list)
        for event in (event for block in blocks for event in block.events if event.name != OPERATOR_CALL):
            if show_delegated_ops or not (event.is_delegated_op or event.delegate_backend_name):
                for op in dict.fromkeys(event.op_types):
                    events_by_op[op].append(event)
        return dict(events_by_op)

    def get_exported_program(self, graph: str | None = None) -> Any:
        """Return one of the record's programs, or None.

        Args:
            graph: A name in the record's `graph_map`; by default the edge program.
        """
        if self._etrecord is None:
            return None
        if graph is None:
            return self._etrecord.edge_dialect_program
        return self._etrecord.graph_map.get(graph)

    def calculate_numeric_gap(
        self, distance: Any, disable_debug_handle_valdiation: bool = False, reference_graph: str | None = None
    ) -> pd.DataFrame:
        """Measure how far each captured tensor is from the one that the record's graph computes.

        Args:
            distance: "MSE", "L1" or "SNR", or a comparator.
            disable_debug_handle_valdiation: Changes nothing. The spelling is ExecuTorch's.
            reference_graph: Whose names the ops get: "exported_program", which is the default if the record has it,
                or "edge_dialect_exported_program".
        """
        from etscope.devtools.inspector.numeric_gap import choose_comparator, numeric_gap  # It imports torch.

        comparator = choose_comparator(distance)
        comparator.inspector = comparator.inspector or self
        return numeric_gap(self._profile, comparator, reference_graph)

    @cached_property
    def _groups(self) -> list[RunGroup]:
        return self._maker.groups()

    def _printable(self, include_units: bool, include_delegate_debug_data: bool) -> pd.DataFrame:
        table = self.to_dataframe(include_units, include_delegate_debug_data).drop(columns=_NOT_PRINTED)
        return table[table["event_name"] != OPERATOR_CALL].reset_index(drop=True)


def _time_scale(scale: Any) -> TimeScale:
    """Accept etscope's enum, ExecuTorch's, or the text of either."""
    try:
        return TimeScale(getattr(scale, "value", scale))
    except ValueError:
        remedy = f"Choose one of {', '.join(choice.value for choice in TimeScale)}."
        raise UsageError("Inspector", f"{scale} is not a time scale", remedy) from None
