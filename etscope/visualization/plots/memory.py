"""The memory plan."""

import pandas as pd
from matplotlib.axes import Axes

from etscope.support.frames import records
from etscope.visualization.module_tree import own_name
from etscope.visualization.plots import style
from etscope.visualization.text import byte_size


def plot_memory(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each tensor of the largest arena, across its lifetime at its offset. Takes `memory()`."""
    ax = style.prepare(ax, table, ["arena", "offset", "at_peak"], "Inspector.memory()")
    ends = table["offset"] + table["bytes"]
    method, arena = table.loc[ends.idxmax(), ["method", "arena"]]
    rows, top = records(table[(table["method"] == method) & (table["arena"] == arena)]), int(ends.max())
    scale, unit = next(each for each in ((1e6, "MB"), (1e3, "kB"), (1, "bytes")) if top >= each[0] or each[0] == 1)
    last = max(row["last_instruction"] for row in rows) + 1
    rectangles = [
        (
            row["first_instruction"],
            row["offset"] / scale,
            row["last_instruction"] + 1 - row["first_instruction"],
            row["bytes"] / scale,
        )
        for row in rows
    ]
    style.boxes(ax, rectangles, [style.ORANGE if row["at_peak"] else style.SKY for row in rows], last < 150)
    for row, (x, y, width, height) in zip(rows, rectangles, strict=True):
        if height * scale > top / 22:
            name = row["module"] or row["op"] or row["role"]
            style.label_box(ax, x, y + height / 2, width, last * 1.2, [f"{name} {row['tensor']}", name, own_name(name)])
    ax.set(
        xlim=(0, last), ylim=(0, top / scale * 1.03 or 1), xlabel="instruction", ylabel=f"offset in the arena ({unit})"
    )
    ax.locator_params(axis="x", integer=True)
    facts = next(
        (each for each in table.attrs.get("arenas", ()) if (each["method"], each["arena"]) == (method, arena)), None
    )
    if facts:
        ax.axvline(facts["peak_instruction"] + 0.5, color="black", linewidth=0.8, linestyle="--")
    style.legend(ax, {"alive at the peak": style.ORANGE, "other tensors": style.SKY})
    style.title(
        ax,
        f"Arena {arena} of {style.label(method)}"
        + (
            f": {byte_size(facts['bytes'])} planned, {byte_size(facts['peak_bytes'])} alive at the peak"
            if facts
            else ""
        ),
    )
    return ax
