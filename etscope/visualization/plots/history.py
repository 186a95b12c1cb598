"""Each measure by commit, with its steps."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from etscope.visualization.history import short_commit
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import require_drawable

_PANEL_INCHES = 1.7
_GAP = 0.12  # Of a panel's height.
_MEGABYTE = 1e6


def plot_history(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw a panel for each measure, with a line for each series and a mark at each step. Return the Axes around all.

    Args:
        table: What `etscope.history` returned.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["commit", "measure", "value", "series"], "etscope.history()")
    totals = table[table["name"].isna()] if "name" in table else table
    panels = list(totals.groupby(["measure", "unit"], sort=False))
    ax = style.axes(ax, style.height_for(len(panels), _PANEL_INCHES))
    ax.set_axis_off()
    commits = list(dict.fromkeys(totals["commit"]))
    place = {commit: number for number, commit in enumerate(commits)}
    for number, ((measure, unit), rows) in enumerate(panels):
        height = 1 / len(panels)
        panel = style.axes(ax.inset_axes((0, 1 - (number + 1) * height, 1, height * (1 - _GAP))))
        scale, shown_unit = (_MEGABYTE, "MB") if unit == "bytes" else (1, unit)
        for turn, (_, series) in enumerate(rows.groupby("series", sort=False)):
            colour = style.SERIES[turn % len(style.SERIES)]
            x = series["commit"].map(place)
            panel.plot(x, series["value"] / scale, ".-", color=colour, label=_name(series.iloc[0]))
        steps = [step for step in table.attrs.get("steps", ()) if step["series"] in set(rows["series"])]
        _mark(panel, steps, place)
        panel.set(ylabel=f"{measure} ({shown_unit})", xlim=(-0.5, len(commits) - 0.5))
        panel.set_ylim(0, 1.3 * rows["value"].max() / scale or 1)
        panel.grid(axis="y", alpha=style.GRID_ALPHA)
        ticks = [
            int(tick) for tick in MaxNLocator(8, integer=True).tick_values(0, len(commits)) if 0 <= tick < len(commits)
        ]
        names = [style.label(short_commit(commits[tick]), 12) if number == len(panels) - 1 else "" for tick in ticks]
        panel.set_xticks(ticks, names, fontsize=style.SMALL_FONT)
        style.legend(panel)
    style.title(ax, "By commit")
    return ax


def _name(row: pd.Series) -> str:
    parts = [row.get(column) for column in ("method", "phase", "input_shapes")]
    what = " ".join(str(part) for part in parts if not pd.isna(part)) or "program"
    return f"{style.label(what, 30)}\n{style.label(row['device'], 30)}"


def _mark(panel: Axes, steps: list[dict], place: dict[str, int]) -> None:
    """Draw one mark for each commit: the step of the whole, or else that of its first layer."""
    for commit, step in {step["commit"]: step for step in reversed(steps)}.items():
        layer = f" {step['module'] or step['name']}" if step["name"] else ""
        text = style.label(f"{short_commit(commit)}{layer} {step['ratio'] - 1:+.0%}")
        colour = style.RED if step["ratio"] > 1 else style.GREEN
        x = place[commit] - 0.5
        panel.axvline(x, color=colour, linewidth=0.8, linestyle="--")
        panel.text(
            x, 1, f" {text}", transform=panel.get_xaxis_transform(), va="top", fontsize=style.SMALL_FONT, color=colour
        )
