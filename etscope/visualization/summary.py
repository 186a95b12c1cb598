"""The first screen, for a terminal and a notebook."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from etscope.inspector.attribution.phases import part_label
from etscope.inspector.time.latency import MethodTime
from etscope.inspector.time.summary import ClockSummary, LayerTime, MethodSummary, Summary
from etscope.support.results import plain, table_of
from etscope.support.wording import number
from etscope.visualization import notebook
from etscope.visualization.generation import headline, split_heading, split_table
from etscope.visualization.terminal import paragraph, rows_text, table_text, with_notes
from etscope.visualization.text import clock_name

if TYPE_CHECKING:
    import pandas as pd

_WIDTH_IN_A_FILE = 140  # The first screen is for reading, so long names are clipped even outside a terminal.


@dataclass(frozen=True, kw_only=True)
class _SummaryBlock:
    """Lines, and perhaps a table under them."""

    lines: list[tuple[str, bool]]  # Each with whether it is a heading.
    table: pd.DataFrame | None = None
    layers: list[LayerTime] | None = None  # They replace the table, and a terminal shows them without pandas.
    optional: list[str] = field(default_factory=list)  # The columns that give way in a narrow terminal.


def summary_text(summary: Summary, width: int | None = None) -> str:
    sections = []
    for block in _blocks(summary):
        text = "".join(paragraph(line, width, "  ") for line, _ in block.lines)
        if block.table is not None:
            text += table_text(block.table, width or _WIDTH_IN_A_FILE, block.optional)
        if block.layers is not None:
            text += rows_text(plain(block.layers), width or _WIDTH_IN_A_FILE)
        sections.append(text)
    return with_notes("\n".join(sections), summary.notes, width)


def summary_html(summary: Summary) -> str:
    sections = []
    for block in _blocks(summary):
        sections += [f"<div>{notebook.line(line, 'b' if bold else 'span')}</div>" for line, bold in block.lines]
        if block.table is not None:
            sections.append(notebook.table(block.table))
        if block.layers is not None:
            sections.append(notebook.table(table_of(LayerTime, block.layers)))
    return notebook.card(sections, summary.notes)


def _blocks(summary: Summary) -> Iterator[_SummaryBlock]:
    """Phases that have a split share one table. Any other part has its costliest layers."""
    generation = summary.generation
    split = {(phase.method, phase.phase) for phase in generation.phases if phase.split} if generation else set()
    lines = [(line, True) for line in headline(generation)] if generation else []
    for method in summary.methods:
        if (method.latency.method, method.latency.phase) in split:
            lines += [(line, False) for line, _ in _method_lines(method)]
    if lines:
        yield _SummaryBlock(lines=lines)
    if generation and split:
        table = split_table(generation, summary.layers_per_section)
        yield _SummaryBlock(lines=[(split_heading(generation), False)], table=table, optional=["source"])
    for method in summary.methods:
        if (method.latency.method, method.latency.phase) in split:
            continue
        yield _SummaryBlock(lines=_method_lines(method))
        for clock in method.clocks:
            heading = [(_clock_line(method, clock), True)] if len(method.clocks) > 1 else []
            yield _SummaryBlock(lines=heading, layers=clock.layers)


def _method_lines(method: MethodSummary) -> list[tuple[str, bool]]:
    return [(_latency_line(method.latency), True), (_shares_line(method), False)]


def _clock_line(method: MethodSummary, clock: ClockSummary) -> str:
    lead = "The work is on" if clock is method.clocks[0] else "On"
    return f"{lead} {clock_name(clock.clock)}: {number(clock.total_time)} {clock.unit} a run"


def _latency_line(latency: MethodTime) -> str:
    line = f"{part_label(latency.method, latency.phase)}: {number(latency.total_time)} {latency.unit}, "
    if latency.runs > 1:
        spread = f"p10 {number(latency.p10)}, p50 {number(latency.p50)}, p90 {number(latency.p90)}"
        line += f"mean of {latency.runs:,} runs ({spread}, max {number(latency.max)})"
    else:
        line += "in its one run"
    if latency.untraced_time is not None:
        line += f"; untraced{' p50' if latency.runs > 1 else ''} {number(latency.untraced_time)} {latency.unit}"
    if latency.load_time is not None:
        line += f"; load {number(latency.load_time)} {latency.unit}"
    return line


def _shares_line(method: MethodSummary) -> str:
    shares = method.shares
    delegated = f"{shares.delegated:.1%} delegated"
    if method.backends:
        delegated += f" ({', '.join(method.backends)})"
    return f"{delegated}, {shares.operators:.1%} operators, {shares.framework:.1%} framework"
