"""Speed against arithmetic intensity."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.support.wording import number
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import on_first_clock, require_drawable
from etscope.visualization.text import clock_name

_MARKERS = "os^Dv*"
_SMALLEST_AREA = 14  # In square points; the costliest layer's marker has the next added.
_AREA_OF_LARGEST_SHARE = 160
_ROOF_OVERHANG = 1.5  # The line goes beyond the outermost layers by this factor.
_ROOF_POINTS = 200


def plot_roofline(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each layer's speed against its arithmetic intensity, and return the Axes.

    The roof is the best that any of this model's layers reaches, not the hardware's peak.

    Args:
        table: `Inspector.roofline()`. Only the rows on its first clock are drawn.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["flops_per_byte", "gflops"], "Inspector.roofline()")
    speeds = table.filter(["gflops", "flops_per_cycle"])
    table = table[(speeds > 0).any(axis="columns")]  # A layer whose real sizes are unknown has none.
    require_drawable(table, [], "Inspector.roofline()")
    ax = style.axes(ax)
    clock = table["clock"].iloc[0] if "clock" in table else None
    table = on_first_clock(table)
    speed_unit, bandwidth_unit = "GFLOP/s", "GB/s"
    if table["gflops"].isna().all():  # Cycles whose rate is unknown make the same picture.
        speed_unit, bandwidth_unit = "FLOP/cycle", "bytes/cycle"
        table = table.assign(gflops=table["flops_per_cycle"], gb_per_second=table["bytes"] / table["self_time"])
    _draw_layers(ax, table)
    _draw_roof(ax, table, speed_unit, bandwidth_unit)
    _name_the_most_wasteful(ax, table)
    ax.set(xscale="log", xlabel="arithmetic intensity (FLOP per byte)")
    on_clock = f" on {style.label(clock_name(clock))}" if clock else ""
    ax.set(yscale="log", ylabel=f"speed ({speed_unit}{on_clock})")
    ax.set_ylim(table["gflops"].min() / 1.8, table["gflops"].max() * 1.4)
    style.plain_log_ticks(ax.xaxis)
    style.plain_log_ticks(ax.yaxis)
    ax.grid(alpha=style.GRID_ALPHA, which="both")
    style.legend(ax)
    style.title(ax, "Roofline (area shows share of time)", table)
    return ax


def _draw_layers(ax: Axes, table: pd.DataFrame) -> None:
    series = table["op"]
    if "phase" in table:
        series = series.where(table["phase"].isna(), series + " (" + table["phase"] + ")")
    for (op, rows), colour, marker in zip(table.groupby(series), cycle(style.SERIES), cycle(_MARKERS), strict=False):
        areas = _SMALLEST_AREA + _AREA_OF_LARGEST_SHARE * rows["share"] / table["share"].max()
        ax.scatter(
            rows["flops_per_byte"],
            rows["gflops"],
            s=areas,
            c=colour,
            marker=marker,
            alpha=0.6,
            linewidths=0,
            label=style.label(op),
        )


def _roof_at(intensities: Any, table: pd.DataFrame) -> Any:
    return np.minimum(table["gflops"].max(), table["gb_per_second"].max() * intensities)


def _draw_roof(ax: Axes, table: pd.DataFrame, speed_unit: str, bandwidth_unit: str) -> None:
    left = table["flops_per_byte"].min() / _ROOF_OVERHANG
    right = table["flops_per_byte"].max() * _ROOF_OVERHANG
    intensities = np.geomspace(left, right, _ROOF_POINTS)
    speed = number(table["gflops"].max())
    bandwidth = number(table["gb_per_second"].max())
    name = f"this model's best:\n{speed} {speed_unit},\n{bandwidth} {bandwidth_unit}"
    ax.plot(intensities, _roof_at(intensities, table), color="black", linewidth=1, label=name)


def _name_the_most_wasteful(ax: Axes, table: pd.DataFrame) -> None:
    """Label the layer that would save the most time by reaching the roof."""
    intensities = table["flops_per_byte"]
    wasted_share = table["share"] * (1 - table["gflops"] / _roof_at(intensities, table))
    row = records(table.loc[[wasted_share.idxmax()]])[0]
    middle = np.sqrt(intensities.min() * intensities.max())
    on_the_right = row["flops_per_byte"] > middle
    ax.annotate(
        style.label(row["module"], width=40),
        xy=(row["flops_per_byte"], row["gflops"]),
        xytext=(-14 if on_the_right else 14, -22),
        textcoords="offset points",
        fontsize=style.SMALL_FONT,
        ha="right" if on_the_right else "left",
        arrowprops={"arrowstyle": "-", "linewidth": 0.5},
    )
