"""The parts of what a result shows as the last line of a notebook cell."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from etscope.support.frames import records
from etscope.support.notes import footnotes, leads
from etscope.visualization.text import cell, printable, short_path

if TYPE_CHECKING:
    import pandas as pd

_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"  # Or it would take dollar signs in names for formulas.


def line(text: str, tag: str = "div") -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def table(table: pd.DataFrame) -> str:
    """Without its empty columns; nothing if it has no rows."""
    if len(table) == 0:
        return ""
    shown = table.dropna(axis="columns", how="all")
    alignments = {name: _alignment(values) for name, values in shown.items()}
    rows = [_row("th", {name: name for name in shown.columns}, alignments)]
    for row in records(shown):
        texts = {name: _cell(name, value) for name, value in row.items()}
        rows.append(_row("td", texts, alignments))
    return f"<table>{''.join(rows)}</table>"


def card(parts: Iterable[str], notes: Sequence[str]) -> str:
    """`parts` are HTML; `notes` are text, which follows in small print unless it is a lead."""
    parts = [*map(line, leads(notes)), *parts]
    note_lines = "".join(map(line, footnotes(notes)))
    small_print = f'<div style="opacity:.7;font-size:90%">{note_lines}</div>'
    return f'<div class="{_NO_MATHJAX}">{"".join(parts)}{small_print}</div>'


def _alignment(values: pd.Series) -> str:
    import pandas as pd

    return "right" if pd.api.types.is_numeric_dtype(values) else "left"


def _cell(column: str, value: object) -> str:
    text = cell(column, value)
    return short_path(text) if column == "source" else text


def _row(tag: str, texts: Mapping[str, str], alignments: Mapping[str, str]) -> str:
    cells = [f'<{tag} style="text-align:{alignments[name]}">{escape(text)}</{tag}>' for name, text in texts.items()]
    return f"<tr>{''.join(cells)}</tr>"
