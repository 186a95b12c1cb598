"""Each kind of plot, from a Profile to the bytes of an image."""

import io
from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

from etscope import visualization
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.memory.plan import memory_plan
from etscope.inspector.time.roofline import roofline_table
from etscope.inspector.time.tables import time_table
from etscope.inspector.time.timeline import timeline_table
from etscope.support.results import Facts

_GROUPING_OF_KIND = {"layers": "event", "icicle": "module", "latency": "run", "distribution": "run"}
_WIDTH_INCHES = 10
_HEIGHT_INCHES = 4.6
_HISTORY_INCHES = 8
_ROW_INCHES = 0.28
_DOTS_PER_INCH = 130


def result_to_plot(profile: Profile, kind: str, selection: Selection, run: int | None) -> Facts:
    """For every kind but "diff", which takes a comparison."""
    if kind in _GROUPING_OF_KIND:
        table = time_table(profile, _GROUPING_OF_KIND[kind], selection)
        working = {part.method for part in profile.parts(selection)}  # The table by run has constant methods too.
        return replace(table, rows=table.rows[table.rows["method"].isin(working)])
    if kind == "timeline":
        return timeline_table(profile, run, selection)
    if kind == "roofline":
        return roofline_table(profile, selection)
    if kind == "memory":
        return memory_plan(profile, selection.method)
    from etscope.inspector.numerics.analysis import numerics, sampled_values  # It imports torch.
    from etscope.inspector.numerics.request import Request

    request = Request(run=run, method=selection.method)
    if kind == "errors":
        return numerics(profile, request)
    return sampled_values(profile, request)


def image(kind: str, table: pd.DataFrame, image_format: str, *, top: int | None = None) -> bytes:
    """`top` is only for the kinds that rank their rows. This needs no display, since it does without pyplot."""
    draw = getattr(visualization, f"plot_{kind}")
    height = _HISTORY_INCHES if kind == "history" else max(_HEIGHT_INCHES, _ROW_INCHES * (top or 0))
    figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    if top is None:
        draw(table, figure.subplots())
    else:
        draw(table, figure.subplots(), top=top)
    content = io.BytesIO()
    figure.savefig(content, format=image_format, dpi=_DOTS_PER_INCH)
    return content.getvalue()
