"""Tables as aligned plain text. Laid out here because rich takes seconds over thousands of rows."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len

from etscope.inspector.time.labels import briefly
from etscope.ops.names import short_op
from etscope.support.frames import records
from etscope.support.notes import footnotes, leads
from etscope.visualization.text import cell, clip, printable, short_path

if TYPE_CHECKING:
    import pandas as pd

_GAP = "  "
_NOTE = "Note: "
_KEEP_END = ("module", "layer", "source")  # These values share their beginnings, and differ at their ends.
_NARROWEST = 14  # Text is clipped no further, even if the lines then wrap, so that it can still be recognised.


@dataclass(kw_only=True)
class _Column:
    name: str
    texts: list[str]  # The heading, then each row's.
    is_numeric: bool
    width: int

    def laid_out(self) -> list[str]:
        """Return each text, clipped or padded to the column's width."""
        keep_end = self.name in _KEEP_END
        return [self._padded(clip(text, self.width, keep_end=keep_end)) for text in self.texts]

    def _padded(self, text: str) -> str:
        padding = " " * (self.width - cell_len(text))
        return padding + text if self.is_numeric else text + padding


def table_text(table: pd.DataFrame, width: int | None = None, optional: Sequence[str] = ()) -> str:
    """With a `width`, `optional` columns are dropped from the last, then long text is clipped, until it fits."""
    import pandas as pd

    numeric = {name for name in table.columns if pd.api.types.is_numeric_dtype(table[name])}
    return _text(records(table), numeric, width, optional)


def rows_text(rows: Sequence[Mapping[str, Any]], width: int | None = None) -> str:
    """Lay out plain rows as a table, which spares a short command the import of pandas."""
    numeric = {name for row in rows for name, value in row.items() if isinstance(value, int | float)}
    return _text(rows, numeric, width, optional=())


def _text(rows: Sequence[Mapping[str, Any]], numeric: set[str], width: int | None, optional: Sequence[str]) -> str:
    if not rows:
        return "(no rows)\n"
    columns = _filled_columns(rows, numeric, brief=bool(width))
    if width:
        for name in reversed(optional):
            if _line_width(columns) > width:
                columns = [column for column in columns if column.name != name]
        _narrow(columns, width)
    lines = zip(*(column.laid_out() for column in columns), strict=True)
    heading, *body = [_GAP.join(texts).rstrip() for texts in lines]
    rule = _GAP.join("─" * column.width for column in columns)
    return "\n".join([heading, rule, *body]) + "\n"


def with_notes(body: str, notes: Sequence[str], width: int | None = None) -> str:
    """Put any lead above the body, and a paragraph for each other note below it, after a blank line."""
    above = "".join(paragraph(lead, width) for lead in leads(notes))
    below = "".join(paragraph(_NOTE + note, width, indent=" " * len(_NOTE)) for note in footnotes(notes))
    return above + body + ("\n" + below if below else "")


def paragraph(text: str, width: int | None, indent: str = "", first_indent: str = "") -> str:
    wrapped = textwrap.fill(
        printable(text),
        width or sys.maxsize,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped + "\n"


def _filled_columns(rows: Sequence[Mapping[str, Any]], numeric: set[str], *, brief: bool) -> list[_Column]:
    """Return the columns that are not empty. `brief` shortens paths, the names of ops and lists of layers."""
    text_of = _brief_cell if brief else cell
    columns = []
    for name in rows[0]:
        cells = [text_of(name, row[name]) for row in rows]
        if any(cells):
            texts = [printable(name), *cells]
            columns.append(_Column(name=name, texts=texts, is_numeric=name in numeric, width=max(map(cell_len, texts))))
    return columns


def _brief_cell(column: str, value: object) -> str:
    text = cell(column, value)
    if column == "source":
        return short_path(text)
    if column in ("op", "fused"):
        return short_op(text)
    if column == "holds":
        return briefly(text)
    return text


def _line_width(columns: Sequence[_Column]) -> int:
    return sum(column.width for column in columns) + len(_GAP) * (len(columns) - 1)


def _narrow(columns: Sequence[_Column], width: int) -> None:
    """Take one character at a time from the widest text. Numbers are never clipped."""
    text_columns = [column for column in columns if not column.is_numeric]
    while text_columns and _line_width(columns) > width:
        widest = max(text_columns, key=lambda column: column.width)
        if widest.width <= _NARROWEST:
            return
        widest.width -= 1
