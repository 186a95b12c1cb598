"""Numbers and lists in a sentence."""

import math
import shlex
from collections.abc import Iterable

_NAMED = 5  # Enough to see what they have in common, in a message that fits a few lines.
_SIGNIFICANT_DIGITS = 3
# Beyond these, a number has too many zeros to count, and is written with an exponent.
_SMALLEST_PLAIN = 1e-4
_LARGEST_PLAIN = 1e13
_BYTE_UNITS = ("B", "kB", "MB", "GB", "TB")


def number(value: float) -> str:
    """Write three significant digits, with an exponent only for very large or small numbers."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    if not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN:
        return f"{value:.{_SIGNIFICANT_DIGITS - 1}e}"
    whole_digits = math.floor(math.log10(abs(value))) + 1
    decimals = max(0, _SIGNIFICANT_DIGITS - whole_digits)
    return f"{value:,.{decimals}f}"


def byte_size(count: float) -> str:
    thousands = int(math.log(max(abs(count) / 0.9995, 1), 1000))  # 999,600 rounds up to the next unit.
    power = min(thousands, len(_BYTE_UNITS) - 1)
    if power == 0:
        return f"{count:.0f} B"
    return f"{number(count / 1000**power)} {_BYTE_UNITS[power]}"


def counted(count: int, noun: str) -> str:
    """Write a count like `1 run` or `1,200 runs`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[str], most: int = _NAMED) -> str:
    """Write a list like `a, b and c` or `a, b and 7 more`. An item that repeats counts once."""
    names = list(dict.fromkeys(items))
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def bisect_advice(capture: str, arguments: Iterable[tuple[str, str]]) -> str:
    """`arguments` are pairs of a flag's name and its value."""
    words = [word for name, value in arguments for word in (f"--{name}", value)]
    command = shlex.join(["etscope", "bisect", capture, *words])
    return f"To find the wrong kernel, run `{command}`."


def shapes_in_words(shapes: Iterable[Iterable[int]]) -> str:
    """Write shapes like `1x128+128`. That is one word with no comma, so it can name a phase."""
    return "+".join("x".join(map(str, shape)) or "scalar" for shape in shapes)
