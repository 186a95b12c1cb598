"""The findings, and which ops were delegated."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import pandas as pd

from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units
from etscope.inspector.time.typical_run import TypicalRun, typical_runs
from etscope.inspector.triage.layers import LayerFindings
from etscope.inspector.triage.runs import run_findings
from etscope.support.frames import REAL, TEXT, WHOLE, make_table, records, with_notes
from etscope.support.garbage import gc_paused
from etscope.support.results import Table, unconverted

_FINDINGS = {
    "finding": TEXT,
    "module": TEXT,
    "source": TEXT,
    "share": REAL,
    "advice": TEXT,
    "evidence": TEXT,
    "method": TEXT,
    "instruction": WHOLE,
    "op": TEXT,
}


@gc_paused()
def triage(profile: Profile, selection: Selection) -> Table:
    typical = typical_runs(profile.timings, profile.select(selection))
    delegation = records(_delegation(profile.timings, typical, profile.units))
    return unconverted(with_notes(findings_table(profile.timings, typical), profile.notes, delegation=delegation))


def delegation_table(profile: Profile, selection: Selection) -> Table:
    typical = typical_runs(profile.timings, profile.select(selection))
    return Table(rows=_delegation(profile.timings, typical, profile.units), notes=profile.notes)


def findings_table(timings: Timings, methods: list[TypicalRun]) -> pd.DataFrame:
    manifest, ordinal, rows = timings.capture.manifest, timings.ordinal(), list[dict[str, Any]]()
    for steady in methods:
        tensors = bool(timings.runs.has_tensors[steady.runs].any())
        layers = LayerFindings(
            steady, timings.models.get(steady.method), bool(manifest and manifest.runtime == "reference"), tensors
        )
        was_first = (ordinal[steady.runs] == 0) & (not (manifest and manifest.options.get("warmup")))
        for each in [*layers, *run_findings(steady, timings.process[steady.runs], was_first)]:
            site = each.site
            place = (
                {
                    "module": site.layer.module,
                    "source": site.layer.source,
                    "instruction": site.instruction,
                    "op": site.op,
                }
                if site
                else {}
            )
            rows.append(vars(each) | place | {"method": steady.method})
    return make_table(sorted(rows, key=lambda row: -row["share"]), _FINDINGS)


def _delegation(timings: Timings, methods: list[TypicalRun], units: Units) -> pd.DataFrame:
    """An op that was fused into a kernel counts as delegated, with no time of its own."""
    (divisor, unit), rows = units.of(), list[dict[str, Any]]()
    for steady in methods:
        counts, times = Counter[tuple[str, bool]](), defaultdict[tuple[str, bool], float](float)
        model, seen_inside = (
            timings.models.get(steady.method),
            {
                site.instruction
                for site in timings.sites
                if site.method == steady.method and site.kind == "kernel" and site.op
            },
        )
        for site in (
            site
            for site in timings.sites
            if site.method == steady.method and site.is_additive and site.kind != "framework"
        ):
            inside = site.kind != "operator"
            key = site.op or (f"({site.role or 'unknown'})" if site.kind != "delegate" else "(delegate calls)"), inside
            counts.update([key, *((op, inside) for op in site.fused)])
            if site in steady.time:
                times[key] += steady.time[site] / divisor
            if site.kind == "delegate" and site.instruction not in seen_inside and model and model.graph:
                counts.update(
                    (node.op, True) for node in model.graph.nodes(model.maps.handles.get(site.instruction or 0, ()))
                )
        for op in dict.fromkeys(op for op, _ in counts):
            row: dict[str, Any] = {
                "method": steady.method,
                "op": op,
                "unit": unit,
                "share": sum(times.get((op, side), 0) for side in (True, False)) * divisor / steady.total,
            }
            for name, side in (("delegated", True), ("undelegated", False)):
                row |= {name: counts[op, side], f"{name}_time": times.get((op, side), np.nan)}
            rows.append(row)
    columns = {
        "method": TEXT,
        "op": TEXT,
        "delegated": "int64",
        "undelegated": "int64",
        "delegated_time": REAL,
        "undelegated_time": REAL,
        "unit": TEXT,
        "share": REAL,
    }
    return make_table(sorted(rows, key=lambda row: -row["share"]), columns)
