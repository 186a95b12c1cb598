"""The costliest layers, as bars."""

import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import main_part, require_drawable

_GROUPINGS = ("module", "op", "source", "backend")
_ROW_INCHES = 0.25


def plot_layers(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 15) -> Axes:
    """Draw the costliest rows of the costliest method as bars, and return the Axes.

    Args:
        table: `Inspector.table()`, by event, module, op, source or backend.
        ax: Where to draw; by default in a new figure.
        top: The most rows to draw.
    """
    require_drawable(table, ["self_time", "share"], "Inspector.table()")
    ax = style.axes(ax, style.height_for(min(top, len(table)), _ROW_INCHES))
    part = main_part(table, "self_time")
    rows = records(part[part["self_time"] > 0].nlargest(top, "self_time"))
    if "kind" in table:  # Only the table by event has one.
        row_is = "layer"
        names = [style.layer_label(row) for row in rows]
        style.legend_of_kinds(ax, {row["kind"] for row in rows})
    else:
        row_is = next(name for name in _GROUPINGS if name in table)
        names = [style.label(row[row_is]) for row in rows]
    times = [row["self_time"] for row in rows]
    shares = [row["share"] or 0 for row in rows]
    colours = [style.KINDS.get(row.get("kind", ""), style.BLUE) for row in rows]

    bars = ax.barh(range(len(rows)), times, color=colours)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3, fontsize=style.SMALL_FONT)
    style.name_rows(ax, names)
    ax.set(xlabel=f"self time per run ({part['unit'].iloc[0]})", ylabel=row_is)
    ax.margins(x=0.1)
    method = style.label(part["method"].iloc[0])
    style.title(ax, f"Top {len(rows)} of {len(part):,} in {method}: {sum(shares):.0%} of the time")
    return ax
