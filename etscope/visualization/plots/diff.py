"""Two versions, layer by layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import on_first_clock, require_drawable, unit_label

_COLOUR_OF_VERDICT = {"regression": style.RED, "added": style.RED, "improvement": style.GREEN}
_LEGEND = {"before": style.GREY, "after": style.BLUE, "after, slower": style.RED, "after, faster": style.GREEN}
_ROW_INCHES = 0.32
_BAR_HEIGHT = 0.38
_FURTHEST = 1.5  # Times the longest bar. One wide interval must not shrink all the bars to specks.
_BAR_OFFSET = 0.2  # From the middle of the row that two bars share.


def plot_diff(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 12) -> Axes:
    """Draw the time before and after of the layers that moved most, and return the Axes.

    Args:
        table: `etscope.diff(...).rows`. Only the rows on the first row's clock, and in its phase, are drawn.
        ax: Where to draw; by default in a new figure.
        top: The most layers to draw.
    """
    require_drawable(table, ["base_time", "new_time", "verdict"], "etscope.diff(...).rows")
    ax = style.axes(ax, style.height_for(min(top, len(table)), _ROW_INCHES))
    rows = records(_largest_changes(table, top))
    positions = np.arange(len(rows))
    before = [row["base_time"] or 0 for row in rows]
    after = [row["new_time"] or 0 for row in rows]
    colours = [_COLOUR_OF_VERDICT.get(row["verdict"], style.BLUE) for row in rows]

    ax.barh(positions - _BAR_OFFSET, before, _BAR_HEIGHT, color=style.GREY)
    ends = np.array([_interval(row) for row in rows]).T.clip(max=_FURTHEST * max(*before, *after))
    style.bars_with_intervals(
        ax, positions + _BAR_OFFSET, after, ends, _BAR_HEIGHT, colours, [_change_text(row) for row in rows]
    )
    style.name_rows(ax, [style.layer_label(row) for row in rows])
    ax.set(xlabel=f"typical time ({unit_label(rows[0], table)}), with the 95% interval of the change", ylabel="layer")
    ax.margins(x=0.3)
    drawn = {style.GREY, *colours}
    style.legend(ax, {name: colour for name, colour in _LEGEND.items() if colour in drawn})
    in_phase = f", in {style.label(rows[0]['phase'])}" if rows[0].get("phase") else ""
    style.title(ax, f"Before and after{in_phase}: {table.attrs.get('verdict', '')}", table)
    return ax


def _largest_changes(table: pd.DataFrame, top: int) -> pd.DataFrame:
    """Return the `top` rows that moved most, in the table's order."""
    rows = on_first_clock(table)
    if "phase" in rows:
        phases = rows["phase"].fillna("")
        rows = rows[phases == phases.iloc[0]]
    change = rows["new_time"].fillna(0) - rows["base_time"].fillna(0)
    return rows.loc[sorted(change.abs().nlargest(top).index)]


def _interval(row: Mapping[str, Any]) -> tuple[float, float]:
    if row["ratio"] is None:
        return row["new_time"] or 0, row["new_time"] or 0
    return row["base_time"] * row["ratio_low"], row["base_time"] * row["ratio_high"]


def _change_text(row: Mapping[str, Any]) -> str:
    words = []
    if row["ratio"] is not None:
        words.append(f"{row['ratio'] - 1:+.0%}")
    if row["verdict"] != "unchanged":
        words.append(row["verdict"])
    return " ".join(words)
