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


def bisect_advice(capture: str, arguments: Iterable[tuple[str, str]]) -> str:
    """`arguments` are pairs of a flag's name and its value."""
    words = [word for name, value in arguments for word in (f"--{name}", value)]
    command = shlex.join(["etscope", "bisect", capture, *words])
    return f"To find the wrong kernel, run `{command}`."
