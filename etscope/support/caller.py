"""Speak of an option as the caller knows it: as a flag of the command that is running, or as a Python argument."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# The flags that are not simply their argument's name.
_FLAGS = {
    "backend_options": "--option",
    "backends": "--backend",
    "extensions": "--import",
    "min_snr_db": "--min-snr",
    "tolerances": "--tolerance",
}
_PLACEHOLDER = re.compile(r"\{(\w+)(?:=([^{}]+))?\}")
_flags_of_command: ContextVar[Collection[str] | None] = ContextVar("flags_of_command", default=None)


class Default(float):
    """An option's default. A stored value overrides it, but not the same number given by the caller."""


@contextmanager
def running_command(flags: Collection[str] | None) -> Iterator[None]:
    token = _flags_of_command.set(flags)
    try:
        yield
    finally:
        _flags_of_command.reset(token)


def flags_of_command() -> list[str] | None:
    """Return the flags for another process's `running_command`, or None if the caller is Python."""
    flags = _flags_of_command.get()
    return None if flags is None else list(flags)


def option(name: str) -> str:
    """Spell an option that the caller gave, such as an error's subject: `--clock-hz` or `clock_hz`."""
    return name if _flags_of_command.get() is None else _flag(name)


def hint(template: str, otherwise: str = "") -> str:
    """Advice that names options as `{pte}` or `{ticks=cycles}`; `otherwise` if the command lacks one of them.

    Keep text from files out of `template`.
    """
    flags = _flags_of_command.get()
    if flags is None:
        return _PLACEHOLDER.sub(_as_argument, template)
    if any(_flag(name) not in flags for name, _ in _PLACEHOLDER.findall(template)):
        return otherwise
    return _PLACEHOLDER.sub(_as_flag, template)


def for_caller(*, command: str, python: str) -> str:
    """Choose between two pieces of advice that differ by more than an option's spelling."""
    return python if _flags_of_command.get() is None else command


def _flag(name: str) -> str:
    return _FLAGS.get(name, "--" + name.replace("_", "-"))


def _as_flag(match: re.Match[str]) -> str:
    name, value = match.groups()
    return _flag(name) if value is None else f"{_flag(name)} {value}"


def _as_argument(match: re.Match[str]) -> str:
    name, value = match.groups()
    return f"`{name}=`" if value is None else f'`{name}="{value}"`'
