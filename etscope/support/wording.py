"""Lists in a sentence."""

import shlex
from collections.abc import Iterable

_NAMED = 5  # Enough to see what they have in common, in a message that fits a few lines.


def listed(items: Iterable[str], most: int = _NAMED) -> str:
    """`a, b and c`, or `a, b and 7 more`. An item that repeats counts once."""
    names = list(dict.fromkeys(items))
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    if len(names) < 2:
        return "".join(names)
    return f"{', '.join(names[:-1])} and {names[-1]}"


def bisect_advice(arguments: Iterable[str]) -> str:
    return f"To find the wrong kernel, run `{shlex.join(['etscope', 'bisect', *arguments])}`."
