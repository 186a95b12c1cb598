"""Values as text. Whatever came from a user's file stays inert."""

import re
from typing import Any

from etscope.backends.events import HOST_CLOCK
from etscope.support.wording import number

# Control characters, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHARE_COLUMNS = ("share", "total_share", "typical_share", "clipped", "coverage", "mismatched")
_COUNT_COLUMNS = ("calls", "count", "offset")  # Other whole numbers, such as a run's, are labels and get no commas.


def printable(text: str) -> str:
    """Characters that could steer a terminal, or reorder a line, become escapes such as `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0]).strip("'"), text)


def cell(column: str, value: Any) -> str:
    """Format a table's value for people to read."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        is_share = column in _SHARE_COLUMNS or column.endswith(" %")
        return f"{value:.1%}" if is_share else number(value)
    if isinstance(value, int):
        is_count = "bytes" in column or column in _COUNT_COLUMNS
        return f"{value:,}" if is_count else str(value)
    if column == "module" and value == "":
        return "(root)"
    return printable(str(value))


def clock_name(clock: str) -> str:
    """Name a clock for a phrase such as "3 ms on the gpu clock"."""
    return "the host's clock" if clock == HOST_CLOCK else f"the {clock} clock"


def short_path(source: str) -> str:
    """Return `file:line` without the folders."""
    return re.split(r"[/\\]", source)[-1]


def clip(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    kept = width - 1
    if keep_end:
        return "…" + text[len(text) - kept :]
    return text[:kept] + "…"
