"""Read budgets from TOML. A budget that is ignored always passes, so whatever is not used gets an error or a note."""

import difflib
import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from etscope.errors import FormatError
from etscope.files.blob import open_blob
from etscope.files.text import decode_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_EXAMPLE = (
    "Write each as a [[budget]] table ([[tool.etscope.budget]] in pyproject.toml) with a limit such as max_ms = 12."
)
_PYPROJECT_TABLES = ("tool", "project", "build-system")
# Near misses for [[tool.etscope.budget]].
_WRONG_PLACES = ("budget", "budgets", "etscope.budget", "tool.budget")

_SIZE = re.compile(r"\s*(?P<count>\d+(?:\.\d+)?)\s*(?:(?P<prefix>[kmg])(?P<binary>i)?)?b\s*", re.IGNORECASE)
_POWER_OF_PREFIX = {"": 0, "k": 1, "m": 2, "g": 3}
_LARGEST_NUMBER = 1e300  # Leaves out infinity, and whole numbers that no float holds.
_MEDIAN = 50

_LATENCY_LIMITS = {"max_ms", "max_cycles"}
_LIMITS_FROM_TIMES = _LATENCY_LIMITS | {"max_share", "min_delegated_share"}
_LIMITS_FOR_MODULES = _LIMITS_FROM_TIMES | {"no_fallback"}


@dataclass(frozen=True, kw_only=True)
class Budget:
    name: str  # What messages call it.
    limits: Mapping[str, float]  # In the order of LIMITS. That of `no_fallback` is 0: it counts ops.
    method: str | None
    phase: str | None
    module: str | None
    percentile: float
    warmup: int | None
    no_fallback: Sequence[str]
    select: str | None = None  # The caller's choice of runs; no key sets it.


@dataclass(frozen=True, kw_only=True)
class Budgets:
    entries: list[Budget]
    notes: list[str]


def read_budgets(source: Any) -> Budgets:
    """Read a TOML file, a dict that is one budget, or a list of such dicts."""
    if not isinstance(source, str | os.PathLike):
        return _budgets("budgets", source, notes=[])
    blob = open_blob(source)
    try:
        document = tomllib.loads(re.sub(r"\r\n?", "\n", decode_text(blob.data)))
    except (ValueError, RecursionError) as error:
        raise FormatError(blob.name, f"this is not valid TOML: {error}", "Correct that line.") from None
    if any(table in document for table in _PYPROJECT_TABLES):
        return _from_pyproject(blob.name, document)
    _refuse_unknown_keys(blob.name, document, ["budget"], _EXAMPLE)
    return _budgets(blob.name, document.get("budget"), notes=[])


def _from_pyproject(name: str, document: dict[str, Any]) -> Budgets:
    settings = _find(document, "tool.etscope")
    if settings is not None:
        if not isinstance(settings, dict):
            raise FormatError(name, "tool.etscope is not a table", _EXAMPLE)
        _refuse_unknown_keys(name, settings, ["budget"], _EXAMPLE)
    entries = _find(document, "tool.etscope.budget")
    notes = []
    for place in _WRONG_PLACES:
        if _find(document, place) is None:
            continue
        cause = f"[[{place}]] has no effect in a file with a [tool], [project] or [build-system] table"
        remedy = "Move it to [[tool.etscope.budget]]."
        if not entries:
            raise FormatError(name, f"{cause}, and there are no other budgets here", remedy)
        notes.append(f"{name}: {cause}. {remedy}")
    return _budgets(name, entries, notes=notes)


def _find(document: Any, dotted_name: str) -> Any:
    for key in dotted_name.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _budgets(name: str, entries: Any, *, notes: list[str]) -> Budgets:
    if isinstance(entries, Mapping):
        entries = [entries]
    if not isinstance(entries, list | tuple) or not entries or not all(isinstance(entry, Mapping) for entry in entries):
        raise FormatError(name, "there are no budgets here", _EXAMPLE)
    budgets = [_budget(f"{name}, budget {number}", entry) for number, entry in enumerate(entries, 1)]
    unused_keys = [note for budget in budgets for note in _unused_key_notes(budget)]
    return Budgets(entries=budgets, notes=notes + unused_keys)


