"""The settings of a sweep, side by side."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.support.wording import number
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import require_drawable

_ROW_INCHES = 0.34
_BAR_HEIGHT = 0.7
_LABEL_CHARACTERS = 60


def plot_bench(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each setting's steady time with its interval, and return the Axes.

    Args:
        table: `etscope.bench(...)`.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["setting", "steady_time"], "etscope.bench()")
    ax = style.axes(ax, style.height_for(len(table), _ROW_INCHES))
    rows = records(table)
    sizes, _ = pd.factorize(table["input_shapes"])
    colours = [style.SERIES[size % (len(style.SERIES) - 1)] for size in sizes]  # The last one is for what is wrong.
    colours = [style.RED if row["matches"] is False else colour for row, colour in zip(rows, colours, strict=True)]
    texts = [number(row["steady_time"]) + (" (wrong outputs)" if row["matches"] is False else "") for row in rows]
    ends = table["steady_low"], table["steady_high"]
    style.bars_with_intervals(
        ax, np.arange(len(rows)), table["steady_time"].to_numpy(), ends, _BAR_HEIGHT, colours, texts
    )
    style.name_rows(ax, [style.label(row["setting"], _LABEL_CHARACTERS) for row in rows])
    ax.set(xlabel=f"time per run ({rows[0]['unit']}), with its 95% interval")
    ax.margins(x=0.15)
    style.title(ax, "Steady time by setting", table)
    return ax
