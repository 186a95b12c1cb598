"""Choose rows by their module."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from etscope.errors import UsageError
from etscope.support.caller import for_caller, option
from etscope.support.results import Result

_Result = TypeVar("_Result", bound=Result[Any])


def match_module(module: str | None, pattern: str) -> bool:
    """Return whether `module` is, or lies inside, one that fits `pattern`, where `*` stands for one part of a name."""
    if module is None or not pattern:  # The root holds every module.
        return module is not None
    parts = module.split(".")
    wanted_parts = pattern.split(".")
    if len(parts) < len(wanted_parts):
        return False
    return all(part == wanted or fnmatchcase(part, wanted) for part, wanted in zip(parts, wanted_parts, strict=False))


def inside_pattern(modules: Iterable[str | None], pattern: str, argument: str = "module") -> list[bool]:
    """Match each module. A pattern that fits none is refused, or it would pass for a module that costs nothing."""
    fits = [match_module(module, pattern) for module in modules]
    if not any(fits):
        module_table = for_caller(command="`inspect --by module`", python='`table("module")`')
        remedy = f"{module_table} lists them; * stands for one part of a name."
        raise UsageError(option(argument), f"{pattern} matches no module", remedy)
    return fits


def rows_inside(result: _Result, pattern: str | None) -> _Result:
    """Keep the rows inside `pattern`. The verdict and the shares stay those of the whole."""
    if pattern is None:
        return result
    fits = inside_pattern((getattr(row, "module", None) for row in result.rows), pattern)
    return replace(result, rows=[row for row, is_inside in zip(result.rows, fits, strict=True) if is_inside])
