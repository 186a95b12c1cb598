"""Read budgets from TOML. Anything that is not understood is an error, since a budget that is ignored always passes."""

import difflib
import math
import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from etscope.errors import FormatError
from etscope.files.blob import open_blob
from etscope.files.text import decode_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmg])(i)?)?b\s*", re.IGNORECASE)
_EXAMPLE = (
    "Write each as a [[budget]] table ([[tool.etscope.budget]] in pyproject.toml) with a limit such as max_ms = 12."
)


@dataclass
class Budget:
    method: str | None = None
    module: str | None = None
    percentile: float = 50
    warmup: int | None = None
    max_ms: float | None = None
    max_cycles: float | None = None
    min_delegated_share: float | None = None
    no_fallback: list[str] | None = None
    max_planned_memory: float | None = None
    max_program_size: float | None = None
    min_output_snr_db: float | None = None


_KEYS = [each.name for each in fields(Budget)]
LIMITS = _KEYS[4:]
_RANGES = {"percentile": (0, 100), "min_delegated_share": (0, 1), "min_output_snr_db": (-math.inf, math.inf)}


def read_budgets(source: Any) -> tuple[str, list[Budget]]:
    """From a TOML file, a dict that is one budget, or a list of such dicts. Also returns what to call them."""
    if not isinstance(source, str | os.PathLike):
        return "budgets", _budgets("budgets", source)
    blob = open_blob(source)
    try:
        document = tomllib.loads(decode_text(blob.data).replace("\r\n", "\n").replace("\r", "\n"))
    except (ValueError, RecursionError) as error:
        raise FormatError(blob.name, f"this is not valid TOML: {error}", "Correct that line.") from None
    tool = document.get("tool")
    if tool is not None or "project" in document or "build-system" in document:
        document = tool.get("etscope", {}) if isinstance(tool, dict) else {}
    if not isinstance(document, dict):
        raise FormatError(blob.name, "tool.etscope is not a table", _EXAMPLE)
    _refuse_unknown(blob.name, document, ["budget"], _EXAMPLE)
    return blob.name, _budgets(blob.name, document.get("budget", []))


def _budgets(name: str, entries: Any) -> list[Budget]:
    entries = [entries] if isinstance(entries, Mapping) else entries
    if not isinstance(entries, list | tuple) or not entries or not all(isinstance(entry, Mapping) for entry in entries):
        raise FormatError(name, "there are no budgets here", _EXAMPLE)
    return [_budget(f"{name}, budget {number}", entry) for number, entry in enumerate(entries, 1)]


def _refuse_unknown(subject: str, entry: Mapping[str, Any], valid: list[str], remedy: str) -> None:
    for key in entry.keys() - set(valid):
        close = difflib.get_close_matches(str(key).lower(), valid, 1)
        raise FormatError(subject, f"`{key}` is not a key", f"Did you mean `{close[0]}`?" if close else remedy)


def _budget(subject: str, entry: Mapping[str, Any]) -> Budget:
    _refuse_unknown(subject, entry, _KEYS, f"The keys are {', '.join(_KEYS)}.")
    limits = entry.keys() & set(LIMITS)
    if not limits:
        raise FormatError(subject, "it sets no limit", f"Add one of {', '.join(LIMITS)}.")
    timed = {"max_ms", "max_cycles"}
    applies = {"percentile": timed, "module": timed | {"min_delegated_share", "no_fallback"}}
    for key, supported in applies.items():
        if key in entry and (limits - supported if key == "module" else not limits & supported):
            raise FormatError(
                subject,
                f"`{key}` does not apply to `{min(limits - supported)}`",
                "Put that limit in a budget of its own.",
            )
    return Budget(**{key: _value(subject, key, value) for key, value in entry.items()})


def _value(subject: str, key: str, value: Any) -> Any:
    if key in ("method", "module"):
        fits, wanted = isinstance(value, str), "a name in quotes"
    elif key == "no_fallback":
        value = [value] if isinstance(value, str) else value
        fits, wanted = (
            isinstance(value, list) and bool(value) and all(isinstance(each, str) for each in value),
            'a list of ops, such as ["convolution", "linear"]',
        )
    else:
        sized = key.endswith(("memory", "size"))
        if sized and isinstance(value, str) and (match := _SIZE.fullmatch(value)):
            value = float(match[1]) * (1024 if match[3] else 1000) ** " kmg".index((match[2] or " ").lower())
        low, high = _RANGES.get(key, (0, math.inf))
        fits = (
            type(value) in ((int,) if key == "warmup" else (int, float)) and low <= value <= high and abs(value) < 1e300
        )
        wanted = (
            'bytes, or a size such as "12 MB"'
            if sized
            else "a number" + f" from {low}" * (low > -math.inf) + f" to {high}" * (high < math.inf)
        )
    if not fits:
        raise FormatError(subject, f"`{key}` cannot be {value!r}", f"Give {wanted}.")
    return value
