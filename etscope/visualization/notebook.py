"""The parts of what a result shows as the last line of a notebook cell."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from typing import TYPE_CHECKING

from etscope.support.frames import records
from etscope.support.notes import NoteCode, footnotes, leads, without_code
from etscope.support.results import ROWS_SHOWN
from etscope.support.wording import counted
from etscope.visualization.text import cell, printable, short_path

if TYPE_CHECKING:
    import pandas as pd

    from etscope.support.result_frame import Display

_MOST_ROWS = 30  # A table of no more is shown whole.
_SETTING_COLUMNS = ("method", "phase", "clock", "run")  # One value throughout is said once, under the table.
_NO_MATHJAX = "tex2jax_ignore mathjax_ignore"  # Or it would take dollar signs in names for formulas.


def frame_html(frame: pd.DataFrame, display: Display | None, plain: Callable[[], str | None]) -> str | None:
    """A table whose columns were changed has no `display`. pandas shows it, with its text whole."""
    import pandas as pd

    notes = frame.attrs.get("notes", ())
    if display is None:
        with pd.option_context("display.max_colwidth", None):
            html = plain()
        return html and card([html], leads(notes))

    rows = frame
    if len(frame) > _MOST_ROWS:
        is_whole = display.telling_rows and frame.index.equals(pd.RangeIndex(display.row_count))
        rows = frame.iloc[display.telling_rows] if is_whole else frame.head(ROWS_SHOWN)
    settings = [name for name in _SETTING_COLUMNS if name in frame and frame[name].nunique(dropna=False) == 1]
    minor = [name for name in frame if name in display.minor_columns and frame[name].notna().any()]
    shown = rows.drop(columns=[name for name in frame if name in (*settings, *display.minor_columns)])
    first = records(frame[settings].head(1))
    caption = [f"{len(rows)} of {len(frame):,} rows" if len(rows) < len(frame) else counted(len(frame), "row")]
    caption += [f"{name} {value}" for row in first for name, value in row.items() if value is not None]
    more = f" Also has: {', '.join(minor)}." if minor else ""
    headline, *details = display.conclusion or [""]
    parts = [line(headline, "b"), *map(line, details), table(shown)]
    notes = without_code(notes, NoteCode.CONCLUSION)
    return card(parts, [f"{', '.join(caption)}.{more}", *notes])


def line(text: str, tag: str = "div") -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def table(table: pd.DataFrame) -> str:
    """Return a table as HTML without its empty columns, or "" if it has no rows."""
    if len(table) == 0:
        return ""
    shown = table.dropna(axis="columns", how="all")
    alignments = {name: _alignment(values) for name, values in shown.items()}
    rows = [_row("th", {name: str(name) for name in shown.columns}, alignments)]
    for row in records(shown):
        texts = {name: _cell(name, value) for name, value in row.items()}
        rows.append(_row("td", texts, alignments))
    return f"<table><thead>{rows[0]}</thead><tbody>{''.join(rows[1:])}</tbody></table>"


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
