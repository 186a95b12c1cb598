"""What the plots share: a colour-blind safe palette (Okabe and Ito's), axes, legends, and labels that fit."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from etscope.inspector.time.labels import briefly, call_label
from etscope.support.notes import leads
from etscope.visualization.text import clip, printable

BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
SKY = "#56B4E9"
PURPLE = "#CC79A7"
GREY = "#A8A8A8"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED)
KINDS = {"kernel": BLUE, "delegate": SKY, "operator": ORANGE, "framework": GREY}
SMALL_FONT = 8
GRID_ALPHA = 0.25

_WIDTH_INCHES = 9
_HEIGHT_INCHES = 4.2
_TITLE_AND_AXIS_INCHES = 1.3
_CHARACTER_INCHES = 0.068  # In the small font.
_LABEL_CHARACTERS = 46
_LAYER_CHARACTERS = 58  # A layer's label has its op as well.
_BEYOND_RIGHT_AXIS = 1.1  # In widths of the axes.
_WIDE_LOG_RANGE = 500  # Over a range this wide, ticks between the powers of ten would crowd each other.


@dataclass(frozen=True, kw_only=True)
class PlotBox:
    """A rectangle, in the units of the axes."""

    x: float
    y: float
    width: float
    height: float

    @property
    def corners(self) -> list[tuple[float, float]]:
        right = self.x + self.width
        top = self.y + self.height
        return [(self.x, self.y), (right, self.y), (right, top), (self.x, top)]


def axes(ax: Axes | None, height: float = _HEIGHT_INCHES) -> Axes:
    """Style and return the caller's Axes, or those of a new figure."""
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=(_WIDTH_INCHES, height), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def height_for(rows: int, row_inches: float) -> float:
    return _TITLE_AND_AXIS_INCHES + row_inches * rows


def label(text: Any, width: int = _LABEL_CHARACTERS) -> str:
    """Clip and escape text from a file, which matplotlib must not read as a formula."""
    if text is None:
        return "(no module)"
    shown = printable(str(text)) or "(root)"
    return clip(shown, width, keep_end=True).replace("$", r"\$")


def layer_label(row: Mapping[str, Any]) -> str:
    """Return `module [op]` for a row of events or of a diff."""
    if row.get("holds"):
        return call_with_layers(call_label(row["instruction"]), row["holds"])
    op = f"[{row['op'] or row['name']}]"
    text = f"{row['module']} {op}" if row["module"] else op
    return label(text, _LAYER_CHARACTERS)


def call_with_layers(name: str, holds: str) -> str:
    """Label an opaque delegate call, above the layers that it holds."""
    return f"{label(name)}\n{label(briefly(holds), _LAYER_CHARACTERS)}"


def bars_with_intervals(
    ax: Axes, positions: Any, lengths: Any, ends: Any, height: float, colours: Sequence[str], texts: Sequence[str]
) -> None:
    """Draw horizontal bars. `ends` holds the intervals' low ends, and then their high ends."""
    low, high = np.asarray(ends, float)
    reach = np.nan_to_num([lengths - low, high - lengths]).clip(min=0)
    bars = ax.barh(positions, lengths, height, color=colours, xerr=reach, error_kw={"elinewidth": 0.9, "capsize": 2})
    ax.bar_label(bars, texts, padding=3, fontsize=SMALL_FONT)


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Label horizontal bars, with the first at the top."""
    ax.set_yticks(range(len(names)), names, fontsize=SMALL_FONT)
    ax.set_ylim(len(names) - 0.4, -0.6)


def title(ax: Axes, text: str, table: pd.DataFrame | None = None) -> None:
    """Set the title, under any lead note of the table, which says whose times are drawn."""
    above = [] if table is None else leads(table.attrs.get("notes", ()))
    ax.set_title("\n".join([*above, text]), loc="left", fontsize=11, fontweight="bold")


def legend(ax: Axes, colours: Mapping[str, str] | None = None) -> None:
    """Draw a legend to the right: of `colours` by name, or else of whatever was drawn with a label."""
    handles, _ = ax.get_legend_handles_labels()
    if colours:
        handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=SMALL_FONT)


def shared_legend(twins: Sequence[Axes]) -> None:
    """Draw one legend for an Axes and its twins, clear of a second y axis."""
    handles = [handle for twin in twins for handle in twin.get_legend_handles_labels()[0]]
    has_right_axis = any(twin.yaxis.get_label_position() == "right" for twin in twins)
    corner = (_BEYOND_RIGHT_AXIS if has_right_axis else 1, 1)
    twins[0].legend(handles=handles, loc="upper left", bbox_to_anchor=corner, frameon=False, fontsize=SMALL_FONT)


def legend_of_kinds(ax: Axes, drawn: Collection[str]) -> None:
    legend(ax, {kind: colour for kind, colour in KINDS.items() if kind in drawn})


def plain_log_ticks(axis: Axis) -> None:
    """Label a log axis with numbers such as 0.2 and 50, in place of powers."""
    low, high = axis.get_view_interval()
    multiples = (1, 2, 5) if high < _WIDE_LOG_RANGE * low else (1,)
    axis.set_major_locator(LogLocator(subs=multiples))
    axis.set_major_formatter(lambda value, _: f"{value:g}")
    axis.set_minor_formatter(NullFormatter())


def draw_boxes(ax: Axes, boxes: Sequence[PlotBox], colours: Any, *, edges: bool = True) -> None:
    """Draw the boxes as one collection, so that thousands are quick."""
    corners = [box.corners for box in boxes]
    edge_colours = "white" if edges else colours
    ax.add_collection(PolyCollection(corners, facecolors=colours, edgecolors=edge_colours, linewidths=0.4))


def label_box(ax: Axes, box: PlotBox, texts: Sequence[str], *, axis_length: float, colour: str = "black") -> None:
    """Write the first of `texts` that fits in the box, on an x axis that runs from 0 to `axis_length`."""
    inches = box.width / (axis_length or 1) * ax.bbox.width / ax.figure.dpi
    room = int(inches / _CHARACTER_INCHES) - 1
    fitting = [text for text in texts if len(text) <= room]
    if fitting:
        x = box.x + box.width / 2
        y = box.y + box.height / 2
        text = label(fitting[0], room)
        ax.text(x, y, text, ha="center", va="center", fontsize=SMALL_FONT, color=colour, clip_on=True)
