"""How runs, and versions, differ."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.visualization.plots import style
from etscope.visualization.text import number


def plot_latency(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each run's time, in order. Takes `table("run")`."""
    ax = style.prepare(ax, table, ["run", "total_time"], 'Inspector.table("run")')
    for (method, rows), colour, marker in zip(table.groupby("method", sort=False), cycle(style.SERIES), cycle("os^Dv")):
        many = len(rows) > 100
        ax.plot(
            rows["run"],
            rows["total_time"],
            marker,
            color=colour,
            markersize=2.5 if many else 4,
            alpha=0.45 if many else 1,
            label=style.label(method),
        )
        if len(rows) > 8:
            ax.plot(
                rows["run"],
                rows["total_time"].rolling(max(5, len(rows) // 20), center=True, min_periods=1).median(),
                color="black" if many else colour,
                linewidth=1.2,
                label="moving median",
            )
    ax.set(xlabel="run", ylabel=f"latency ({table['unit'].iloc[0]})")
    if table["total_time"].min() > 0 and table["total_time"].max() > 8 * table["total_time"].median():
        ax.set_yscale("log")
        style.plain_log_ticks(ax.yaxis)
    else:
        ax.set_ylim(bottom=0)
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", alpha=0.25)
    style.legend(ax)
    style.title(ax, "Latency per run")
    return ax


def plot_distribution(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A histogram of run times, with the median and the 90th percentile. Takes `table("run")`."""
    ax = style.prepare(ax, table, ["run", "total_time"], 'Inspector.table("run")')
    low, high = table["total_time"].min(), table["total_time"].max()
    wide, count = low > 0 and high > 4 * low, int(np.clip(3 * np.sqrt(len(table)), 10, 70))
    bins = (np.geomspace if wide else np.linspace)(low * 0.99, high * 1.01 or 1, count)
    for (method, rows), colour in zip(table.groupby("method", sort=False), cycle(style.SERIES)):
        ax.hist(rows["total_time"], bins.tolist(), color=colour, alpha=0.75, label=style.label(method))
        for quantile, dashes in ((50, "-"), (90, "--")):
            value = np.percentile(rows["total_time"], quantile)
            ax.axvline(value, color="black", linestyle=dashes, linewidth=1, label=f"p{quantile} {number(value)}")
    ax.set(xlabel=f"latency ({table['unit'].iloc[0]})", ylabel="runs", xscale="log" if wide else "linear")
    style.plain_log_ticks(*[ax.xaxis] * bool(wide))
    ax.locator_params(axis="y", integer=True)
    style.legend(ax)
    style.title(ax, f"Latency over {len(table):,} runs")
    return ax


def plot_diff(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Before and after, for the layers that moved most. Takes `diff(...).rows`."""
    ax = style.prepare(
        ax, table, ["base_time", "new_time", "verdict"], "etscope.diff(...).rows", 1.3 + 0.32 * min(top, len(table))
    )
    part = table[table["unit"] == table["unit"].iloc[0]]
    rows = records(
        part.loc[sorted((part["new_time"].fillna(0) - part["base_time"].fillna(0)).abs().nlargest(top).index)]
    )
    colours, y = {"regression": style.RED, "added": style.RED, "improvement": style.GREEN}, np.arange(len(rows))
    ax.barh(y - 0.2, [row["base_time"] or 0 for row in rows], 0.38, color=style.GREY)
    bars = ax.barh(
        y + 0.2,
        [row["new_time"] or 0 for row in rows],
        0.38,
        color=[colours.get(row["verdict"], style.BLUE) for row in rows],
    )
    words = [
        " ".join(
            filter(
                None,
                [
                    f"{row['ratio'] - 1:+.0%}" if row["ratio"] is not None else "",
                    row["verdict"] * (row["verdict"] != "unchanged"),
                ],
            )
        )
        for row in rows
    ]
    ax.bar_label(bars, words, padding=3, fontsize=8)
    ax.set_yticks(
        y,
        [style.label(" ".join(filter(None, [row["module"], f"[{row['op'] or row['name']}]"])), 58) for row in rows],
        fontsize=8,
    )
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=f"time per run ({rows[0]['unit']})", ylabel="layer")
    ax.margins(x=0.3)
    shown = {colours.get(row["verdict"], style.BLUE) for row in rows}
    style.legend(
        ax,
        {"before": style.GREY}
        | {
            name: colour
            for name, colour in (("after", style.BLUE), ("after, slower", style.RED), ("after, faster", style.GREEN))
            if colour in shown
        },
    )
    style.title(ax, f"Before and after: {table.attrs.get('verdict', '')}")
    return ax
