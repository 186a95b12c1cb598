"""The parts of what a result shows as the last line of a notebook cell."""

from collections.abc import Iterable
from html import escape

import pandas as pd

from etscope.support.frames import records
from etscope.visualization.text import cell, printable, short_path


def line(text: str, tag: str = "div") -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def table(table: pd.DataFrame) -> str:
    sides = {
        name: "right" if pd.api.types.is_numeric_dtype(table[name]) else "left"
        for name in table.columns
        if table[name].notna().any()
    }

    def row_of(tag: str, texts: Iterable[str]) -> str:
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'
                for side, text in zip(sides.values(), texts, strict=True)
            )
            + "</tr>"
        )

    rows = (
        row_of("td", ((short_path if name == "source" else str)(cell(name, row[name])) for name in sides))
        for row in records(table)
    )
    return f"<table>{row_of('th', sides)}{''.join(rows)}</table>" if len(table) else ""


def card(parts: Iterable[str], notes: Iterable[str]) -> str:
    small = "".join(line(note) for note in notes)
    # These classes keep MathJax away from dollar signs in names.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<div '
        f'style="opacity:.7;font-size:90%">{small}</div></div>'
    )
