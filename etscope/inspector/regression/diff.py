"""`diff`: did it get slower, and where?"""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import MismatchError
from etscope.inspector.regression.judging import Judge
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.sample import Sample, Track, require_comparable
from etscope.inspector.regression.sides import open_side
from etscope.support.frames import REAL, TEXT, WHOLE, make_table, records, with_notes
from etscope.support.garbage import gc_paused

_ROWS = {
    "method": TEXT,
    "module": TEXT,
    "instruction": WHOLE,
    "name": TEXT,
    "base_time": REAL,
    "new_time": REAL,
    "unit": TEXT,
    "ratio": REAL,
    "verdict": TEXT,
}
_ROWS |= {
    "ratio_low": REAL,
    "ratio_high": REAL,
    "adjusted_ratio": REAL,
    "share_change": REAL,
    "change": TEXT,
    "op": TEXT,
    "source": TEXT,
    "clock": TEXT,
}
_METHODS = {
    "method": TEXT,
    "base_time": REAL,
    "new_time": REAL,
    "unit": TEXT,
    "ratio": REAL,
    "ratio_low": REAL,
    "ratio_high": REAL,
    "verdict": TEXT,
}
_METHODS |= {"quiet_ratio": REAL, "drift": REAL, "base_processes": WHOLE, "new_processes": WHOLE, "clock": TEXT}


@dataclass(frozen=True, eq=False)
class Diff:
    rows: pd.DataFrame  # By layer, largest regression first.
    methods: pd.DataFrame

    @property
    def verdict(self) -> str:
        return self.rows.attrs["verdict"]

    @property
    def notes(self) -> list[str]:
        return self.rows.attrs["notes"]

    def __repr__(self) -> str:
        from etscope.visualization.comparisons import diff_text

        return diff_text(self.rows, 120)

    def _repr_html_(self) -> str:
        from etscope.visualization.comparisons import diff_html

        return diff_html(self.rows)


@gc_paused()
def diff(
    base: Any,
    new: Any,
    *,
    warmup: int | None = None,
    threshold: float = Limits.threshold,
    layer_threshold: float = Limits.layer_threshold,
    min_share: float = Limits.min_share,
    noise: float = Limits.noise,
    **options: Any,
) -> Diff:
    """Compare two sides. Each is a trace, a capture, a folder of captures, a baseline, an Inspector, or a list of them.

    `warmup` defaults to an eighth of each process's runs, from 1 to 5. A method must move by `threshold`, and a layer
    by `layer_threshold` and by `min_share` of the total. `noise` is the shift that one process a side cannot rule out.
    `options` go to `Inspector.open`, for both sides.
    """
    limits = Limits(threshold, layer_threshold, min_share, noise)
    return compare(open_side(base, warmup, options), open_side(new, warmup, options), limits)


def compare(base: Sample, new: Sample, limits: Limits) -> Diff:
    require_comparable(base, new)
    old, notes = _under_new_names(base, new), base.notes + new.notes
    rows, methods = list[dict[str, Any]](), list[dict[str, Any]]()
    if old.keys().isdisjoint(new.tracks):
        names = [", ".join(dict.fromkeys(method for method, _ in side.tracks)) for side in (base, new)]
        raise MismatchError(
            new.name, f"it ran {names[1]}, and {base.name} ran {names[0]}", "Compare captures of the same methods."
        )
    for key in new.tracks | old:
        if key in old and key in new.tracks:
            judged = Judge(key[0], old[key], new.tracks[key], limits).judge()
            rows += [row | {"clock": key[1]} for row in judged.rows]
            methods.append(judged.summary | {"clock": key[1]})
            notes += judged.notes
        else:
            side, track = ("base", old[key]) if key in old else ("new", new.tracks[key])
            lone = {
                "method": key[0],
                "clock": key[1],
                "unit": track.unit,
                "verdict": "removed" if key in old else "added",
            }
            methods.append(lone | {f"{side}_time": track.typical.total.time.mean()})
            rows += [
                lone
                | {
                    "module": layer.module,
                    "name": layer.name,
                    "op": layer.op,
                    "source": layer.source,
                    "instruction": layer.instruction if side == "new" else None,
                    f"{side}_time": time,
                }
                for layer, time in zip(track.layers, track.typical.layers.time.mean(axis=0), strict=True)
            ]
    if base.cpu and new.cpu and base.cpu != new.cpu:
        notes.append(
            f"The sides ran on different CPUs ({base.cpu}; {new.cpu}), so nothing can be concluded. "
            "Capture both on one machine."
        )
        for row in (row for row in rows + methods if row["verdict"] not in ("added", "removed")):
            row["verdict"] = "inconclusive"
    if "reference" in (base.runtime, new.runtime):
        notes.append("These are times of torch kernels on etscope's reference runtime, not of a device.")
    # A method that no longer runs was not checked.
    found = {
        "inconclusive" if each["verdict"] == "removed" and each["clock"] == HOST_CLOCK else each["verdict"]
        for each in methods
    }
    verdict = next((each for each in ("regression", "inconclusive", "improvement") if each in found), "unchanged")
    rows.sort(key=lambda row: (not _is_culprit(row, limits), -(row.get("share_change") or 0)))
    summary = make_table(methods, _METHODS)
    return Diff(with_notes(make_table(rows, _ROWS), notes, verdict=verdict, methods=records(summary)), summary)


def _is_culprit(row: dict[str, Any], limits: Limits) -> bool:
    return row["verdict"] == "regression" or (
        row["verdict"] == "added" and row.get("share_change", 0) > limits.min_share
    )


def _under_new_names(base: Sample, new: Sample) -> dict[tuple[str, str], Track]:
    """A trace alone does not name its methods; if a side has none named, they pair in order."""
    old, young = (list(dict.fromkeys(method for method, _ in side.tracks)) for side in (base, new))
    unnamed = any(all(name.startswith("(") for name in names) for names in (old, young))
    renamed = dict(zip(old, young, strict=True)) if unnamed and len(old) == len(young) else {}
    return {(renamed.get(method, method), clock): track for (method, clock), track in base.tracks.items()}
