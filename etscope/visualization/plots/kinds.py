"""Each kind of plot: the table that it takes, and from there to Axes or to the bytes of an image."""

import io
from dataclasses import replace

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from etscope import visualization
from etscope.errors import UsageError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.memory.plan import memory_plan
from etscope.inspector.time.roofline import roofline_table
from etscope.inspector.time.tables import time_table
from etscope.inspector.time.timeline import timeline_table
from etscope.support.caller import option
from etscope.support.results import Facts

# Each kind has a column that only its table has. Of several kinds that fit a table, the first is its default.
KINDS = {
    "diff": "share_change",
    "bench": "steady_time",
    "tradeoff": "candidate",
    "history": "series",
    "roofline": "gflops",
    "layers": "typical_time",
    "icicle": "typical_total_time",
    "timeline": "duration",
    "latency": "process",
    "distribution": "process",
    "memory": "at_peak",
    "errors": "local_snr_db",
    "values": "reference",
}
_RANKED = ("layers", "diff")
_GROUPING_OF_KIND = {"layers": "event", "icicle": "module", "latency": "run", "distribution": "run"}
_WIDTH_INCHES = 10
_HEIGHT_INCHES = 4.6
_HISTORY_INCHES = 8
_ROW_INCHES = 0.28
_DOTS_PER_INCH = 130


def kind_for(table: pd.DataFrame) -> str | None:
    return next((kind for kind, column in KINDS.items() if column in table), None)


def draw(kind: str, table: pd.DataFrame, ax: Axes | None = None, *, top: int | None = None) -> Axes:
    if kind not in KINDS:
        raise UsageError(option("kind"), f"{kind} is not a kind of plot", f"Choose one of {', '.join(KINDS)}.")
    if top is not None and kind not in _RANKED:
        raise UsageError(option("top"), f"a plot of {kind} ranks nothing", "Leave it out.")
    return getattr(visualization, f"plot_{kind}")(table, ax, **({} if top is None else {"top": top}))


def result_to_plot(
    profile: Profile, kind: str, selection: Selection, run: int | None, module: str | None = None
) -> Facts:
    """Return the result to draw, for the kinds of plot that are of one capture."""
    if module is not None and kind not in ("layers", "icicle"):
        raise UsageError(option("module"), f"a plot of {kind} is of the whole", "Leave it out.")
    if kind in _GROUPING_OF_KIND:
        table = time_table(profile, _GROUPING_OF_KIND[kind], selection, module=module)
        working = {part.method for part in profile.parts(selection)}  # The table by run has constant methods too.
        return replace(table, rows=table.rows[table.rows["method"].isin(working)])
    if kind == "timeline":
        return timeline_table(profile, run, selection)
    if kind == "roofline":
        return roofline_table(profile, selection)
    if kind == "memory":
        return memory_plan(profile, selection.method)
    if kind not in ("errors", "values"):
        remedy = f"Choose one of {', '.join(_GROUPING_OF_KIND)}, timeline, roofline, memory, errors, values."
        raise UsageError(option("kind"), f"{kind} is not a plot of one capture", remedy)
    from etscope.inspector.numerics.analysis import numerics, sampled_values  # It imports torch.
    from etscope.inspector.numerics.request import Request

    request = Request(run=run, method=selection.method)
    if kind == "errors":
        return numerics(profile, request)
    return sampled_values(profile, request)


def image(kind: str, table: pd.DataFrame, image_format: str, *, top: int | None = None) -> bytes:
    """`top` is only for the kinds that rank their rows. This needs no display, since it does without pyplot."""
    height = _HISTORY_INCHES if kind == "history" else max(_HEIGHT_INCHES, _ROW_INCHES * (top or 0))
    figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    draw(kind, table, figure.subplots(), top=top)
    content = io.BytesIO()
    figure.savefig(content, format=image_format, dpi=_DOTS_PER_INCH)
    return content.getvalue()
