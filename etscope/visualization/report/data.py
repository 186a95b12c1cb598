"""Gather the analyses' results into what the page's scripts read. Its size does not depend on the number of runs."""

from dataclasses import replace
from pathlib import PurePath
from typing import Any

from etscope.errors import EtscopeError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.memory.kinds import kind_table
from etscope.inspector.memory.plan import memory_plan
from etscope.inspector.memory.weights import weight_table
from etscope.inspector.numerics.request import Request
from etscope.inspector.regression.result import Comparison
from etscope.inspector.time import labels
from etscope.inspector.time.graph import graph_table
from etscope.inspector.time.summary import summarise
from etscope.inspector.time.tables import event_table
from etscope.inspector.triage.tables import triage
from etscope.support.frames import records
from etscope.support.notes import NoteCode, footnotes, with_code, without_code
from etscope.support.results import plain
from etscope.visualization.comparisons import changed_lines, summary_lines
from etscope.visualization.generation import headline as generation_headline
from etscope.visualization.generation import split_heading, split_table
from etscope.visualization.report.columns import columns, columns_of_rows
from etscope.visualization.report.methods import methods_data

_MAX_TENSORS = 3000  # Each is an element of the page.

_EVENT_COLUMNS = (
    "site method phase instruction name kind backend op module source attribution calls self_time "
    "unit share typical_time typical_share p50 p90 clock fused role inputs outputs stack"
).split()
_GRAPH_COLUMNS = "method phase node op module inputs outputs backend delegate constant values clock".split()
_TENSOR_COLUMNS = "arena offset bytes first_instruction last_instruction module at_peak op tensor role".split()
_NUMERICS_COLUMNS = "module op origin max_abs_error snr_db local_snr_db status node".split()
_DIFF_COLUMNS = (
    "method phase module name op base_time new_time unit ratio ratio_low ratio_high verdict change clock"
).split()


def report_data(
    profile: Profile, selection: Selection, *, comparison: Comparison | None, values: bool
) -> dict[str, Any]:
    """A section that the capture has no files for is left out. `values` adds a sample of one tensor."""
    summary = summarise(profile, selection)
    methods = list(dict.fromkeys(part.latency.method for part in summary.methods))
    number_of = {site: number for number, site in enumerate(profile.timings.sites)}
    data: dict[str, Any] = {
        "methods": methods_data(profile, selection, summary),
        "generation": generation_headline(summary.generation) if summary.generation else [],
        **_events(profile, selection),
        **_findings(profile, selection, number_of),
        "notes": footnotes(summary.notes),
    }
    if summary.generation and summary.generation.has_split:
        split = split_table(summary.generation, summary.layers_per_section)
        data["split"] = {"heading": split_heading(summary.generation), "columns": columns(split, list(split.columns))}
    if profile.capture.program or any(model.graph for model in profile.models.values()):
        data["graph"] = _graph(profile, selection, number_of)
    if program := profile.capture.program:
        data["memory"] = {method: _memory(profile, method) for method in methods if method in program.methods}
    if profile.capture.has_tensors_to_check:
        data["numerics"] = {method: _numerics(profile, method, values) for method in methods}
    if comparison is not None:
        data["diff"] = _diff(comparison, profile)
    return data


def _events(profile: Profile, selection: Selection) -> dict[str, Any]:
    """Many events share a stack trace, so each has only its number in `stacks`."""
    events = event_table(profile, selection)
    sites = [profile.timings.sites[site] for site in events.index]
    stack_traces = [site.layer.stack_trace for site in sites]
    number_of = {stack_trace: number for number, stack_trace in enumerate(dict.fromkeys(stack_traces))}
    phases = [row.get("phase") for row in records(events.filter(["method", "phase"]))]
    events = events.assign(phase=phases, site=events.index, stack=[number_of[stack] for stack in stack_traces])
    calls = [
        _opaque_call(number, site)
        for number, site in dict(zip(events.index, sites, strict=True)).items()
        if site.is_opaque
    ]
    return {"events": columns(events, _EVENT_COLUMNS), "stacks": list(number_of), "opaque_calls": calls}


