"""Where the time goes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import PercentFormatter

from etscope.errors import UsageError
from etscope.support.frames import records
from etscope.visualization import module_tree
from etscope.visualization.plots import style
from etscope.visualization.text import number


def plot_layers(table: pd.DataFrame, ax: Axes | None = None, *, top: int = 15) -> Axes:
    """The costliest rows of `table(by=...)` for event, module, op, source or backend."""
    ax = style.prepare(ax, table, ["self_time", "share"], "Inspector.table()", 1.3 + 0.25 * min(top, len(table)))
    part = style.main_part(table, "self_time")
    rows = records(part[part["self_time"] > 0].nlargest(top, "self_time"))
    key = next(name for name in ("module", "op", "source", "backend") if name in table)
    names = [
        style.label(row[key])
        if "kind" not in row
        else style.label(" ".join(filter(None, [row["module"], f"[{row['op'] or row['name']}]"])), 58)
        for row in rows
    ]
    bars = ax.barh(
        range(len(rows)),
        [row["self_time"] for row in rows],
        color=[style.KINDS.get(row.get("kind", ""), style.BLUE) for row in rows],
    )
    ax.bar_label(bars, [f"{row['share'] or 0:.1%}" for row in rows], padding=3, fontsize=8)
    ax.set_yticks(range(len(rows)), names, fontsize=8)
    ax.set(
        ylim=(len(rows) - 0.4, -0.6),
        xlabel=f"self time per run ({part['unit'].iloc[0]})",
        ylabel="layer" if "kind" in table else key,
    )
    ax.margins(x=0.1)
    style.title(
        ax,
        f"Top {len(rows)} of {len(part):,} in {style.label(part['method'].iloc[0])}: "
        f"{sum(row['share'] or 0 for row in rows):.0%} of the time",
    )
    if "kind" in table:
        style.legend(
            ax, {kind: colour for kind, colour in style.KINDS.items() if any(row["kind"] == kind for row in rows)}
        )
    return ax


def plot_icicle(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Each module under its parent, as wide as its total time. Takes `table("module")`."""
    ax = style.prepare(ax, table, ["module", "total_time", "total_share"], 'Inspector.table("module")')
    rows = records(style.main_part(table, "self_time"))
    whole, own = sum(row["self_time"] for row in rows), {row["module"]: row for row in rows}
    spans = [span for span in module_tree.icicle(rows) if span.width > whole / 2000]
    if not spans:
        raise UsageError("plot", "no time has a module", "Pass the ETRecord.")
    shades = ScalarMappable(
        Normalize(0, max(own[span.module]["share"] for span in spans) or 1),
        LinearSegmentedColormap.from_list("", ["#FBE6C5", "#EE7A2B"]),
    )
    style.boxes(
        ax,
        [(span.start, span.depth - 0.5, span.width, 1) for span in spans],
        shades.to_rgba(np.array([own[span.module]["share"] for span in spans])),
    )
    for span in spans:
        name = module_tree.own_name(span.module)
        style.label_box(
            ax, span.start, span.depth, span.width, whole * 1.1, [f"{name} {own[span.module]['total_share']:.0%}", name]
        )
    depth = max(span.depth for span in spans)
    ax.set(
        xlim=(0, whole),
        ylim=(depth + 0.5, -0.5),
        yticks=range(depth + 1),
        xlabel=f"time per run, with submodules ({rows[0]['unit']})",
        ylabel="module depth",
    )
    ax.figure.colorbar(shades, ax=ax, label="share in the module itself", format=PercentFormatter(1), pad=0.01)
    style.title(ax, f"Modules of {style.label(rows[0]['method'])}")
    return ax


