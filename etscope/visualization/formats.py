"""A table as JSON, CSV, TSV or Markdown."""

import csv
import io
import json
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from etscope.support.frames import records, strict
from etscope.support.notes import footnotes, leads
from etscope.visualization.text import cell, printable

_FORMULA = re.compile(r"\s*[=+\-@]")
_MARKDOWN_SYNTAX = re.compile(
    r"""
    [\\`*\[\]<>|&~!\#$@]
    | (?<![^\W_])_ | _(?![^\W_])  # An underscore, unless it is inside a word.
    | :(?=//) | (?<=www)\.        # What makes an address a link.
    """,
    re.VERBOSE,
)
# A backslash does not stop a mention or a bare link. &#8203; is a space of no width.
_CHARACTER_REFERENCES = {"<": "&lt;", ">": "&gt;", "&": "&amp;", "@": "@&#8203;", ":": "&#58;", ".": "&#46;"}


def to_json(table: pd.DataFrame) -> str:
    document = {"rows": records(table), "notes": [], **table.attrs}
    return json.dumps(strict(document), indent=1, allow_nan=False) + "\n"


def to_delimited(table: pd.DataFrame, delimiter: str) -> str:
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_spreadsheet_value, table.columns))
    writer.writerows(map(_spreadsheet_value, row.values()) for row in records(table))
    return text.getvalue()


def _spreadsheet_value(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(value, str):
        return value
    return "'" + printable(value) if _FORMULA.match(value) else printable(value)


def to_markdown(table: pd.DataFrame) -> str:
    verdict = f"**Verdict: {table.attrs['verdict']}**\n\n" if "verdict" in table.attrs else ""
    return markdown_with_notes(verdict + markdown_table(table), table.attrs.get("notes", ()))


def markdown_table(table: pd.DataFrame) -> str:
    headings = [markdown_text(name) for name in table.columns]
    alignments = ["---:" if pd.api.types.is_numeric_dtype(dtype) else "---" for dtype in table.dtypes]
    lines = [headings, alignments]
    for row in records(table):
        lines.append([markdown_text(cell(name, value)) for name, value in row.items()])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def markdown_with_notes(body: str, notes: Sequence[str]) -> str:
    """Put any lead above the body, and a list of the other notes below it."""
    above = "".join(f"{markdown_text(lead)}\n\n" for lead in leads(notes))
    below = "".join(f"- {markdown_text(note)}\n" for note in footnotes(notes))
    return above + body + ("\n" + below if below else "")


def markdown_text(text: str) -> str:
    """Escape text so that it shows as it is, with no emphasis, HTML, link or mention."""
    return _MARKDOWN_SYNTAX.sub(lambda match: _CHARACTER_REFERENCES.get(match[0], "\\" + match[0]), printable(text))
