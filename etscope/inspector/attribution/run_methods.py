"""The short way to name each run's method, or its phase: `prefill,decode*`."""

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from etscope.errors import UsageError
from etscope.support.caller import option
from etscope.support.wording import counted

_ITEM = re.compile(r"(?P<name>[^*]+?)\s*(?P<star>\*\s*(?P<count>\d{0,9}))?")


@dataclass(frozen=True)
class _RepeatedName:
    name: str
    count: int | None  # None fills the runs that the other items leave.


def expand_run_methods(
    text: str | Sequence[str], count: int, subject: str, argument: str = "run_methods", known: Container[str] = ()
) -> list[str]:
    """`a,b*3,c*` is a, three of b, then c for the rest. A list that is too short repeats, if it fits evenly.

    A word that is one of the `known` names stands for itself, whatever it holds.
    """
    words = words_of(text, known)
    items = _items(words, known)
    if len(items) != len(words) or not _fits(items, count):
        cause = f"{option(argument)} {','.join(words)} does not fit {counted(count, 'run')}"
        raise UsageError(subject, cause, "Give one name per run; name*N repeats one, and name* fills the rest.")
    rest = count - _counted(items)
    names = []
    for item in items:
        names += [item.name] * (rest if item.count is None else item.count)
    return names * (count // len(names))


def words_of(text: str | Sequence[str], known: Container[str] = ()) -> list[str]:
    parts = text.split(",") if isinstance(text, str) else text
    return [part if part in known else part.strip() for part in parts]


def names_in(text: str | Sequence[str], known: Container[str] = ()) -> set[str]:
    return {item.name for item in _items(words_of(text, known), known)}


def _items(words: list[str], known: Container[str]) -> list[_RepeatedName]:
    parsed = (_RepeatedName(word, 1) if word in known else _parse(word) for word in words)
    return [item for item in parsed if item]


def _parse(word: str) -> _RepeatedName | None:
    match = _ITEM.fullmatch(word)
    if match is None:
        return None
    if not match["star"]:
        return _RepeatedName(match["name"], 1)
    return _RepeatedName(match["name"], int(match["count"]) if match["count"] else None)


def _counted(items: list[_RepeatedName]) -> int:
    return sum(item.count or 0 for item in items)


def _fits(items: list[_RepeatedName], count: int) -> bool:
    fillers = [item for item in items if item.count is None]
    counted = _counted(items)
    if fillers:
        return len(fillers) == 1 and counted <= count
    return counted > 0 and count % counted == 0
