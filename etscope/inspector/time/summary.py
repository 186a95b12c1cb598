"""The first screen: per method, the latency, where it ran, and the layers that cost the most."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.profile import ALL_RUNS, Profile, Selection
from etscope.inspector.time.tables import additive_rows, event_table, time_table
from etscope.ops.names import short_op
from etscope.support.frames import REAL, TEXT, make_table, records
from etscope.support.garbage import gc_paused


@dataclass
class MethodSummary:
    latency: dict[str, Any]  # Its row of `--by method`.
    shares: dict[str, float]  # "delegated", "operators", "framework"
    backends: list[str]
    layers: pd.DataFrame


@dataclass
class Summary:
    name: str
    methods: list[MethodSummary]
    notes: list[str]


@gc_paused()
def summarise(profile: Profile, selection: Selection = ALL_RUNS, *, top: int = 10, unit: str = "ms") -> Summary:
    name, notes = profile.capture.name, profile.notes
    methods = time_table(profile, "method", selection, unit=unit).rows
    rows = additive_rows(event_table(profile, selection, unit))
    return Summary(
        name,
        [_method(each, [row for row in rows if row["method"] == each["method"]], top) for each in records(methods)],
        notes,
    )


def _method(latency: dict[str, Any], rows: list[dict[str, Any]], top: int) -> MethodSummary:
    def share(*kinds: str) -> float:
        return sum(row["share"] or 0 for row in rows if row["kind"] in kinds and row["clock"] == HOST_CLOCK)

    shares = {"delegated": share("kernel", "delegate"), "operators": share("operator"), "framework": share("framework")}
    backends = list(dict.fromkeys(row["backend"] for row in rows if row["kind"] in ("kernel", "delegate")))
    layers: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row in sorted(rows, key=lambda row: -row["self_time"]):
        placed = row["module"] is not None
        where = (
            row["module"] if placed else row["instruction"] if row["kind"] in ("kernel", "operator") else row["kind"]
        )
        key = (row["clock"], where, row["source"] if placed else row["name"] if row["kind"] == "kernel" else None)
        if key in layers:
            for total in ("self_time", "share"):
                layers[key][total] += row[total] or 0
        else:
            layers[key] = row | {"layer": _label(row), "share": row["share"] or 0, "ops": {}}
        work = "+".join([row["op"], *(row["fused"] or "").replace(",", "").split()]) if row["op"] else None
        if row["kind"] != "framework" and (work or row["kind"] == "kernel"):
            layers[key]["ops"][short_op(work) if work else row["name"]] = None
    for layer in layers.values():
        layer["ops"] = ", ".join(list(layer["ops"])[:2]) + (", …" if len(layer["ops"]) > 2 else "") or None
    # Layers on an accelerator's clock say more than the host's one opaque wait for it.
    ranked = sorted(layers.values(), key=lambda layer: (layer["clock"] == HOST_CLOCK, -layer["share"]))[:top]
    columns = {"layer": TEXT, "ops": TEXT, "self_time": REAL, "unit": TEXT, "share": REAL, "source": TEXT}
    return MethodSummary(latency, shares, backends, make_table(ranked, columns))


def _label(row: dict[str, Any]) -> str:
    if row["module"] is not None:
        return row["module"] or "(root)"
    if row["kind"] in ("framework", "delegate"):
        return "(framework)" if row["kind"] == "framework" else "(delegate calls)"
    return f"({row['role']})" if row["role"] else f"(instruction {row['instruction']})"
