"""Where the numbers go wrong."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.visualization.plots import style
from etscope.visualization.plots.tables import require_drawable

# An SNR may be infinite either way, and still needs a place on the axis.
_EXACT_DB = 170
_WORST_DB = -10
_ROOM_FOR_LABEL_DB = 12
_CROWDED_ROWS = 300  # From here on, points would overlap unless they are small.


def plot_errors(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw the accumulated error along the model, and each op's own, and return the Axes.

    Args:
        table: `Inspector.numerics()` or `Inspector.quantization_error()`.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["snr_db", "local_snr_db"], "Inspector.numerics()")
    ax = style.axes(ax)
    positions = np.arange(len(table))
    size = 4 if len(table) < _CROWDED_ROWS else 2
    ax.plot(positions, _on_axis(table["snr_db"]), color=style.ORANGE, linewidth=1.2, label="accumulated")
    ax.plot(positions, _on_axis(table["local_snr_db"]), "o", color=style.BLUE, markersize=size, label="the op's own")
    if "threshold_db" in table and table["threshold_db"].notna().any():
        thresholds = table["threshold_db"]
        ax.plot(positions, thresholds, ":", drawstyle="steps-mid", color="black", linewidth=0.8, label="threshold")
    if "status" in table:
        _mark_divergences(ax, table)
        ax.set_xlabel("checked tensor, in running order")
    else:
        ax.set_xlabel("layer, most harmful first")

    ax.set_ylabel(f"signal to noise (dB; {_EXACT_DB} stands for exact)")
    ax.set_ylim(bottom=_WORST_DB - _ROOM_FOR_LABEL_DB)
    ax.locator_params(axis="x", integer=True)
    ax.grid(axis="y", alpha=style.GRID_ALPHA)
    style.legend(ax)
    title = "Error by layer"
    if "verdict" in table.attrs:
        title += f": {table.attrs['verdict']}"
    style.title(ax, title)
    return ax


def _on_axis(snr_db: pd.Series) -> np.ndarray:
    return snr_db.clip(_WORST_DB, _EXACT_DB).to_numpy()


def _mark_divergences(ax: Axes, table: pd.DataFrame) -> None:
    """Put a cross on each divergence, and a name on the first."""
    diverged = np.flatnonzero(table["status"] == "diverged")
    if len(diverged) == 0:
        return
    own_snr = _on_axis(table["local_snr_db"])
    ax.plot(diverged, own_snr[diverged], "X", color=style.RED, markersize=9, label="diverged")
    first = diverged[0]
    row = table.iloc[first]
    on_the_right = first > len(table) / 2
    ax.annotate(
        style.label(f"{row['module'] or ''} [{row['op']}]", width=56),
        xy=(first, own_snr[first]),
        xytext=(-9 if on_the_right else 9, -12),
        textcoords="offset points",
        fontsize=9,
        ha="right" if on_the_right else "left",
    )


def plot_values(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw one tensor's runtime values against the reference's, and return the Axes.

    Args:
        table: `Inspector.compare_values()`.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["reference", "runtime"], "Inspector.compare_values()")
    ax = style.axes(ax)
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
        # This draws nothing, and only adds a line to the legend.
        ax.plot([], [], " ", label=f"{len(table) - len(finite):,} not finite")
    ax.set(xlabel="reference value", ylabel="runtime value")
    ax.grid(alpha=style.GRID_ALPHA)
    style.legend(ax)
    title = "Runtime against reference"
    row = table.attrs.get("row")
    if row:
        title += f": {style.label(row['module'])} [{style.label(row['op'])}]"
    style.title(ax, title)
    return ax
