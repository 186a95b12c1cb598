"""One run, laid out in time."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.time.labels import briefly, call_label
from etscope.support.frames import records
from etscope.visualization import module_tree
from etscope.visualization.plots import style
from etscope.visualization.plots.tables import main_part, part_title, require_drawable, unit_label

_Event = Mapping[str, Any]  # A row of the timeline.

_EVENT_LANES = ("instructions", "in delegates")  # The lanes of modules come below these.
_MAX_MODULE_LANES = 7
_BOX_HEIGHT = 0.9
_MODULE_COLOUR = "#CFE8DF"
_THINNEST_EDGED_SHARE = 1 / 300  # A white edge would hide a thinner event.
_THINNEST_MODULE_SHARE = 1 / 1000  # About a pixel.
_ROOM_FOR_LEGEND = 1.15  # It narrows the axes after the labels have been fitted.


def plot_timeline(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Draw one run's instructions and kernels, above the modules that they belong to, and return the Axes.

    Args:
        table: `Inspector.timeline()`. Only the rows on its first clock, which holds the work, are drawn.
        ax: Where to draw; by default in a new figure.
    """
    require_drawable(table, ["start", "duration", "level"], "Inspector.timeline()")
    ax = style.axes(ax)
    part = main_part(table, "duration")
    rows = records(part)
    run_length = max(row["start"] + row["duration"] for row in rows)
    events = [row for row in rows if _is_drawn(row)]
    spans = _module_spans(events, run_length)
    _draw_events(ax, events, run_length)
    _draw_modules(ax, spans, run_length)

    module_lanes = max((span.depth + 1 for span in spans), default=0)
    lanes = [*_EVENT_LANES, *(f"module depth {depth + 1}" for depth in range(module_lanes))]
    ax.set_yticks(range(len(lanes)), lanes, fontsize=style.SMALL_FONT)
    on_host = rows[0].get("clock", HOST_CLOCK) == HOST_CLOCK
    first_lane = 0 if on_host else 1  # Instructions are timed only on the host.
    ax.set(ylim=(len(lanes) - 0.5, first_lane - 0.5))
    origin = "the run began" if on_host else "the first kernel began"
    ax.set(xlim=(0, run_length or 1), xlabel=f"time since {origin} ({unit_label(rows[0], table)})")
    style.legend_of_kinds(ax, {event["kind"] for event in events})
    style.title(ax, f"Run {rows[0]['run']} of {part_title(part)}", table)
    return ax


def _is_drawn(event: _Event) -> bool:
    """An OPERATOR_CALL that only wraps its operator's own event would be drawn in the same place."""
    if event["level"] in ("operator", "kernel") or event["kind"] == "operator":
        return True
    return event["level"] == "instruction" and event["name"] != "OPERATOR_CALL"


def _module_spans(events: Sequence[_Event], run_length: float) -> list[module_tree.ModuleSpan]:
    work = [event for event in events if event["level"] != "instruction" or event["kind"] != "framework"]
    spans = module_tree.along_timeline(work)
    thinnest = run_length * _THINNEST_MODULE_SHARE
    return [span for span in spans if span.depth < _MAX_MODULE_LANES and span.width > thinnest]


def _draw_events(ax: Axes, events: Sequence[_Event], run_length: float) -> None:
    thinnest_edged = run_length * _THINNEST_EDGED_SHARE
    thin = [event for event in events if event["duration"] <= thinnest_edged]
    wide = [event for event in events if event["duration"] > thinnest_edged]
    for group, edges in ((thin, False), (wide, True)):
        colours = [style.KINDS[event["kind"]] for event in group]
        style.draw_boxes(ax, [_event_box(event) for event in group], colours, edges=edges)
    for event in events:
        colour = "white" if event["level"] == "kernel" else "black"
        style.label_box(ax, _event_box(event), _names(event), axis_length=run_length * _ROOM_FOR_LEGEND, colour=colour)


def _names(event: _Event) -> list[str]:
    """Return the labels to try, longest first."""
    if event.get("holds"):
        call = call_label(event["instruction"])
        return [f"{call}: {briefly(event['holds'])}", call, f"@{event['instruction']}"]
    return [event["op"] or event["backend"] or event["name"]]


def _draw_modules(ax: Axes, spans: Sequence[module_tree.ModuleSpan], run_length: float) -> None:
    boxes = [_box(len(_EVENT_LANES) + span.depth, span.start, span.width) for span in spans]
    style.draw_boxes(ax, boxes, _MODULE_COLOUR)
    for span, box in zip(spans, boxes, strict=True):
        last_part = span.module.rpartition(".")[2]
        names = [module_tree.own_name(span.module), last_part]
        style.label_box(ax, box, names, axis_length=run_length * _ROOM_FOR_LEGEND)


def _event_box(event: _Event) -> style.PlotBox:
    lane = 1 if event["level"] == "kernel" else 0
    return _box(lane, event["start"], event["duration"])


def _box(lane: int, start: float, width: float) -> style.PlotBox:
    return style.PlotBox(x=start, y=lane - _BOX_HEIGHT / 2, width=width, height=_BOX_HEIGHT)
