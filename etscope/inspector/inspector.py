"""The Inspector: the public face of a Profile. Each method hands over to one analysis."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pandas as pd

from etscope.extensions.extensions import Extensions
from etscope.files.atomic import PathLike
from etscope.files.blob import Source, Sources
from etscope.inspector.attribution.captured import tensor_table
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.layers import layer_table
from etscope.inspector.memory.tables import memory_table
from etscope.inspector.numerics.request import Request
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.budgets import check_budgets
from etscope.inspector.saving import save_profile
from etscope.inspector.time.graph import graph_table
from etscope.inspector.time.modules import rows_inside
from etscope.inspector.time.roofline import roofline_table
from etscope.inspector.time.samples import sample_table
from etscope.inspector.time.summary import summarise
from etscope.inspector.time.tables import time_table
from etscope.inspector.time.timeline import timeline_table
from etscope.inspector.triage.tables import delegation_table, triage

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from etscope.visualization.report.writing import Report

_REPR_WIDTH = 120


class Inspector:
    """One capture, and every question that can be asked of it. Make one with `Inspector.open` or `etscope.profile`.

    Each table is a pandas DataFrame, with its notes in `table.attrs["notes"]`.
    """

    def __init__(self, profile: Profile) -> None:
        self._profile = profile

    @classmethod
    def open(
        cls,
        capture: Source,
        *,
        etrecord: Source | None = None,
        pte: Source | None = None,
        data: Sources | None = None,
        bundle: Source | None = None,
        debug_buffer: Source | None = None,
        run_methods: str | Sequence[str] | None = None,
        phases: str | Sequence[str] | None = None,
        ticks: str | None = None,
        clock_hz: float | None = None,
        salvage: bool = False,
        extensions: Extensions | None = None,
    ) -> "Inspector":
        """Open a capture. A file is a path or bytes, and one that is named wins over the folder's.

        Args:
            capture: A folder, a zip, a trace, a console log, or a program alone.
            etrecord: The ETRecord, which gives rows their layers.
            pte: The program.
            data: The external weights: a .ptd file, or a list of them.
            bundle: A bundled program, for its program and its inputs.
            debug_buffer: The tensors that the trace captured.
            run_methods: Each run's method, such as "prefill,decode*", where the instructions cannot tell.
            phases: Each run's phase, such as "prefill,decode*". Constant methods take no label.
            ticks: What the trace's clock counts: "ns", "us", "ms", "s" or "cycles".
            clock_hz: The rate at which cycles become time.
            salvage: Keep the intact runs of a damaged trace.
            extensions: Your own operators and backends, for numerics to replay and for their events.
        """
        return cls(
            open_profile(
                capture,
                etrecord=etrecord,
                pte=pte,
                data=data,
                bundle=bundle,
                debug_buffer=debug_buffer,
                run_methods=run_methods,
                phases=phases,
                ticks=ticks,
                clock_hz=clock_hz,
                salvage=salvage,
                extensions=extensions,
            )
        )

    @property
    def methods(self) -> list[str]:
        """The methods that ran, in order of first appearance."""
        return list(self._profile.timings.methods)

    @property
    def phases(self) -> list[str]:
        """The phases that runs are in, such as "prefill" and "decode"; empty for most models."""
        return list(self._profile.phases.names)

    @property
    def notes(self) -> list[str]:
        """What a reader must know to trust the timings."""
        return self._profile.notes

    def table(
        self,
        by: str = "event",
        *,
        method: str | None = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        module: str | None = None,
        top: int | None = None,
        unit: str = "ms",
        group: str | Sequence[str] = (),
    ) -> pd.DataFrame:
        """Where the time goes. Events, ops, modules, sources and backends come costliest first.

        Args:
            by: What a row is: "event", "op", "module", "source", "backend", "method", "phase", "run" or "span".
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            module: Only what lies inside this module; `*` stands for one part of a name, as in "layers.*.mlp".
            top: Only this many of the costliest rows, for each method, phase and clock. By "method", "phase", "run"
                or "span", this many in all.
            unit: "ns", "us", "ms" or "s".
            group: Patterns such as "layers.*", whose modules are merged. For `by="module"`.
        """
        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return time_table(self._profile, by, selection, module=module, top=top, unit=unit, group=group).to_frame()

    def layers(
        self,
        *,
        method: str | None = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        module: str | None = None,
        unit: str = "ms",
    ) -> pd.DataFrame:
        """Each layer once, the costliest first, with its time, its memory and, if there are tensors, its error.

        Args:
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            module: Only what lies inside this module; `*` stands for one part of a name, as in "layers.*.mlp".
            unit: "ns", "us", "ms" or "s".
        """
        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return rows_inside(layer_table(self._profile, selection, unit), module).to_frame()

    def samples(
        self,
        *,
        method: str | None = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        module: str | None = None,
        unit: str = "ms",
    ) -> pd.DataFrame:
        """Each event's time in each run. On one clock, a run's rows add up to its time.

        Args:
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            module: Only what lies inside this module; `*` stands for one part of a name, as in "layers.*.mlp".
            unit: "ns", "us", "ms" or "s".
        """
        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return sample_table(self._profile, selection, module=module, unit=unit).to_frame()

    def triage(
        self, *, method: str | None = None, phase: str | None = None, select: str | None = None, warmup: int = 0
    ) -> pd.DataFrame:
        """What to fix, most costly first. With no trace: what is not delegated, and why.

        Args:
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
        """
        if self._profile.timings_if_any:
            self._profile.require_running_clock()
        return triage(self._profile, Selection(method=method, phase=phase, select=select, warmup=warmup)).to_frame()

    def delegation(
        self, *, method: str | None = None, phase: str | None = None, select: str | None = None, warmup: int = 0
    ) -> pd.DataFrame:
        """Each op's count and typical time inside and outside delegates.

        Args:
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
        """
        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return delegation_table(self._profile, selection).to_frame()

    def memory(self, by: str = "tensor", *, method: str | None = None, module: str | None = None) -> pd.DataFrame:
        """Where the memory goes.

        Args:
            by: The plan by "tensor" or "arena"; the totals of weights, state and activations by "kind"; "weights" by
                module; or the trace's "allocation" events.
            method: Only this method. Allocation events name none, so all of them are listed.
            module: Only what lies inside this module; `*` stands for one part of a name, as in "layers.*.mlp".
        """
        return rows_inside(memory_table(self._profile, by, method), module).to_frame()

    def roofline(
        self,
        *,
        method: str | None = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        module: str | None = None,
    ) -> pd.DataFrame:
        """Work and speed of each convolution and matrix product.

        Args:
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            module: Only what lies inside this module; `*` stands for one part of a name, as in "layers.*.mlp".
        """
        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return rows_inside(roofline_table(self._profile, selection), module).to_frame()

    def timeline(
        self,
        run: int | None = None,
        *,
        method: str | None = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        unit: str = "ms",
    ) -> pd.DataFrame:
        """Every event of one run, with its start and duration.

        Args:
            run: The run's number; by default a median one of those that the next four choose.
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            unit: "ns", "us", "ms" or "s".
        """
        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return timeline_table(self._profile, run, selection, unit=unit).to_frame().reset_index(drop=True)

    def graph(self, *, phase: str | None = None, select: str | None = None, warmup: int = 0) -> pd.DataFrame:
        """Each node with the nodes that feed it, its time and its backend.

        Args:
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
        """
        return graph_table(self._profile, Selection(phase=phase, select=select, warmup=warmup)).to_frame()

    def tensors(self, run: int | None = None) -> pd.DataFrame:
        """The values that a run captured.

        A tensor in the `value` column is a TensorData: its bytes are read only when `.numpy()` is used.

        Args:
            run: The run's number; by default the first that captured any.
        """
        return tensor_table(self._profile, run).to_frame()

    def numerics(
        self,
        *,
        run: int | None = None,
        method: str | None = None,
        module: str | None = None,
        inputs: Any = None,
        outputs: Any = None,
        min_snr_db: float | Mapping[str, float] | None = None,
        metrics: Mapping[str, Callable[[Any, Any], float]] | None = None,
    ) -> pd.DataFrame:
        """Compare the runtime's tensors with the record's graph, in running order.

        `attrs` has `verdict`, `evidence`, `cause`, `coverage`, `first_divergence` and `first_non_finite`.

        Args:
            run: The run to check; by default each method's first, and the outputs of all whose inputs are known.
            method: Only this method.
            module: Only the rows inside this module. The verdict is still that of the whole.
            inputs: A tensor, a tuple or dict of them, a list of tuples for several runs, or files that hold them:
                .npz, .npy, .pt, or raw bytes with a file for each input.
            outputs: What an application saved, in any of those forms.
            min_snr_db: One threshold, or one for each of "float", "half", "bfloat16" and "quantized".
            metrics: Functions of (runtime, reference) torch tensors, each of which adds a column.
        """
        from etscope.inspector.numerics.analysis import numerics

        request = Request(
            run=run, method=method, inputs=inputs, outputs=outputs, min_snr_db=min_snr_db, metrics=metrics or {}
        )
        return rows_inside(numerics(self._profile, request), module).to_frame()

    def compare_values(
        self, node: str | None = None, *, run: int | None = None, method: str | None = None, inputs: Any = None
    ) -> pd.DataFrame:
        """A sample of one tensor's `reference` and `runtime` values.

        Args:
            node: A name from the `node` column of `numerics`; by default the first divergence, or else the output.
            run: The run; by default each method's first.
            method: Only this method.
            inputs: The run's inputs, as `numerics` takes them.
        """
        from etscope.inspector.numerics.analysis import sampled_values

        return sampled_values(self._profile, Request(run=run, method=method, inputs=inputs, sampled=node)).to_frame()

    def quantization_error(
        self, *, method: str | None = None, inputs: Any = None, float_etrecord: Source | None = None
    ) -> pd.DataFrame:
        """The layers of a quantized graph, by the harm that quantizing each does to the output.

        Args:
            method: Only this method.
            inputs: As `numerics` takes them; by default the capture's or the record's.
            float_etrecord: The float model's record, for the weights that the quantized one has lost.
        """
        from etscope.inspector.quantization.harm import quantization_error

        return quantization_error(self._profile, method, inputs, float_etrecord).to_frame()

    def check(
        self, budgets: Any = "pyproject.toml", *, phase: str | None = None, select: str | None = None
    ) -> pd.DataFrame:
        """Each limit and what was measured; `attrs["verdict"]` is "passed" or "failed".

        Args:
            budgets: A TOML file, a dict that is one budget, or a list of such dicts.
            phase: Only this phase's runs, and the budgets that apply to it.
            select: Only these runs, by number, such as "1:50".
        """
        return check_budgets(self._profile, budgets, Selection(phase=phase, select=select)).to_frame()

    def plot(
        self,
        kind: str = "layers",
        ax: "Axes | None" = None,
        *,
        method: str | None = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        module: str | None = None,
        run: int | None = None,
        top: int | None = None,
    ) -> "Axes":
        """Draw one of the plots, and return its Axes.

        Args:
            kind: "layers", "icicle", "timeline", "latency", "distribution", "roofline", "memory", "errors" or "values".
            ax: Where to draw; by default in a new figure.
            method: Only this method's runs.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            module: Only what lies inside this module, for "layers" and "icicle".
            run: The run, for "timeline", "errors" and "values".
            top: The most rows, for "layers".
        """
        from etscope.visualization.plots.kinds import draw, result_to_plot

        selection = Selection(method=method, phase=phase, select=select, warmup=warmup)
        return draw(kind, result_to_plot(self._profile, kind, selection, run, module).to_frame(), ax, top=top)

    def report(
        self,
        *,
        baseline: Any = None,
        phase: str | None = None,
        select: str | None = None,
        warmup: int = 0,
        values: bool = False,
    ) -> "Report":
        """The whole interactive report, which a notebook shows inline. Its `html` is the page.

        Args:
            baseline: Any side of `etscope.diff`, to compare with.
            phase: Only this phase's runs.
            select: Only these runs, by number, such as "1:50" or "0,5:10".
            warmup: Drop the first runs of each method and phase in each process.
            values: Add a sample of one tensor; otherwise the page has no tensor values.
        """
        from etscope.visualization.report.writing import report_of

        return report_of(self._profile, baseline, Selection(phase=phase, select=select, warmup=warmup), values=values)

    def save(self, folder: PathLike, *, force: bool = False) -> None:
        """Write the capture, with its units and notes, so that it opens again with the same results.

        Args:
            folder: Where to write it. It replaces only an earlier capture that etscope wrote.
            force: Also replace a file that etscope did not write, or that has changed since.
        """
        save_profile(self._profile, folder, force=force)

    def __repr__(self) -> str:
        if self._profile.capture.trace is None:
            return f"<Inspector of {self._profile.capture.name}, with no trace: memory(), graph() and numerics() work>"
        from etscope.visualization.summary import summary_text

        return summary_text(summarise(self._profile), _REPR_WIDTH)

    def _repr_html_(self) -> str | None:
        if self._profile.capture.trace is None:
            return None
        from etscope.visualization.summary import summary_html

        return summary_html(summarise(self._profile))


def profile_of(inspector: Inspector) -> Profile:
    """Unwrap an Inspector, for public functions that take one."""
    return inspector._profile  # noqa: SLF001
