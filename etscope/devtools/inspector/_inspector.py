"""The Inspector of `executorch.devtools`."""

import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from etscope.devtools.etrecord._etrecord import ETRecord, as_record
from etscope.devtools.inspector._inspector_utils import TimeScale
from etscope.devtools.inspector.blocks import BlockMaker, node_key
from etscope.devtools.inspector.events import Event, EventBlock, PerfData, frame_of
from etscope.errors import UsageError
from etscope.etrecord.record import EDGE_GRAPH
from etscope.files import atomic
from etscope.inspector import inspector as native
from etscope.inspector.attribution.sites import Site
from etscope.inspector.inspector import profile_of
from etscope.visualization.formats import to_delimited
from etscope.visualization.terminal import table_text

__all__ = ["Event", "EventBlock", "Inspector", "PerfData", "TimeScale"]
_NOT_PRINTED = ["raw", "delegate_debug_identifier", "stack_traces", "module_hierarchy", "debug_data"]


class Inspector:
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
        source, target = (TimeScale(getattr(each, "value", each)) for each in (source_time_scale, target_time_scale))
        if (source is TimeScale.CYCLES) != (target is TimeScale.CYCLES):
            raise UsageError(
                "Inspector", "cycles cannot be scaled to or from time", "Set both time scales to cycles, or neither."
            )
        if (etdump_path is None) == (etdump_data is None):
            raise UsageError("Inspector", "it needs exactly one trace", "Pass either etdump_path or etdump_data.")
        if not reference_graph_name.startswith("edge_dialect"):
            raise UsageError("reference_graph_name", "events are always linked to the edge graph", "Leave it out.")
        record = None if etrecord is None else as_record(etrecord)
        self._etrecord = None if record is None else ETRecord(record)
        self._native = native.Inspector.open(
            etdump_data if etdump_path is None else etdump_path,
            etrecord=record._blob if record else None,
            debug_buffer=debug_buffer_path,
        )
        self._maker = BlockMaker(
            profile_of(self._native).timings, source, target, delegate_metadata_parser, delegate_time_scale_converter
        )

    @cached_property
    def _blocks(self) -> list[tuple[EventBlock, list[Site | None], int]]:
        blocks = self._maker.blocks()
        expected = self._etrecord._reference_outputs if self._etrecord else None
        for block, sites, _ in blocks if isinstance(expected, dict) else ():
            cases = expected.get(next((site.method for site in sites if site), "forward")) or []  # type: ignore[union-attr]
            case = block.bundled_input_index or 0
            block.reference_output = cases[max(case, 0)] if 0 <= case < len(cases) or len(cases) == 1 else None
        return blocks

    @cached_property
    def event_blocks(self) -> list[EventBlock]:
        return [block for block, _, _ in self._blocks]

    def to_dataframe(self, include_units: bool = True, include_delegate_debug_data: bool = False) -> pd.DataFrame:
        return frame_of(self.event_blocks, include_units, include_delegate_debug_data)

    def _printable(self, include_units: bool, include_delegate_debug_data: bool) -> pd.DataFrame:
        table = self.to_dataframe(include_units, include_delegate_debug_data).drop(columns=_NOT_PRINTED)
        return table[table["event_name"] != "OPERATOR_CALL"].reset_index(drop=True)

    def print_data_tabular(
        self, file: Any = None, include_units: bool = True, include_delegate_debug_data: bool = False
    ) -> None:
        table = self._printable(include_units, include_delegate_debug_data)
        (file or sys.stdout).write(table_text(table.drop(columns="start_time")))

    def save_data_to_tsv(
        self, file: Any, include_units: bool = True, include_delegate_debug_data: bool = False
    ) -> None:
        text = to_delimited(self._printable(include_units, include_delegate_debug_data).reset_index(names=""), "\t")
        if hasattr(file, "write"):
            file.write(text)
        else:
            atomic.write(file, text)

    def find_total_for_module(self, module_name: str) -> float:
        """The mean time per run in a module, named by whole parts of its path or by its `nn_module_stack` key."""

        def is_inside(hierarchy: dict[str, tuple[str, str]]) -> bool:
            return any(
                module_name in (key, key.partition("@")[0]) or f".{module_name}." in f".{path}."
                for key, (path, _) in hierarchy.items()
            )

        totals: dict[str, float] = {}
        runs: dict[str, int] = {}
        for block, sites, count in self._blocks:
            for method in {site.method for site in sites if site}:
                runs[method] = runs.get(method, 0) + count
            for event, site in zip(block.events, sites, strict=True):
                if (
                    site
                    and event.perf_data
                    and site.kind != "framework"
                    and site.layer.module is not None
                    and site.is_additive
                ):
                    hierarchies = [
                        each or {}
                        for name, each in event.module_hierarchy.items()
                        if not site.nodes or name == node_key(site.nodes[0])
                    ]
                    if f".{module_name}." in f".{site.layer.module}." or (
                        hierarchies and all(map(is_inside, hierarchies))
                    ):
                        totals[site.method] = totals.get(site.method, 0.0) + sum(event.perf_data.raw)
        return float(sum(total / runs[method] for method, total in totals.items()))

    def get_exported_program(self, graph: str | None = None) -> Any:
        if self._etrecord is None:
            return None
        return self._etrecord.edge_dialect_program if graph is None else self._etrecord.graph_map.get(graph)

    def calculate_numeric_gap(
        self, distance: Any, disable_debug_handle_valdiation: bool = False, reference_graph: str | None = None
    ) -> pd.DataFrame:
        from etscope.devtools.inspector.numeric_gap import numeric_gap

        return numeric_gap(self, distance, reference_graph)
