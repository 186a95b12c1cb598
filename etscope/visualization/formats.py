"""A table as JSON, CSV, TSV, Markdown or Parquet."""

import csv
import io
import json
import math
import re
from typing import Any

import pandas as pd

from etscope.inspector.frames import records
from etscope.visualization.text import cell, printable

_FORMULA = re.compile(r"\s*[=+\-@]")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~!#$@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")


def to_json(table: pd.DataFrame) -> str:
    return json.dumps(strict({"rows": records(table), "notes": []} | table.attrs), indent=1, allow_nan=False) + "\n"


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity: NaN becomes null, and infinity the largest number."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(1e308, value)
    return value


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


def to_parquet(table: pd.DataFrame) -> bytes:
    """Text columns are typed as text even when they are all null, so that files can be read together."""
    typed = table.copy()
    for name in table.select_dtypes(object):
        typed[name] = pd.array([value and value.encode("utf-8", "replace").decode() for value in table[name]], "string")
    typed.attrs = strict(table.attrs)
    return typed.to_parquet(index=False)
