"""The first screen, for a terminal and a notebook."""

from etscope.inspector.attribution.phases import part_label
from etscope.inspector.time.latency import MethodTime
from etscope.inspector.time.summary import ClockSummary, LayerTime, MethodSummary, Summary
from etscope.support.results import table_of
from etscope.visualization import notebook
from etscope.visualization.terminal import notes_text, paragraph, table_text
from etscope.visualization.text import clock_name, number

_WIDTH_IN_A_FILE = 140  # The first screen is for reading, so long names are clipped even outside a terminal.


def summary_text(summary: Summary, width: int | None = None) -> str:
    sections = []
    for method in summary.methods:
        latency = paragraph(_latency_line(method.latency), width, "  ")
        shares = paragraph(_shares_line(method), width, "  ")
        sections.append(latency + shares)
        for clock in method.clocks:
            heading = paragraph(clock_line(method, clock), width, "  ") if len(method.clocks) > 1 else ""
            sections.append(heading + table_text(table_of(LayerTime, clock.layers), width or _WIDTH_IN_A_FILE))
    return "\n".join(sections) + notes_text(summary.notes, width)


def summary_html(summary: Summary) -> str:
    sections = []
    for method in summary.methods:
        latency = notebook.line(_latency_line(method.latency), "b")
        shares = notebook.line(_shares_line(method))
        sections.append(latency + shares)
        for clock in method.clocks:
            heading = notebook.line(clock_line(method, clock), "b") if len(method.clocks) > 1 else ""
            sections.append(heading + notebook.table(table_of(LayerTime, clock.layers)))
    return notebook.card(sections, summary.notes)


def clock_line(method: MethodSummary, clock: ClockSummary) -> str:
    lead = "The work is on" if clock is method.clocks[0] else "On"
    return f"{lead} {clock_name(clock.clock)}: {number(clock.total_time)} {clock.unit} a run"


def _latency_line(latency: MethodTime) -> str:
    line = f"{part_label(latency.method, latency.phase)}: {number(latency.total_time)} {latency.unit}, "
    if latency.runs > 1:
        spread = f"p10 {number(latency.p10)}, p50 {number(latency.p50)}, p90 {number(latency.p90)}"
        line += f"mean of {latency.runs:,} runs ({spread}, max {number(latency.max)})"
    else:
        line += "in its one run"
    if latency.load_time is not None:
        line += f"; load {number(latency.load_time)} {latency.unit}"
    return line


def _shares_line(method: MethodSummary) -> str:
    shares = method.shares
    delegated = f"{shares.delegated:.1%} delegated"
    if method.backends:
        delegated += f" ({', '.join(method.backends)})"
    return f"{delegated}, {shares.operators:.1%} operators, {shares.framework:.1%} framework"
