"""Each module under its parent."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import PercentFormatter

from etscope.errors import UsageError
from etscope.inspector.time.labels import briefly
from etscope.support.frames import records
from etscope.visualization import module_tree
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import main_part, part_title, require_drawable, unit_label

_THINNEST_SHARE = 1 / 2000  # Less than a pixel.
_PALE_TO_ORANGE = LinearSegmentedColormap.from_list("", ["#FBE6C5", "#EE7A2B"])
_GAPS = "The gap under a module is its own time. Grey is of no module, such as the runtime's own work"
_ROOM_FOR_COLOUR_BAR = 1.1  # It narrows the axes after the labels have been fitted.


def plot_icicle(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each module under its parent, as wide as its total time in a typical run, and return the Axes.

    Args:
        table: `Inspector.table("module")`. Of several methods, the costliest is drawn.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["module", "typical_total_time"], 'Inspector.table("module")')
    part = main_part(table, "typical_time")
    if part["module"].isna().all():
        raise UsageError("plot", "no time has a module", "Pass the ETRecord.")
    rows = records(part)
    row_of = {module_tree.NO_MODULE if row["module"] is None else row["module"]: row for row in rows}
    total = sum(row["typical_time"] for row in rows) or 1
    whole = total / (sum(row["typical_share"] for row in rows) or 1)  # The table may be of one module.
    spans = module_tree.icicle({module: row["typical_total_time"] for module, row in row_of.items()})
    spans = [span for span in spans if span.width > total * _THINNEST_SHARE]

    ax = style.axes(ax)
    own_shares = np.array([row_of[span.module]["typical_share"] for span in spans])
    shades = ScalarMappable(Normalize(0, own_shares.max(initial=0) or 1), _PALE_TO_ORANGE)
    boxes = [style.PlotBox(x=span.start, y=span.depth - 0.5, width=span.width, height=1) for span in spans]
    colours = [
        style.GREY if span.module == module_tree.NO_MODULE else shades.to_rgba(share)
        for span, share in zip(spans, own_shares, strict=True)
    ]
    style.draw_boxes(ax, boxes, colours)
    for span, box in zip(spans, boxes, strict=True):
        name = module_tree.own_name(span.module)
        with_share = f"{name} {span.width / whole:.0%}"
        holds = row_of[span.module].get("holds")
        with_layers = [f"{with_share}: {briefly(holds)}"] if holds else []
        style.label_box(ax, box, [*with_layers, with_share, name], axis_length=total * _ROOM_FOR_COLOUR_BAR)

    deepest = max((span.depth for span in spans), default=0)
    ax.set(xlim=(0, total), xlabel=f"time in a typical run ({unit_label(rows[0], table)})\n{_GAPS}")
    ax.set(ylim=(deepest + 0.5, -0.5), yticks=range(deepest + 1), ylabel="module depth")
    ax.figure.colorbar(shades, ax=ax, label="share in the module itself", format=PercentFormatter(1), pad=0.01)
    style.title(ax, f"Modules of {part_title(part)}", table)
    return ax
