"""Where the numbers go wrong."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.visualization.plots import style

_EXACT_DB, _WORST_DB = 170, -10


def plot_errors(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Accumulated and own error along the model. Takes `numerics()` or `quantization_error()`."""
    ax = style.prepare(ax, table, ["snr_db", "local_snr_db"], "Inspector.numerics()")
    x, size = np.arange(len(table)), 4 if len(table) < 300 else 2
    total, own = (table[name].clip(_WORST_DB, _EXACT_DB).to_numpy() for name in ("snr_db", "local_snr_db"))
    ax.plot(x, total, color=style.ORANGE, linewidth=1.2, label="accumulated")
    ax.plot(x, own, "o", color=style.BLUE, markersize=size, label="the op's own")
    if "threshold_db" in table and table["threshold_db"].notna().any():
        ax.plot(
            x,
            table["threshold_db"],
            drawstyle="steps-mid",
            color="black",
            linewidth=0.8,
            linestyle=":",
            label="threshold",
        )
    if "status" in table and len(wrong := np.flatnonzero(table["status"] == "diverged")):
        ax.plot(wrong, own[wrong], "X", color=style.RED, markersize=9, label="diverged")
        right, row = wrong[0] > len(table) / 2, table.iloc[wrong[0]]
        ax.annotate(
            style.label(f"{row['module'] or ''} [{row['op']}]", 56),
            (wrong[0], own[wrong[0]]),
            (-9 if right else 9, -12),
            textcoords="offset points",
            fontsize=9,
            ha="right" if right else "left",
        )
    ax.set(
        xlabel="checked tensor, in running order" if "status" in table else "layer, most harmful first",
        ylabel=f"signal to noise (dB; {_EXACT_DB} stands for exact)",
        ylim=(_WORST_DB - 12, None),
    )
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", alpha=0.25)
    style.legend(ax)
    style.title(ax, "Error by layer" + (f": {table.attrs['verdict']}" if "verdict" in table.attrs else ""))
    return ax


def plot_values(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """One tensor's runtime values against the reference's. Takes `compare_values()`."""
    ax = style.prepare(ax, table, ["reference", "runtime"], "Inspector.compare_values()")
    finite = table[np.isfinite(table).all(axis=1)]
    ax.axline((0, 0), slope=1, color="black", linewidth=0.8, label="equal")
    ax.plot(
        finite["reference"],
        finite["runtime"],
        "o",
        color=style.BLUE,
        markersize=3,
        alpha=0.5,
        markeredgewidth=0,
        label=f"{len(finite):,} elements",
    )
    if len(finite) < len(table):
        ax.plot([], [], " ", label=f"{len(table) - len(finite):,} not finite")
    ax.set(xlabel="reference value", ylabel="runtime value")
    ax.grid(alpha=0.25)
    style.legend(ax)
    row = table.attrs.get("row", {})
    style.title(
        ax, "Runtime against reference" + (f": {style.label(row['module'])} [{style.label(row['op'])}]" if row else "")
    )
    return ax
