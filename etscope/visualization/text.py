"""Values as text. Whatever came from a user's file stays inert."""

import math
import re
from typing import Any

from etscope.backends.events import HOST_CLOCK

# Control characters, bidirectional overrides, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SIGNIFICANT_DIGITS = 3
# Beyond these, a number has too many zeros to count, and is written with an exponent.
_SMALLEST_PLAIN = 1e-4
_LARGEST_PLAIN = 1e13
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")
_SHARE_COLUMNS = ("share", "total_share", "clipped", "coverage", "mismatched")
_COUNT_COLUMNS = ("calls", "count", "offset")  # Other whole numbers, such as a run's, are labels and get no commas.


def printable(text: str) -> str:
    """Characters that could steer a terminal, or reorder a line, become escapes such as `\\x1b`."""
    return _UNSAFE.sub(lambda match: ascii(match[0]).strip("'"), text)


def number(value: float) -> str:
    """Three significant digits, without exponents in the range that people read."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.{_SIGNIFICANT_DIGITS - 1}e}"
    whole_digits = math.floor(math.log10(abs(value))) + 1
    decimals = max(0, _SIGNIFICANT_DIGITS - whole_digits)
    return f"{value:,.{decimals}f}"


def byte_size(count: float) -> str:
    thousands = int(math.log(max(abs(count), 1), 1000))
    power = min(thousands, len(_BYTE_UNITS) - 1)
    if power == 0:
        return f"{count:.0f} B"
    return f"{number(count / 1000**power)} {_BYTE_UNITS[power]}"


def cell(column: str, value: Any) -> str:
    """A table's value for people to read."""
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
    """As in "3 ms on the gpu clock"."""
    return "the host's clock" if clock == HOST_CLOCK else f"the {clock} clock"


def short_path(source: str) -> str:
    """`file:line` without the folders."""
    return re.split(r"[/\\]", source)[-1]


def clip(text: str, width: int, *, keep_end: bool = False) -> str:
    if len(text) <= width:
        return text
    kept = width - 1
    if keep_end:
        return "…" + text[len(text) - kept :]
    return text[:kept] + "…"
