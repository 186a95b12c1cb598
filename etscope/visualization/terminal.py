"""Tables as aligned plain text. Laid out here because rich takes seconds over thousands of rows."""

import textwrap
from collections.abc import Iterable, Sequence

import pandas as pd
from rich.cells import cell_len

from etscope.ops.names import short_op
from etscope.support.frames import records
from etscope.visualization.text import cell, clip, printable, short_path

_KEEP_END = ("module", "layer", "source")
_NARROWEST = 14


def table_text(table: pd.DataFrame, width: int | None = None, optional: Sequence[str] = ()) -> str:
    """With a `width`, `optional` columns are dropped from the last, then long text is clipped, until it fits."""
    rows = records(table)
    if not rows:
        return "(no rows)\n"
    columns = {name: [name, *(_cell(name, row[name], width) for row in rows)] for name in table.columns}
    columns = {name: [printable(cells[0]), *cells[1:]] for name, cells in columns.items() if any(cells[1:])}
    widths = {name: max(map(cell_len, cells)) for name, cells in columns.items()}
    numeric = {name for name in columns if pd.api.types.is_numeric_dtype(table[name])}

    def excess() -> int:
        return sum(widths.values()) + 2 * (len(widths) - 1) - width if width else 0

    for name in reversed(optional):
        if excess() > 0:
            widths.pop(name, None)
    while excess() > 0 and (wide := [name for name in widths if name not in numeric and widths[name] > _NARROWEST]):
        widths[max(wide, key=widths.__getitem__)] -= 1
    laid_out = [
        [_pad(clip(text, size, keep_end=name in _KEEP_END), size, name in numeric) for text in columns[name]]
        for name, size in widths.items()
    ]
    lines = ["  ".join(cells).rstrip() for cells in zip(*laid_out, strict=True)]
    return "\n".join([lines[0], "  ".join("─" * size for size in widths.values()), *lines[1:]]) + "\n"


def notes_text(notes: Iterable[str], width: int | None = None) -> str:
    lines = [paragraph(f"Note: {note}", width, "      ") for note in notes]
    return "\n" * bool(lines) + "".join(lines)


def paragraph(text: str, width: int | None, indent: str = "", first_indent: str = "") -> str:
    wrapped = textwrap.fill(
        printable(text),
        width or 10**6,
        initial_indent=first_indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return wrapped + "\n"


def _cell(column: str, value: object, width: int | None) -> str:
    text = cell(column, value)
    if width and column == "source":
        return short_path(text)
    return short_op(text) if width and column in ("op", "fused") else text


def _pad(text: str, width: int, right: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if right else text + padding