def plot_timeline(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """One run's instructions and kernels, above the modules that they belong to. Takes `timeline()`."""
    ax = style.prepare(ax, table, ["start", "duration", "level"], "Inspector.timeline()")
    rows = records(style.main_part(table, "duration"))
    work = [
        row
        for row in rows
        if row["level"] in ("operator", "kernel")
        or (row["level"] == "instruction" and row["name"] != "OPERATOR_CALL")
        or row["kind"] == "operator"
    ]
    spans = module_tree.along_timeline(
        [row for row in work if row["level"] != "instruction" or row["kind"] != "framework"]
    )
    whole, lanes = max(row["start"] + row["duration"] for row in rows), [int(row["level"] == "kernel") for row in work]
    wide = [row["duration"] > whole / 300 for row in work]
    for edged in (False, True):
        chosen = [(row, lane) for row, lane, flag in zip(work, lanes, wide, strict=True) if flag == edged]
        style.boxes(
            ax,
            [(row["start"], lane - 0.45, row["duration"], 0.9) for row, lane in chosen],
            [style.KINDS[row["kind"]] for row, _ in chosen],
            edged,
        )
    for row, lane in zip(work, lanes, strict=True):
        style.label_box(
            ax,
            row["start"],
            lane,
            row["duration"],
            whole * 1.15,
            [row["op"] or row["backend"] or row["name"]],
            "white" if lane else "black",
        )
    spans = [span for span in spans if span.depth < 7 and span.width > whole / 1000]
    style.boxes(ax, [(span.start, span.depth + 1.55, span.width, 0.9) for span in spans], "#CFE8DF")
    for span in spans:
        style.label_box(
            ax,
            span.start,
            span.depth + 2,
            span.width,
            whole * 1.15,
            [module_tree.own_name(span.module), span.module.rpartition(".")[2]],
        )
    names = [
        "instructions",
        "in delegates",
        *(f"module depth {depth + 1}" for depth in range(max((span.depth + 1 for span in spans), default=0))),
    ]
    ax.set_yticks(range(len(names)), names, fontsize=8)
    ax.set(xlim=(0, whole or 1), ylim=(len(names) - 0.5, -0.5), xlabel=f"time since the run began ({rows[0]['unit']})")
    style.legend(ax, {kind: colour for kind, colour in style.KINDS.items() if any(row["kind"] == kind for row in work)})
    style.title(ax, f"Run {rows[0]['run']} of {style.label(rows[0]['method'])}")
    return ax


def plot_roofline(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Speed against arithmetic intensity, under the best that any of this model's layers reaches.

    Takes `roofline()`.
    """
    ax = style.prepare(ax, table, ["flops_per_byte", "gflops"], "Inspector.roofline()")
    peak, bandwidth = table["gflops"].max(), table["gb_per_second"].max()
    for (op, rows), colour, marker in zip(table.groupby("op"), style.SERIES, "os^Dv*", strict=False):
        ax.scatter(
            rows["flops_per_byte"],
            rows["gflops"],
            14 + 160 * rows["share"] / table["share"].max(),
            colour,
            marker=marker,
            alpha=0.6,
            linewidths=0,
            label=style.label(op),
        )
    x = np.geomspace(table["flops_per_byte"].min() / 1.5, table["flops_per_byte"].max() * 1.5, 200)
    ax.plot(
        x,
        np.minimum(peak, bandwidth * x),
        color="black",
        linewidth=1,
        label=f"this model's best:\n{number(peak)} GFLOP/s,\n{number(bandwidth)} GB/s",
    )
    lost = table["share"] * (1 - table["gflops"] / np.minimum(peak, bandwidth * table["flops_per_byte"]))
    for row in records(table.loc[[lost.idxmax()]]):
        right = row["flops_per_byte"] > np.sqrt(x[0] * x[-1])
        ax.annotate(
            style.label(row["module"], 40),
            (row["flops_per_byte"], row["gflops"]),
            (-14 if right else 14, -22),
            textcoords="offset points",
            fontsize=8,
            ha="right" if right else "left",
            arrowprops={"arrowstyle": "-", "linewidth": 0.5},
        )
    ax.set(
        xscale="log",
        yscale="log",
        xlabel="arithmetic intensity (FLOP per byte)",
        ylabel="speed (GFLOP/s)",
        ylim=(table["gflops"].min() / 1.8, peak * 1.4),
    )
    style.plain_log_ticks(ax.xaxis, ax.yaxis)
    ax.grid(alpha=0.25, which="both")
    style.legend(ax)
    style.title(ax, "Roofline (area shows share of time)")
    return ax
