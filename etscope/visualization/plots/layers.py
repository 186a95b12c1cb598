"""The costliest layers, as bars."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from etscope.inspector.time.labels import call_label
from etscope.support.frames import records
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import main_part, part_title, require_drawable, unit_label

_GROUPINGS = ("module", "op", "source", "backend")
_ROW_INCHES = 0.25


def plot_layers(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 15) -> Axes:
    """Draw the rows that cost most in a typical run of the costliest method, and return the Axes.

    Args:
        table: `Inspector.table()`, by event, module, op, source or backend; or `Inspector.layers()`.
        ax: Where to draw; by default in a new figure.
        top: The most rows to draw.
    """
    require_drawable(table, ["typical_time", "typical_share"], "Inspector.table()")
    ax = style.axes(ax, style.height_for(min(top, len(table)), _ROW_INCHES))
    part = main_part(table, "typical_time")
    rows = records(part[part["typical_time"] > 0].nlargest(top, "typical_time"))
    if "kind" in table:  # Only the table by event has one.
        row_is = "layer"
        names = _event_labels(rows, table[table["method"] == part["method"].iloc[0]])
        style.legend_of_kinds(ax, {row["kind"] for row in rows})
    else:
        row_is = next(name for name in _GROUPINGS if name in table)
        names = [_group_label(row[row_is], row.get("holds")) for row in rows]
    times = [row["typical_time"] for row in rows]
    shares = [row["typical_share"] or 0 for row in rows]
    colours = [style.KINDS.get(row.get("kind", ""), style.BLUE) for row in rows]

    bars = ax.barh(range(len(rows)), times, color=colours)
    ax.bar_label(bars, [f"{share:.1%}" for share in shares], padding=3, fontsize=style.SMALL_FONT)
    style.name_rows(ax, names)
    ax.set(xlabel=f"self time in a typical run ({unit_label(part.iloc[0], table)})", ylabel=row_is)
    ax.margins(x=0.1)
    style.title(ax, f"Top {len(rows)} of {len(part):,} in {part_title(part)}: {sum(shares):.0%} of the time", table)
    return ax


def _event_labels(rows: list[dict[str, Any]], events: pd.DataFrame) -> list[str]:
    """With no record, a call that logs no kernels has only its place to tell it from the others."""
    with_kernels = set(events.loc[events["kind"] == "kernel", "instruction"])
    names = []
    for row in rows:
        is_bare = row["kind"] == "delegate" and row["instruction"] not in with_kernels and not row.get("holds")
        names.append(call_label(row["instruction"]) if is_bare else style.layer_label(row))
    return names


def _group_label(name: str | None, holds: str | None) -> str:
    return style.call_with_layers(name, holds) if name and holds else style.label(name)
