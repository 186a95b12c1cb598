"""The ways in to `regression` for a caller whose sides may be Inspectors."""

from collections.abc import Mapping
from typing import Any

from etscope.inspector.regression.diff import compare
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.result import Change, Comparison, LayerRow, MethodRow, Verdict
from etscope.inspector.regression.sides import open_side
from etscope.support.frames import records
from etscope.support.garbage import gc_paused

_DEFAULT_LIMITS = Limits()


@gc_paused()
def compare_sides(
    base: Any,
    new: Any,
    *,
    warmup: int | None,
    limits: Limits = _DEFAULT_LIMITS,
    options: Mapping[str, Any] | None = None,
) -> Comparison:
    """The typed result behind `diff`. A side may also be a Profile, and `options` go to `open_profile`."""
    options = dict(options or {})
    result = compare(open_side(base, warmup, options), open_side(new, warmup, options), limits)
    rows = [
        LayerRow(**row | {"verdict": Verdict(row["verdict"]), "change": row["change"] and Change(row["change"])})
        for row in records(result.rows)
    ]
    methods = [MethodRow(**row | {"verdict": Verdict(row["verdict"])}) for row in records(result.methods)]
    return Comparison(rows=rows, methods=methods, verdict=Verdict(result.verdict), notes=result.notes)
