"""What a result shows as the last line of a notebook cell."""

from collections.abc import Iterable
from html import escape

import pandas as pd

from etscope.inspector.time.summary import Summary
from etscope.support.frames import records
from etscope.visualization.comparisons import changed_rows, method_line
from etscope.visualization.terminal import summary_lines
from etscope.visualization.text import cell, printable, short_path
from etscope.visualization.verdicts import failure_text, verification_headline


def _text(text: str, tag: str = "div") -> str:
    return f"<{tag}>{escape(printable(text))}</{tag}>"


def _table(table: pd.DataFrame) -> str:
    sides = {
        name: "right" if pd.api.types.is_numeric_dtype(table[name]) else "left"
        for name in table.columns
        if table[name].notna().any()
    }

    def line(tag: str, texts: Iterable[str]) -> str:
        return (
            "<tr>"
            + "".join(
                f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'
                for side, text in zip(sides.values(), texts, strict=True)
            )
            + "</tr>"
        )

    rows = (
        line("td", ((short_path if name == "source" else str)(cell(name, row[name])) for name in sides))
        for row in records(table)
    )
    return f"<table>{line('th', sides)}{''.join(rows)}</table>" if len(table) else ""


def _card(parts: Iterable[str], notes: Iterable[str]) -> str:
    small = "".join(_text(note) for note in notes)
    # These classes keep MathJax away from dollar signs in names.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}<div '
        f'style="opacity:.7;font-size:90%">{small}</div></div>'
    )


def summary_html(summary: Summary) -> str:
    parts = (
        _text(latency, "b") + _text(shares) + _table(method.layers)
        for method, (latency, shares) in zip(summary.methods, summary_lines(summary), strict=True)
    )
    return _card(parts, summary.notes)


def diff_html(rows: pd.DataFrame) -> str:
    shown, counts = changed_rows(rows, 10)
    lines = [_text(method_line(each)) for each in rows.attrs["methods"]]
    return _card(
        [_text(f"Verdict: {rows.attrs['verdict']}", "b"), *lines, _table(shown), _text(counts)], rows.attrs["notes"]
    )


def verification_html(rows: pd.DataFrame) -> str:
    failures = [
        _text(f"{row['method']}, case {row['case']}, output {row['output']}: {failure_text(row)}.")
        for row in records(rows)
        if not row["passed"]
    ]
    return _card(
        [
            _text(verification_headline(rows), "b"),
            _table(rows[["method", "case", "output", "passed", "max_abs_error"]].head(20)),
            *failures[:20],
        ],
        rows.attrs["notes"],
    )
