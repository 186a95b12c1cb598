"""What the plots share: a colour-blind safe palette (Okabe and Ito's), axes, and labels that fit."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator, NullFormatter

from etscope.errors import UsageError
from etscope.visualization.text import clip, printable

BLUE, ORANGE, GREEN, RED, SKY, PURPLE, GREY = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#D55E00",
    "#56B4E9",
    "#CC79A7",
    "#A8A8A8",
)
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, RED)
KINDS = {"kernel": BLUE, "delegate": SKY, "operator": ORANGE, "framework": GREY}
_CHARACTER_INCHES = 0.068  # At 8 points.


def prepare(ax: Axes | None, table: pd.DataFrame, columns: Sequence[str], source: str, height: float = 4.2) -> Axes:
    if not set(columns) <= set(table.columns):
        raise UsageError(
            "plot", f"the table lacks the column {min(set(columns) - set(table.columns))}", f"Pass {source}."
        )
    if table.empty:
        raise UsageError(
            "plot",
            "there is nothing to draw",
            " ".join(table.attrs.get("notes", ())) or f"Check that {source} has rows.",
        )
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(9, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def label(text: Any, width: int = 46) -> str:
    """Text from a file, which matplotlib must not read as a formula."""
    shown = "(no module)" if text is None else printable(str(text)) or "(root)"
    return clip(shown, width, keep_end=True).replace("$", r"\$")


def title(ax: Axes, text: str) -> None:
    ax.set_title(text, loc="left", fontsize=11, fontweight="bold")


def legend(ax: Axes, colours: dict[str, str] | None = None) -> None:
    handles = (
        [Patch(color=colour, label=name) for name, colour in colours.items()]
        if colours
        else ax.get_legend_handles_labels()[0]
    )
    ax.legend(handles=handles, loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)


def plain_log_ticks(*axes: Axis) -> None:
    for axis in axes:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 500 * low else (1,)))
        axis.set_major_formatter(lambda value, _: f"{value:g}")
        axis.set_minor_formatter(NullFormatter())


def main_part(table: pd.DataFrame, weight: str) -> pd.DataFrame:
    """The rows of the method with the most `weight`, on the clock that has its layers."""
    rows = table[table["method"] == table.groupby("method")[weight].sum().idxmax()]
    if "clock" not in rows:
        return rows
    placed = rows[rows["module"].notna()] if "module" in rows and rows["module"].notna().any() else rows
    return rows[rows["clock"] == placed["clock"].value_counts().idxmax()]


def boxes(ax: Axes, rectangles: Sequence[tuple[float, float, float, float]], colours: Any, edges: bool = True) -> None:
    """(x, y, width, height), drawn as one collection so that thousands are quick."""
    corners = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h in rectangles]
    ax.add_collection(
        PolyCollection(corners, facecolors=colours, edgecolors="white" if edges else colours, linewidths=0.4)
    )


def label_box(
    ax: Axes, x: float, y: float, width: float, whole: float, texts: Sequence[str], colour: str = "black"
) -> None:
    """Write the first of `texts` that fits."""
    room = int(width / (whole or 1) * ax.bbox.width / ax.figure.dpi / _CHARACTER_INCHES) - 1
    if fitting := next((text for text in texts if len(text) <= room), None):
        ax.text(x + width / 2, y, label(fitting, 200), ha="center", va="center", fontsize=8, color=colour, clip_on=True)
