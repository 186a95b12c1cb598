"""The Inspector: one capture, and every question that can be asked of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from etscope.capture.opening import Capture, open_capture
from etscope.errors import UsageError
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.files.blob import Source
from etscope.inspector.attribution.captured import tensor_table
from etscope.inspector.attribution.delegates import host_ticks
from etscope.inspector.attribution.model import method_models
from etscope.inspector.attribution.notes import timing_notes
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units
from etscope.inspector.memory.tables import memory_table
from etscope.inspector.time import tables as time_tables
from etscope.inspector.time.graph import graph_table
from etscope.inspector.time.roofline import roofline_table, steady_state
from etscope.inspector.time.summary import Summary, summarise
from etscope.inspector.time.timeline import timeline_table, typical_run
from etscope.inspector.triage.tables import delegation_table, findings_table
from etscope.support.frames import records, with_notes
from etscope.support.garbage import gc_paused

GROUPINGS = ("event", "op", "module", "source", "backend", "method", "run", "span")


class Inspector:
    """Make one with `Inspector.open` or `etscope.profile`. Each table has its notes in `table.attrs["notes"]`."""

    def __init__(self, capture: Capture, units: Units, run_methods: str | Sequence[str] | None = None) -> None:
        self._capture, self._units, self._run_methods = capture, units, run_methods
        self._models = method_models(capture)
        self._last_events: tuple[tuple[str | None, int, str], pd.DataFrame] | None = None

    @classmethod
    @gc_paused()
    def open(
        cls,
        capture: Source,
        *,
        etrecord: Source | None = None,
        pte: Source | None = None,
        data: Source | None = None,
        bundle: Source | None = None,
        debug_buffer: Source | None = None,
        run_methods: str | Sequence[str] | None = None,
        ticks: str | None = None,
        clock_hz: float | None = None,
        salvage: bool = False,
    ) -> "Inspector":
        """Open a capture: a folder, a zip, a trace, a console log, or a program alone.

        Files that are named win over the folder's. `run_methods` names each run's method where the instructions
        cannot. `ticks` is what the trace's clock counts, and `clock_hz` turns cycles into time. `salvage` keeps the
        intact runs of a damaged trace.
        """
        opened = open_capture(
            capture, etrecord=etrecord, pte=pte, data=data, bundle=bundle, debug_buffer=debug_buffer, salvage=salvage
        )
        if opened.program is None:
            opened.require_trace()
        inspector = cls(opened, Units(ticks or host_ticks(opened) or opened.ticks, clock_hz), run_methods)
        if opened.trace is not None:
            _ = inspector._timings  # Files that do not belong together are refused here, not at first use.
        return inspector

    @cached_property
    def _timings(self) -> Timings:
        return Timings(self._capture, self._models, self._run_methods)

    @property
    def _timings_if_any(self) -> Timings | None:
        return self._timings if self._capture.trace is not None else None

    @property
    def methods(self) -> list[str]:
        """The methods that ran, in order of first appearance."""
        return list(self._timings.methods)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(timing_notes(self._timings, self._units)))

    @gc_paused()
    def table(
        self,
        by: str = "event",
        *,
        method: str | None = None,
        warmup: int = 0,
        top: int | None = None,
        unit: str = "ms",
        group: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Where the time goes, costliest first. `group` merges the modules that fit a pattern, such as `layers.*`."""
        if by not in GROUPINGS:
            raise UsageError("--by", f"{by} is not a grouping", f"Choose one of {', '.join(GROUPINGS)}.")
        if top is not None and top < 1:
            raise UsageError("--top", f"{top} rows is too few", "Give 1 or more.")
        if group and by != "module":
            raise UsageError("--group", "it merges modules", "Use it with --by module.")
        arguments = self._timings, self._timings.select(method, warmup), replace(self._units, wanted=unit)
        if by in ("method", "run", "span"):
            table = {"method": time_tables.by_method, "run": time_tables.by_run, "span": time_tables.by_span}[by](
                *arguments
            )
            if top is not None:
                table = table.nlargest(top, "mean_time" if by == "span" else "total_time").reset_index(drop=True)
            return with_notes(table, self.notes)
        table = self._events(method, warmup, unit)
        if by == "module":
            table = time_tables.by_module(table, [group] if isinstance(group, str) else group)
        elif by != "event":
            table = time_tables.by_column(table, by)
        return with_notes(time_tables.costliest_first(table, top), self.notes)

    @gc_paused()
    def triage(self, *, method: str | None = None, warmup: int = 0) -> pd.DataFrame:
        """What to fix, most costly first."""
        steady = steady_state(self._timings, self._timings.select(method, warmup))
        delegation = records(delegation_table(self._timings, steady, self._units))
        return with_notes(findings_table(self._timings, steady), self.notes, delegation=delegation)

    def delegation(self, *, method: str | None = None, warmup: int = 0) -> pd.DataFrame:
        """Each op's count and typical time inside and outside delegates."""
        steady = steady_state(self._timings, self._timings.select(method, warmup))
        return with_notes(delegation_table(self._timings, steady, self._units), self.notes)

    @gc_paused()
    def memory(self, by: str = "tensor", *, method: str | None = None) -> pd.DataFrame:
        """The memory plan by "tensor" or "arena"; "weights" by module; or the trace's "allocation" events."""
        return memory_table(self._capture, self._models, by, method)

    def roofline(self, *, method: str | None = None, warmup: int = 0) -> pd.DataFrame:
        """Work and speed of each convolution and matrix product."""
        return roofline_table(self._timings, self._timings.select(method, warmup), self._units)

    def timeline(
        self, run: int | None = None, *, method: str | None = None, warmup: int = 0, unit: str = "ms"
    ) -> pd.DataFrame:
        """Every event of one run, with its start and duration; by default a median run."""
        return self._timeline(run, method, warmup, unit).reset_index(drop=True)

    @gc_paused()
    def graph(self, *, warmup: int = 0) -> pd.DataFrame:
        """Each node with the nodes that feed it, its time and its backend."""
        if self._capture.program is None:
            self._capture.require_record("the graph")
        timings = self._timings_if_any
        return graph_table(
            list(self._models.values()),
            self._events(warmup=warmup) if timings else None,
            timings.sites if timings else [],
        )

    def tensors(self, run: int | None = None) -> pd.DataFrame:
        """The values that a run captured; by default the first run that captured any.

        A tensor in the `value` column is a TensorData: its bytes are read only when `.numpy()` is used.
        """
        return tensor_table(self._timings, self._first_captured_run() if run is None else run)

    def numerics(
        self,
        *,
        run: int | None = None,
        method: str | None = None,
        inputs: Source | None = None,
        outputs: Source | None = None,
        min_snr_db: float | Mapping[str, float] | None = None,
        metrics: Mapping[str, Callable[[Any, Any], float]] | None = None,
    ) -> pd.DataFrame:
        """Compare the runtime's tensors with the record's graph, in running order; by default each method's first run.

        `attrs` has `verdict`, `coverage`, `first_divergence` and `first_non_finite`. `inputs` and `outputs` are .npz
        files. `min_snr_db` is one threshold, or one for each of "float", "half", "bfloat16" and "quantized". Each of
        `metrics` takes (runtime, reference) torch tensors and adds a column.
        """
        from etscope.inspector.numerics.analysis import Request, numerics

        return numerics(
            self._capture,
            self._models,
            self._timings_if_any,
            Request(run, method, inputs, outputs, min_snr_db, metrics or {}),
        )

    def compare_values(
        self,
        node: str | None = None,
        *,
        run: int | None = None,
        method: str | None = None,
        inputs: Source | None = None,
    ) -> pd.DataFrame:
        """A sample of one tensor's `reference` and `runtime` values: a `node` of `numerics`, else the first divergence
        or the output.
        """
        from etscope.inspector.numerics.analysis import Request, sampled_values

        return sampled_values(
            self._capture, self._models, self._timings_if_any, Request(run, method, inputs, sampled=node)
        )

    def quantization_error(
        self, *, method: str | None = None, inputs: Source | None = None, float_etrecord: Source | None = None
    ) -> pd.DataFrame:
        """The layers of a quantized graph, by the harm that quantizing each does to the output."""
        from etscope.inspector.numerics.quantization import quantization_error

        return quantization_error(self._capture, self._models, method, inputs, float_etrecord)

    def check(self, budgets: Any = "pyproject.toml") -> pd.DataFrame:
        """Each limit and what was measured; `attrs["verdict"]` is "passed" or "failed".

        `budgets` is a TOML file or dicts.
        """
        from etscope.inspector.regression.budgets import check_budgets

        return check_budgets(self, budgets)

    def save(self, folder: PathLike) -> None:
        """Write the capture's files into a folder."""
        with atomic.filling(folder) as staging:
            for name, blob in self._capture.files.items():
                atomic.write(staging / name, [blob.data])

    def __repr__(self) -> str:
        if self._capture.trace is None:
            return f"<Inspector of {self._capture.name}, with no trace: memory(), graph() and numerics() work>"
        from etscope.visualization.terminal import summary_text

        return summary_text(self._summary(), 120)

    def _repr_html_(self) -> str | None:
        from etscope.visualization.notebook import summary_html

        return summary_html(self._summary()) if self._capture.trace is not None else None

    def _events(self, method: str | None = None, warmup: int = 0, unit: str = "ms") -> pd.DataFrame:
        """`by_event`'s table. The last one is kept, since a report asks for it several times."""
        if self._last_events is None or self._last_events[0] != (method, warmup, unit):
            table = time_tables.by_event(
                self._timings, self._timings.select(method, warmup), replace(self._units, wanted=unit)
            )
            self._last_events = (method, warmup, unit), table
        return self._last_events[1]

    def _timeline(self, run: int | None, method: str | None, warmup: int, unit: str) -> pd.DataFrame:
        """Indexed by site number."""
        chosen = typical_run(self._timings, self._timings.select(method, warmup)) if run is None else run
        return timeline_table(self._timings, chosen, replace(self._units, wanted=unit))

    def _first_captured_run(self) -> int:
        runs = self._timings.runs
        return next((run for run in range(len(runs)) if runs.values(run)), 0)

    @gc_paused()
    def _summary(self, *, method: str | None = None, warmup: int = 0, top: int = 10, unit: str = "ms") -> Summary:
        arguments = self._timings, self._timings.select(method, warmup), replace(self._units, wanted=unit)
        return summarise(
            self._capture.name, time_tables.by_method(*arguments), self._events(method, warmup, unit), top, self.notes
        )
