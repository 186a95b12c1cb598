"""Gather the analyses' results into what the page's scripts read. Its size does not depend on the number of runs."""

from typing import Any

from etscope.errors import EtscopeError
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.memory.plan import memory_plan
from etscope.inspector.memory.weights import weight_table
from etscope.inspector.numerics.request import Request
from etscope.inspector.regression.result import Comparison
from etscope.inspector.time import labels
from etscope.inspector.time.graph import graph_table
from etscope.inspector.time.tables import event_table
from etscope.inspector.triage.tables import triage
from etscope.support.results import plain
from etscope.visualization.comparisons import method_line
from etscope.visualization.numerics import cause_line, numerics_headline
from etscope.visualization.report.columns import columns, columns_of_rows
from etscope.visualization.report.methods import methods_data

_MAX_TENSORS = 3000  # Each is an element of the page.

_EVENT_COLUMNS = (
    "site method phase instruction name kind backend op module source attribution calls self_time "
    "unit share p50 p90 clock fused role inputs outputs stack"
).split()
_GRAPH_COLUMNS = (
    "method phase node op module inputs outputs backend delegate constant self_time unit share values clock".split()
)
_TENSOR_COLUMNS = "method arena offset bytes first_instruction last_instruction module at_peak op tensor role".split()
_NUMERICS_COLUMNS = "method instruction module op origin max_abs_error snr_db local_snr_db status node".split()
_DIFF_COLUMNS = (
    "method phase module instruction name op base_time new_time unit ratio adjusted_ratio verdict change clock".split()
)


def report_data(
    profile: Profile, selection: Selection, *, comparison: Comparison | None, values: bool
) -> dict[str, Any]:
    """A section that the capture has no files for is left out. `values` adds a sample of one tensor."""
    notes = profile.notes_on(selection)
    data: dict[str, Any] = {
        "methods": methods_data(profile, selection),
        **_events(profile, selection),
        **_findings(profile, selection),
    }
    if profile.capture.program or any(model.graph for model in profile.models.values()):
        data["graph"] = columns_of_rows(graph_table(profile, selection).rows, _GRAPH_COLUMNS)
    if profile.capture.program:
        data["memory"] = _memory(profile)
    if _can_check_tensors(profile):
        try:
            data["numerics"] = _numerics(profile, values)
        except EtscopeError as error:
            notes.append(f"Numerics are left out: {error}")
    if comparison is not None:
        data["diff"] = _diff(comparison)
    data["notes"] = notes
    return data


def _can_check_tensors(profile: Profile) -> bool:
    capture = profile.capture
    return bool(capture.record and capture.debug_buffer and capture.trace and capture.trace.is_tensor().any())


def _events(profile: Profile, selection: Selection) -> dict[str, Any]:
    """Many events share a stack trace, so each has only its number in `stacks`."""
    events = event_table(profile, selection)
    sites = [profile.timings.sites[site] for site in events.index]
    stack_traces = [site.layer.stack_trace for site in sites]
    number_of = {stack_trace: number for number, stack_trace in enumerate(dict.fromkeys(stack_traces))}
    events = events.assign(
        phase=events.get("phase"), site=events.index, stack=[number_of[each] for each in stack_traces]
    )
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


def _findings(profile: Profile, selection: Selection) -> dict[str, Any]:
    findings = triage(profile, selection)
    general_notes = profile.notes_on(selection)
    return {
        "findings": plain(findings.rows),
        "delegation": plain(findings.delegation),
        "in_place_of_findings": findings.in_place_of_findings,
        "unseen": [note for note in findings.notes if note not in general_notes],
    }


def _memory(profile: Profile) -> dict[str, Any]:
    plan = memory_plan(profile, None)
    notes = list(plan.notes)
    if len(plan.rows) > _MAX_TENSORS:
        notes.append(f"Only the {_MAX_TENSORS:,} largest tensors are drawn.")
    return {
        "tensors": columns_of_rows(plan.rows[:_MAX_TENSORS], _TENSOR_COLUMNS),
        "arenas": plain(plan.arenas),
        "weights": plain(weight_table(profile, None).rows),
        "notes": notes,
    }


def _numerics(profile: Profile, values: bool) -> dict[str, Any]:
    from etscope.inspector.numerics.analysis import numerics, sampled_values  # It imports torch.

    result = numerics(profile, Request())
    section = {
        "headline": f"{numerics_headline(result)} {cause_line(result)}".strip(),
        "verdict": result.verdict.value,
        "notes": [note for note in result.notes if note != result.explanation],
        "rows": columns_of_rows(result.rows, _NUMERICS_COLUMNS),
    }
    if values:
        section["values"] = columns(sampled_values(profile, Request()).to_frame(), ["reference", "runtime"])
    return section


def _diff(comparison: Comparison) -> dict[str, Any]:
    return {
        "verdict": comparison.verdict.value,
        "lines": [method_line(method) for method in comparison.methods],
        "rows": columns_of_rows(comparison.rows, _DIFF_COLUMNS),
        "notes": list(comparison.notes),
    }
