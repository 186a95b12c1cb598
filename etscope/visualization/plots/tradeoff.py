"""Accuracy against time and against size, for each of `tune`'s candidates."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import require_drawable

_HEADROOM_DB = 10  # A float program is some 100 dB above the rest, and is drawn this far above them.
_FLOAT_DB = 90


def plot_tradeoff(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each candidate's accuracy against its time, and beside that against its size. Return the Axes around both.

    Args:
        table: What `etscope.tune` returned.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["candidate", "measured", "snr_db"], "etscope.tune()")
    ax = style.axes(ax)
    ax.set_axis_off()
    by_score = "score" in table
    floor = table.attrs.get("min_score" if by_score else "min_snr_db")
    accuracy = table["score" if by_score else "snr_db"].astype(float)
    if not by_score:
        rounded = accuracy[np.isfinite(accuracy) & (accuracy < _FLOAT_DB)]
        levels = [*rounded, floor or 0]
        accuracy = accuracy.clip(min(levels) - _HEADROOM_DB, max(levels) + _HEADROOM_DB)
    table = table.assign(y=accuracy, megabytes=table["bytes"] / 1e6)
    left = ax.inset_axes((0.0, 0.0, 0.47, 1.0))
    right = ax.inset_axes((0.53, 0.0, 0.47, 1.0), sharey=left)
    for panel, column, name in ((left, "time", "time (ms)"), (right, "megabytes", "size (MB)")):
        _draw(style.axes(panel), table, column, by_score=by_score)
        if floor is not None:
            panel.axhline(floor, color="black", linewidth=0.8, linestyle="--", label="floor")
        panel.set(xlabel=name, xlim=(0, table[column].max() * 1.15))
        panel.margins(y=0.12)
        panel.grid(alpha=style.GRID_ALPHA)
    left.set_ylabel("score" if by_score else "output SNR (dB)")
    right.legend(loc="lower right", frameon=False, fontsize=style.SMALL_FONT)
    style.title(ax, "Accuracy against time and size")
    return ax


def _draw(panel: Axes, table: pd.DataFrame, column: str, *, by_score: bool) -> None:
    measured, chosen = table["measured"].astype(bool), table["chosen"].astype(bool)
    for name, rows, look in (
        ("predicted", table[~measured], {"facecolors": "none", "edgecolors": style.GREY}),
        ("measured", table[measured & ~chosen], {"color": style.BLUE}),
        ("chosen", table[chosen], {"color": style.RED, "marker": "*", "s": 150}),
    ):
        if len(rows):
            panel.scatter(rows[column], rows["y"], label=name, zorder=3, **look)
    near = 0.04 * (np.ptp(table["y"]) or 1), 0.35 * table[column].max()
    placed: list[tuple[float, float]] = []
    for row in records(table[measured].sort_values("y", ascending=False)):
        x, y = row[column], row["y"]
        while any(abs(y - other_y) < near[0] and abs(x - other_x) < near[1] for other_x, other_y in placed):
            y -= near[0] / 4
        placed.append((x, y))
        is_clipped = not by_score and row["y"] != row["snr_db"]
        text = f"{row['candidate']} ({row['snr_db']:.0f} dB)" if is_clipped else row["candidate"]
        on_the_right = x > 0.6 * table[column].max()
        panel.annotate(
            style.label(text),
            (x, y),
            xytext=(-8 if on_the_right else 8, 0),
            textcoords="offset points",
            ha="right" if on_the_right else "left",
            va="center",
            bbox={"facecolor": "white", "edgecolor": "none", "pad": 1},
            fontsize=style.SMALL_FONT,
        )
