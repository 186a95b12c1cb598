"""The memory plan."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.support.wording import byte_size, counted, listed
from etscope.visualization.module_tree import own_name
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import require_drawable

_BYTES_IN = {"MB": 1e6, "kB": 1e3, "bytes": 1}
_CROWDED_INSTRUCTIONS = 150  # From here on, white edges would hide the short-lived tensors.
_LINES_OF_TEXT = 22  # About as many fit in the plot's height; a tensor that is lower than one gets no label.
_ROOM_FOR_LEGEND = 1.2  # It narrows the axes after the labels have been fitted.


def plot_memory(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw each tensor of the largest arena, across its lifetime and at its offset, and return the Axes.

    Args:
        table: `Inspector.memory()`.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["arena", "offset", "at_peak"], "Inspector.memory()")
    ax = style.axes(ax)
    ends = table["offset"] + table["bytes"]
    method, arena = table.loc[ends.idxmax(), ["method", "arena"]]
    tensors = records(table[(table["method"] == method) & (table["arena"] == arena)])
    tensors.sort(key=lambda tensor: tensor["at_peak"])  # A view must not hide the tensor that it lies on.
    arena_bytes = int(ends.max())
    unit = next((name for name, size in _BYTES_IN.items() if arena_bytes >= size), "bytes")
    instructions = max(tensor["last_instruction"] for tensor in tensors) + 1

    boxes = [_box(tensor, unit) for tensor in tensors]
    colours = [style.ORANGE if tensor["at_peak"] else style.SKY for tensor in tensors]
    style.draw_boxes(ax, boxes, colours, edges=instructions < _CROWDED_INSTRUCTIONS)
    for tensor, box in zip(tensors, boxes, strict=True):
        if tensor["bytes"] > arena_bytes / _LINES_OF_TEXT:
            style.label_box(ax, box, _names(tensor), axis_length=instructions * _ROOM_FOR_LEGEND)

    other_arenas = len(table[["method", "arena"]].drop_duplicates()) - 1
    left_out = ["the weights", "the tensors inside delegates"]
    if other_arenas:
        left_out.append(counted(other_arenas, "other arena"))
    ax.set(xlim=(0, instructions), xlabel=f"instruction\nNot drawn: {listed(left_out)}")
    ax.set(ylim=(0, arena_bytes / _BYTES_IN[unit] * 1.03 or 1), ylabel=f"offset in the arena ({unit})")
    ax.locator_params(axis="x", integer=True)
    title = f"Arena {arena} of {style.label(method)}"
    for facts in table.attrs.get("arenas", ()):
        if facts["method"] == method and facts["arena"] == arena:
            ax.axvline(facts["peak_instruction"] + 0.5, color="black", linewidth=0.8, linestyle="--")
            title += f": {byte_size(facts['bytes'])} planned, {byte_size(facts['peak_bytes'])} alive at the peak"
    style.legend(ax, {"alive at the peak": style.ORANGE, "other tensors": style.SKY})
    style.title(ax, title)
    return ax


def _box(tensor: Mapping[str, Any], unit: str) -> style.PlotBox:
    return style.PlotBox(
        x=tensor["first_instruction"],
        y=tensor["offset"] / _BYTES_IN[unit],
        width=tensor["last_instruction"] + 1 - tensor["first_instruction"],
        height=tensor["bytes"] / _BYTES_IN[unit],
    )


def _names(tensor: Mapping[str, Any]) -> list[str]:
    """Return the labels to try, longest first."""
    name = tensor["module"] or tensor["op"] or tensor["role"]
    return [f"{name} {tensor['tensor']}", name, own_name(name)]