def _budget(name: str, entry: Mapping[str, Any]) -> Budget:
    _refuse_unknown_keys(name, entry, list(_READERS), f"The keys are {', '.join(_READERS)}.")
    limits = [key for key in LIMITS if key in entry]
    if not limits:
        raise FormatError(name, "it sets no limit", f"Add one of {', '.join(LIMITS)}.")
    _refuse_misapplied_keys(name, entry, set(limits))
    values = {}
    for key, value in entry.items():
        try:
            values[key] = _READERS[key](value)
        except _BadValue as wanted:
            raise FormatError(name, f"`{key}` cannot be {value!r}", f"Give {wanted}.") from None
    return Budget(
        name=name,
        limits={key: 0 if key == "no_fallback" else values[key] for key in limits},
        method=values.get("method"),
        phase=values.get("phase"),
        module=values.get("module"),
        percentile=values.get("percentile", _MEDIAN),
        warmup=values.get("warmup"),
        no_fallback=values.get("no_fallback", ()),
    )


def _refuse_unknown_keys(name: str, table: Mapping[str, Any], valid: list[str], remedy: str) -> None:
    for key in table:
        if key not in valid:
            close = difflib.get_close_matches(str(key).lower(), valid, 1)
            raise FormatError(name, f"`{key}` is not a key", f"Did you mean `{close[0]}`?" if close else remedy)


def _refuse_misapplied_keys(name: str, entry: Mapping[str, Any], limits: set[str]) -> None:
    remedy = "Put that limit in a budget of its own."
    if "percentile" in entry and limits.isdisjoint(_LATENCY_LIMITS):
        raise FormatError(name, f"`percentile` does not apply to `{min(limits)}`", remedy)
    if "max_share" in limits and "module" not in entry:
        raise FormatError(name, "`max_share` is a module's share of its method", "Add `module`.")
    too_wide = limits - _LIMITS_FOR_MODULES
    for key in ("module", "phase"):
        if key in entry and too_wide:
            raise FormatError(name, f"`{key}` does not apply to `{min(too_wide)}`", remedy)


def _unused_key_notes(budget: Budget) -> list[str]:
    notes = []
    if budget.warmup is not None and _LIMITS_FROM_TIMES.isdisjoint(budget.limits):
        notes.append(f"{budget.name}: `warmup` has no effect, since none of its limits is on time.")
    if budget.method is not None and list(budget.limits) == ["max_program_size"]:
        notes.append(f"{budget.name}: `method` has no effect, since `max_program_size` is on the whole program.")
    return notes


class _BadValue(Exception):
    """Its message is what was wanted."""


def _name(value: Any) -> str:
    if not isinstance(value, str):
        raise _BadValue("a name in quotes")
    return value


def _ops(value: Any) -> list[str]:
    ops = [value] if isinstance(value, str) else value
    if not isinstance(ops, list) or not ops or not all(isinstance(op, str) for op in ops):
        raise _BadValue('a list of ops, such as ["convolution", "linear"]')
    return ops


def _number(wanted: str, low: float = 0, high: float = math.inf) -> Callable[[Any], float]:
    def read(value: Any) -> float:
        if type(value) not in (int, float) or not low <= value <= high or abs(value) >= _LARGEST_NUMBER:
            raise _BadValue(wanted)
        return value

    return read


def _count(value: Any) -> int:
    if type(value) is not int or not 0 <= value < _LARGEST_NUMBER:
        raise _BadValue("a whole number from 0")
    return value


def _percentile(value: Any) -> float:
    percentile = _number("a number from 0 to 100", high=100)(value)
    if 0 < percentile <= 1:  # Taken as it stands, it would bound only the fastest run.
        raise _BadValue(f"it out of 100, as {percentile * 100:g}")
    return percentile


def _size(value: Any) -> float:
    match = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if match:
        base = 1024 if match["binary"] else 1000
        value = float(match["count"]) * base ** _POWER_OF_PREFIX[(match["prefix"] or "").lower()]
    return _number('bytes, or a size such as "12 MB"')(value)


_SCOPE_READERS: dict[str, Callable[[Any], Any]] = {
    "method": _name,
    "phase": _name,
    "module": _name,
    "percentile": _percentile,
    "warmup": _count,
}
_LIMIT_READERS: dict[str, Callable[[Any], Any]] = {
    "max_ms": _number("a number from 0"),
    "max_cycles": _number("a number from 0"),
    "max_share": _number("a number from 0 to 1", high=1),
    "min_delegated_share": _number("a number from 0 to 1", high=1),
    "no_fallback": _ops,
    "max_planned_memory": _size,
    "max_program_size": _size,
    "min_output_snr_db": _number("a number", low=-math.inf),
}
_READERS = _SCOPE_READERS | _LIMIT_READERS
LIMITS = tuple(_LIMIT_READERS)
