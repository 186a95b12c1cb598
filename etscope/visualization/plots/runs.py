"""How runs differ."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import cycle
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.units import NANOSECONDS
from etscope.support.wording import counted, number
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import part_names, require_drawable
from etscope.visualization.text import clock_name

_MARKERS = "os^Dv"
_CROWDED_RUNS = 100  # More points than this overlap, so they are drawn small and faint.
_FEWEST_FOR_TREND = 9  # With fewer, the window of the moving median covers most of the runs.
_NARROWEST_WINDOW = 5
_WINDOWS_ACROSS = 20
_OUTLIER_RATIO = 8  # On a linear axis, a run this many times the median would flatten the others.
_WIDE_RATIO = 4  # Likewise for a histogram, between the slowest run and the fastest.
_FEWEST_BIN_EDGES = 10
_MOST_BIN_EDGES = 70
_HEADROOM = 1.1  # Cycles hardly vary, and would all lie on the top edge.
_PERCENTILE_LINES = {50: "-", 90: "--"}


@dataclass(frozen=True, kw_only=True)
class _Scale:
    """What is drawn against one axis."""

    label: str
    series: dict[str, pd.DataFrame]  # By name in the legend, each with `run` and `total_time`.
    names_clocks: bool
    outlined: Collection[str] = ()  # The host's series, which would hide the work's.

    @property
    def times(self) -> pd.Series:
        return pd.concat([runs["total_time"] for runs in self.series.values()])


def plot_latency(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each run's time, in order, and return the Axes.

    Args:
        table: `Inspector.table("run")`. Each method and phase has its own colour, on each clock.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["run", "total_time"], 'Inspector.table("run")')
    ax = style.axes(ax)
    styles = zip(cycle(style.SERIES), cycle(_MARKERS))
    axes: list[Axes] = []
    for scale in _scales(table):
        twin = ax.twinx() if axes else ax
        axes.append(twin)
        for (name, runs), (colour, marker) in zip(scale.series.items(), styles, strict=False):
            _draw_runs(twin, runs, name=name, colour=colour, marker=marker)
        twin.set(ylabel=scale.label)
        times = scale.times
        if times.min() > 0 and times.max() > _OUTLIER_RATIO * times.median():
            twin.set_yscale("log")
            style.plain_log_ticks(twin.yaxis)
        else:
            twin.set_ylim(0, _HEADROOM * times.max() if scale.names_clocks else None)
    ax.set(xlabel="run")
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", alpha=style.GRID_ALPHA)
    style.shared_legend(axes)
    style.title(ax, "Latency per run", table)
    return ax


def _draw_runs(ax: Axes, runs: pd.DataFrame, *, name: str, colour: str, marker: str) -> None:
    crowded = len(runs) > _CROWDED_RUNS
    size = 2.5 if crowded else 4
    alpha = 0.45 if crowded else 1
    ax.plot(runs["run"], runs["total_time"], marker, color=colour, markersize=size, alpha=alpha, label=name)
    if len(runs) >= _FEWEST_FOR_TREND:
        window = max(_NARROWEST_WINDOW, len(runs) // _WINDOWS_ACROSS)
        trend = runs["total_time"].rolling(window, center=True, min_periods=1).median()
        ax.plot(runs["run"], trend, color="black" if crowded else colour, linewidth=1.2, label="moving median")


def plot_distribution(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a histogram of run times, with the median and the 90th percentile, and return the Axes.

    Args:
        table: `Inspector.table("run")`. Each method and phase has its own colour, on each clock.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["run", "total_time"], 'Inspector.table("run")')
    ax = style.axes(ax)
    colours = cycle(style.SERIES)
    axes: list[Axes] = []
    for scale in _scales(table):
        twin = ax.twiny() if axes else ax
        axes.append(twin)
        _draw_histograms(twin, scale, colours)
    ax.set(ylabel="runs")
    ax.locator_params(axis="y", integer=True)
    style.shared_legend(axes)
    style.title(ax, f"Latency over {counted(len(table), 'run')}", table)
    return ax


def _draw_histograms(ax: Axes, scale: _Scale, colours: Iterator[str]) -> None:
    times = scale.times
    logarithmic = times.min() > 0 and times.max() > _WIDE_RATIO * times.min()
    edges = _bin_edges(times, logarithmic)
    for (name, runs), colour in zip(scale.series.items(), colours, strict=False):
        histtype: Literal["step", "bar"] = "step" if name in scale.outlined else "bar"
        ax.hist(runs["total_time"], edges, color=colour, alpha=0.75, label=name, histtype=histtype)
        line_colour = colour if scale.names_clocks else "black"
        for percentile, dashes in _PERCENTILE_LINES.items():
            time = np.percentile(runs["total_time"], percentile)
            ax.axvline(time, color=line_colour, linestyle=dashes, linewidth=1, label=f"p{percentile} {number(time)}")
    ax.set(xlabel=scale.label)
    if logarithmic:
        ax.set_xscale("log")
        style.plain_log_ticks(ax.xaxis)


def _bin_edges(times: pd.Series, logarithmic: bool) -> list[float]:
    count = int(np.clip(3 * np.sqrt(len(times)), _FEWEST_BIN_EDGES, _MOST_BIN_EDGES))
    # The bins reach a little beyond the times, so that they have a width even if the times are all equal.
    low = times.min() * 0.99
    high = times.max() * 1.01 or 1
    spaced = np.geomspace if logarithmic else np.linspace
    return spaced(low, high, count).tolist()


def _scales(table: pd.DataFrame) -> list[_Scale]:
    """A delegate's clock comes first if it holds the work. The host's shares its axis if both are in seconds."""
    host_unit = table["unit"].iloc[0]
    table = table.assign(method=part_names(table))
    if "work_time" not in table:
        series = {style.label(method): runs for method, runs in table.groupby("method", sort=False)}
        return [_Scale(label=f"latency ({host_unit})", series=series, names_clocks=False)]
    by_axis: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
    for (method, clock, unit), runs in table.groupby(["method", "work_clock", "work_unit"], sort=False):
        series = by_axis[_axis_label(str(unit), str(clock))]
        series[style.label(f"{method} on {clock_name(str(clock))}")] = runs.assign(total_time=runs["work_time"])
    on_host = {
        style.label(f"{method} on {clock_name(HOST_CLOCK)}"): runs
        for method, runs in table.groupby("method", sort=False)
    }
    by_axis[_axis_label(host_unit, HOST_CLOCK)] |= on_host
    return [
        _Scale(label=label, series=series, names_clocks=True, outlined=list(on_host))
        for label, series in by_axis.items()
    ]


def _axis_label(unit: str, clock: str) -> str:
    """Seconds are the same on every clock, and cycles are not."""
    if unit in NANOSECONDS:
        return f"time per run ({unit})"
    return f"time per run ({style.label(f'{unit} on {clock_name(clock)}')})"