def _opaque_call(number: int, site: Site) -> dict[str, Any]:
    holds = labels.held_layers(site)
    return {
        "site": int(number),
        "label": labels.call_label(site.instruction),
        "row": labels.module_label(site),
        "holds": holds,
        "briefly": holds and labels.briefly(holds),
    }


def _findings(profile: Profile, selection: Selection, number_of: dict[Site, int]) -> dict[str, Any]:
    findings = triage(profile, selection)
    return {
        "findings": [plain(row) | {"sites": [number_of[site] for site in row.sites]} for row in findings.rows],
        "delegation": plain(findings.delegation),
        "in_place_of_findings": replace(findings, rows=[]).conclusion()[0],
        "unseen": with_code(findings.notes, NoteCode.LIMIT_OF_TRIAGE),
    }


def _graph(profile: Profile, selection: Selection, number_of: dict[Site, int]) -> dict[str, Any]:
    rows = graph_table(profile, selection).rows
    return columns_of_rows(rows, _GRAPH_COLUMNS) | {
        "sites": [[number_of[site] for site in ([row.fused_into] if row.fused_into else row.sites)] for row in rows],
        "is_fused": [int(row.fused_into is not None) for row in rows],
    }


def _memory(profile: Profile, method: str) -> dict[str, Any]:
    plan, kinds = memory_plan(profile, method), kind_table(profile, method)
    notes = list(dict.fromkeys([*kinds.notes, *plan.notes]))
    if len(plan.rows) > _MAX_TENSORS:
        notes.append(f"Only the {_MAX_TENSORS:,} largest tensors are drawn.")
    return {
        "kinds": plain(kinds.rows),
        "tensors": columns_of_rows(plan.rows[:_MAX_TENSORS], _TENSOR_COLUMNS),
        "arenas": plain(plan.arenas),
        "weights": plain(weight_table(profile, method).rows),
        "notes": notes,
    }


def _numerics(profile: Profile, method: str, values: bool) -> dict[str, Any]:
    from etscope.inspector.numerics.analysis import numerics, sampled_values  # It imports torch.

    try:
        result = numerics(profile, Request(method=method))
        sample = sampled_values(profile, Request(method=method)) if values else None
    except EtscopeError as error:
        return {"headline": f"Numerics are left out: {error}"}
    headline, *cause = result.conclusion()
    section = {
        "headline": headline,
        "cause": " ".join(cause),
        "verdict": result.verdict.value,
        "notes": without_code(result.notes, NoteCode.CONCLUSION),
        "rows": columns_of_rows(result.rows, _NUMERICS_COLUMNS),
    }
    if sample:
        section["values"] = columns(sample.to_frame(), ["reference", "runtime"])
    return section


def _diff(comparison: Comparison, profile: Profile) -> dict[str, Any]:
    number_of = {
        (site.method, site.clock, site.instruction, site.name): number
        for number, site in enumerate(profile.timings.sites)
    }
    sites = [[number_of[(row.method, row.clock, *event)] for event in row.events] for row in comparison.rows]
    base, new = _told_apart(comparison.base_name, profile.capture.name)
    if any(method.is_paired for method in comparison.methods):
        how = "They ran in pairs. A total is the sum of its layers' medians, so it can be below the summary's median."
    else:
        how = "They ran at different times. The times are medians."
    return {
        "verdict": comparison.verdict.value,
        "sides": f"Before is the baseline, “{base}”, and after is “{new}”. {how}",
        "lines": summary_lines(comparison),
        "changes": changed_lines(comparison),
        "rows": columns_of_rows(comparison.rows, _DIFF_COLUMNS) | {"sites": sites},
        "notes": list(comparison.notes),
    }


def _told_apart(first: str, second: str) -> list[str]:
    """Return the shortest ends of two paths that differ."""
    paths = PurePath(first).parts, PurePath(second).parts
    lengths = range(1, max(map(len, paths)) + 1)
    length = next((count for count in lengths if paths[0][-count:] != paths[1][-count:]), 1)
    return [str(PurePath(*parts[-length:])) for parts in paths]
