"""How runs differ."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.visualization.plots import style
from etscope.visualization.plots.tables import require_drawable
from etscope.visualization.text import number

_MARKERS = "os^Dv"
_CROWDED_RUNS = 100  # More points than this overlap, so they are drawn small and faint.
_FEWEST_FOR_TREND = 9  # With fewer, the window of the moving median covers most of the runs.
_NARROWEST_WINDOW = 5
_WINDOWS_ACROSS = 20
_OUTLIER_RATIO = 8  # On a linear axis, a run this many times the median would flatten the others.
_WIDE_RATIO = 4  # Likewise for a histogram, between the slowest run and the fastest.
_FEWEST_BIN_EDGES = 10
_MOST_BIN_EDGES = 70
_PERCENTILE_LINES = {50: "-", 90: "--"}


def plot_latency(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each run's time, in order, and return the Axes.

    Args:
        table: `Inspector.table("run")`. Each method has its own colour.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["run", "total_time"], 'Inspector.table("run")')
    ax = style.axes(ax)
    for (method, runs), colour, marker in zip(
        table.groupby("method", sort=False), cycle(style.SERIES), cycle(_MARKERS)
    ):
        _draw_runs(ax, runs, name=style.label(method), colour=colour, marker=marker)
    ax.set(xlabel="run", ylabel=_latency_label(table))
    times = table["total_time"]
    if times.min() > 0 and times.max() > _OUTLIER_RATIO * times.median():
        ax.set_yscale("log")
        style.plain_log_ticks(ax.yaxis)
    else:
        ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", alpha=style.GRID_ALPHA)
    style.legend(ax)
    style.title(ax, "Latency per run")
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
        table: `Inspector.table("run")`. Each method has its own colour.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["run", "total_time"], 'Inspector.table("run")')
    ax = style.axes(ax)
    times = table["total_time"]
    logarithmic = times.min() > 0 and times.max() > _WIDE_RATIO * times.min()
    edges = _bin_edges(times, logarithmic)
    for (method, runs), colour in zip(table.groupby("method", sort=False), cycle(style.SERIES)):
        ax.hist(runs["total_time"], edges, color=colour, alpha=0.75, label=style.label(method))
        for percentile, dashes in _PERCENTILE_LINES.items():
            time = np.percentile(runs["total_time"], percentile)
            ax.axvline(time, color="black", linestyle=dashes, linewidth=1, label=f"p{percentile} {number(time)}")
    ax.set(xlabel=_latency_label(table), ylabel="runs")
    if logarithmic:
        ax.set_xscale("log")
        style.plain_log_ticks(ax.xaxis)
    ax.locator_params(axis="y", integer=True)
    style.legend(ax)
    style.title(ax, f"Latency over {len(table):,} runs")
    return ax


def _bin_edges(times: pd.Series, logarithmic: bool) -> list[float]:
    count = int(np.clip(3 * np.sqrt(len(times)), _FEWEST_BIN_EDGES, _MOST_BIN_EDGES))
    # A little wider than the times, so that the bins have a width even if the times are all equal.
    low = times.min() * 0.99
    high = times.max() * 1.01 or 1
    spaced = np.geomspace if logarithmic else np.linspace
    return spaced(low, high, count).tolist()


def _latency_label(table: pd.DataFrame) -> str:
    return f"latency ({table['unit'].iloc[0]})"
