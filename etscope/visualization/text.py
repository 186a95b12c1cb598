"""Values as text. Whatever came from a user's file stays inert."""

import math
import re
from typing import Any

# Control characters, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHARES = ("share", "total_share", "clipped", "coverage", "mismatched")


def printable(text: str) -> str:
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def number(value: float) -> str:
    """Three significant digits, without exponents in the range that people read."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not 1e-4 <= abs(value) < 1e13:
        return f"{value:.2e}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def byte_size(count: float) -> str:
    power = min(int(math.log(max(abs(count), 1), 1000)), 4)
    return f"{count:.0f} B" if not power else f"{number(count / 1000**power)} {' kMGT'[power]}B"


def cell(column: str, value: Any) -> str:
    """A table's value for people to read."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.1%}" if column in _SHARES else number(value)
    if isinstance(value, int):
        return f"{value:,}" if "bytes" in column or column in ("calls", "count", "offset") else str(value)
    return "(root)" if column == "module" and value == "" else printable(str(value))


def short_path(source: str) -> str:
    """`file:line` without the folders."""
    return re.split(r"[/\\]", source)[-1]


def clip(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    return "…" + text[len(text) - width + 1 :] if keep_end else text[: width - 1] + "…"
