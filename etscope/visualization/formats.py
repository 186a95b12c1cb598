"""A table as JSON, CSV, TSV, Markdown or Parquet."""

import csv
import io
import json
import re
from typing import Any

import pandas as pd

from etscope.support.frames import records, strict
from etscope.visualization.text import cell, printable

_FORMULA = re.compile(r"\s*[=+\-@]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~!#$@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")


def to_json(table: pd.DataFrame) -> str:
    return json.dumps(strict({"rows": records(table), "notes": []} | table.attrs), indent=1, allow_nan=False) + "\n"


def to_delimited(table: pd.DataFrame, delimiter: str) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""

    def inert(value: Any) -> Any:
        return "'" * bool(_FORMULA.match(value)) + printable(value) if isinstance(value, str) else value

    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(inert, table.columns))
    writer.writerows(map(inert, row.values()) for row in records(table))
    return text.getvalue()


def markdown_text(text: str) -> str:
    """Character references, unlike backslashes, also stop mentions and bare links."""
    return _MARKDOWN.sub(_escape, printable(text))


def _escape(match: re.Match[str]) -> str:
    if match[0] == ":" and match.string[match.end() : match.end() + 2] != "//":
        return ":"
    return {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;", ":": "&#58;", ".": "&#46;"}.get(
        match[0], "\\" + match[0]
    )


def markdown_table(table: pd.DataFrame) -> str:
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]
    lines = [list(map(markdown_text, table.columns)), ["---:" if right else "---" for right in numeric]]
    lines += [[markdown_text(cell(name, value)) for name, value in row.items()] for row in records(table)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def to_markdown(table: pd.DataFrame) -> str:
    verdict = f"**Verdict: {table.attrs['verdict']}**\n\n" if "verdict" in table.attrs else ""
    return verdict + markdown_table(table) + markdown_notes(table.attrs.get("notes", ()))


def markdown_notes(notes: Any) -> str:
    return "\n" * bool(notes) + "".join(f"- {markdown_text(note)}\n" for note in notes)
