"""`numerics`: choose the runs and their inputs, check each, and give a verdict."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import torch

from etscope.capture.calls import SavedCall, read_calls
from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.files.blob import Source, open_blob
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.numerics.comparison import Metrics
from etscope.inspector.numerics.inputs import RunId, input_choices, saved_call
from etscope.inspector.numerics.reference import Reference
from etscope.inspector.numerics.rows import COLUMNS, covered_nodes, rows_of
from etscope.inspector.numerics.run_check import RunCheck, RunChecker
from etscope.inspector.numerics.thresholds import Thresholds
from etscope.support.frames import REAL, make_table, records, with_notes
from etscope.support.results import Table, unconverted

MIN_COVERAGE = 0.9


@dataclass
class Request:
    run: int | None = None
    method: str | None = None
    inputs: Source | None = None
    outputs: Source | None = None
    min_snr_db: float | Mapping[str, float] | None = None
    metrics: Metrics = field(default_factory=dict)
    reset_state: bool = False  # The run began from the initial state, whatever came before it.
    sampled: str | None = None
    samples: list[Any] = field(default_factory=list)  # Filled in for plots: (row, reference values, runtime values).


def numerics(profile: Profile, request: Request) -> Table:
    profile.capture.require_unchanged()
    return unconverted(_numerics(profile.capture, profile.models, profile.timings_if_any, request))


def _numerics(
    capture: Capture, models: Mapping[str, MethodModel], timings: Timings | None, request: Request
) -> pd.DataFrame:
    record, thresholds = capture.require_record("numerics"), Thresholds(request.min_snr_db)
    if clash := request.metrics.keys() & COLUMNS.keys():
        raise UsageError("metrics", f"{min(clash)} is already a column", "Give your metric another name.")
    saved, source = saved_inputs(capture, request.inputs)
    outputs = read_calls(request.outputs, unnamed="out") if request.outputs is not None else None
    rows, notes, covered, total = list[dict[str, Any]](), list(capture.notes), 0, 0
    for method, run, history, ids in _runs_to_check(capture, models, timings, request, saved or outputs):
        reference = Reference(record, method)
        if request.reset_state or not reference.is_stateful:
            history, ids = history[-1:], ids[-1:]
        checker, results = RunChecker(capture, models, reference, thresholds, request.metrics, request.sampled), None
        if outputs is not None:
            results = _saved_outputs(
                reference, saved_call(outputs, ids[-1], method, str(request.outputs)), str(request.outputs)
            )
        tried: list[tuple[str, RunCheck]] = []
        with torch.no_grad():
            for choice in input_choices(capture, reference, ids, saved, source):
                tried.append((choice.origin, checker.check(timings, history, choice, results)))
                if not tried[-1][1].other_inputs:
                    break
        origin, result = tried[0] if tried[-1][1].other_inputs else tried[-1]
        rows += [{"method": method, "run": run} | row for row in rows_of(result, models[method])]
        notes += [*_run_notes(result, reference, run, origin), *result.notes]
        covered, total = covered + covered_nodes(result), total + len(reference.graph.nodes)
    table = make_table(rows, COLUMNS | dict.fromkeys(request.metrics, REAL))
    plain = records(table)
    request.samples += [
        (row, *full["_check"].sample)
        for row, full in zip(plain, rows, strict=True)
        if "_check" in full and full["_check"].sample
    ]
    first = next((row for row in plain if row["status"] == "diverged"), None)
    coverage = covered / total if total else 1.0
    complete = coverage >= MIN_COVERAGE and not any(row["status"] == "inputs_differ" for row in plain)
    non_finite = {kind: number for number, row in reversed(list(enumerate(plain))) if (kind := row["non_finite"])}
    for kind, number in sorted(non_finite.items(), key=lambda pair: pair[1]):
        also = (
            "so does the reference"
            if rows[number]["_check"].accumulated.reference_non_finite
            else "the reference does not"
        )
        notes.append(
            f"The first op to give {'NaN' if kind == 'nan' else 'infinity'} is {_where(plain[number])}; {also}."
        )
    first_non_finite = plain[non_finite.get("nan", non_finite.get("inf", 0))] if non_finite else None
    verdict = "diverged" if first else "match" if complete else "incomplete"
    return with_notes(
        table, notes, verdict=verdict, coverage=coverage, first_divergence=first, first_non_finite=first_non_finite
    )


def sampled_values(profile: Profile, request: Request) -> Table:
    capture = profile.capture
    numerics(profile, request)
    wanted = [
        each
        for each in request.samples
        if (each[0]["node"] == request.sampled if request.sampled else each[0]["status"] == "diverged")
    ]
    if not (wanted := wanted or (request.samples[-1:] if request.sampled is None else [])):
        raise UsageError(
            capture.name,
            f"no tensor {request.sampled or ''} could be compared",
            "Take a name from the `node` column of numerics.",
        )
    row, reference, runtime = wanted[0]
    return unconverted(with_notes(pd.DataFrame({"reference": reference, "runtime": runtime}), [], row=row))


def saved_inputs(capture: Capture, inputs: Source | None) -> tuple[dict[int, SavedCall] | None, str]:
    """Those that were named, or else those that etscope saved when it made the capture."""
    own = capture.files.calls if capture.runtime and capture.bundle is None else None
    blob = open_blob(inputs) if inputs is not None else own
    calls = read_calls(blob) if blob else {}
    return (
        (calls, blob.name)
        if blob and (inputs is not None or all(call.inputs for call in calls.values()))
        else (None, "")
    )


def _runs_to_check(
    capture: Capture,
    models: Mapping[str, MethodModel],
    timings: Timings | None,
    request: Request,
    saved: dict[int, SavedCall] | None,
) -> Iterator[tuple[str, int, list[int], list[RunId]]]:
    """(method, run, that method's runs up to it, and their ids)."""
    recorded = [name for name, model in models.items() if model.graph]
    if not recorded or request.method not in (None, *recorded):
        cause = f"it has no graph for {request.method or 'any method that it maps'}"
        raise UsageError(
            capture.require_record("numerics").name, cause, f"Its methods: {', '.join(recorded) or 'none'}."
        )
    if timings is None:
        default = request.method or recorded[0]
        count = (request.run or 0) + 1
        methods = (
            [call.method or default for call in saved.values()]
            if saved
            else [default] * count
            if request.run is not None
            else recorded
        )
        process, cases, logs = np.zeros(len(methods), int), np.full(len(methods), -1), np.zeros(len(methods), bool)
    else:
        methods, process = [timings.methods[number] for number in timings.method_of_run], timings.process
        cases, logs = (
            timings.runs.trace.blocks.bundled_input[timings.runs.block],
            np.isin(timings.runs.block, timings.runs.trace.debug.block),
        )
    if request.run is not None and not 0 <= request.run < len(methods):
        raise UsageError(capture.name, f"there is no run {request.run}", f"Its runs are 0 to {len(methods) - 1}.")
    first: dict[str, int] = {}
    for run in [*np.flatnonzero(logs).tolist(), *range(len(methods))] if request.run is None else [request.run]:
        if "|" in methods[run]:
            raise UsageError(
                capture.name, f"run {run} may be any of {methods[run]}", "Name each run's method with --run-methods."
            )
        if methods[run] in recorded and request.method in (None, methods[run]):
            first.setdefault(methods[run], run)
    if not first:
        raise UsageError(capture.name, "no such run is of a method that the record has", "Check --run and --method.")
    for method, run in first.items():
        start = int(process.searchsorted(process[run]))
        history = [each for each in range(start, run + 1) if methods[each] == method]
        yield (
            method,
            run,
            history,
            [RunId(each - start, ordinal, int(cases[each])) for ordinal, each in enumerate(history)],
        )


def _saved_outputs(reference: Reference, call: SavedCall, source: str) -> list[Any]:
    counts = [
        sum(port.kind in kinds for port in reference.graph.outputs)
        for kinds in (["user_output"], ["user_output", "user_input_mutation"])
    ]
    if len(call.outputs) not in counts:
        raise UsageError(
            source,
            f"it has {len(call.outputs)} outputs, and {reference.method} has {counts[0]}",
            "Name the arrays like 0/forward/out0.",
        )
    return call.outputs


def _run_notes(result: RunCheck, reference: Reference, run: int, origin: str) -> Iterator[str]:
    if result.other_inputs:
        yield (
            f"Run {run} of {reference.method} did not have the reference's inputs ({origin}): "
            "its first tensors do not follow from them, "
            "so no layer is blamed for that and accumulated errors are left out. Pass the run's own with --inputs."
        )
    else:
        yield f"Run {run} of {reference.method} is compared on {origin}."
    for each in {each.instruction: each for each in result.observed.departures}.values():
        yield (
            f"The device's {each.backend} kernel at instruction {each.instruction} departs from its own payload "
            f"({each.difference.snr_db:.1f} dB from the replay), so no layer inside it is blamed."
        )
    if failures := list(result.comparison.failures.values()):
        yield f"The reference could not run {len(failures)} nodes, which are not checked: {failures[0]}."
    if any(node.is_quantization for node in reference.graph.nodes):
        yield (
            "The reference graph is itself quantized, so this checks the runtime against it; "
            "--quantization measures it against float."
        )


def _where(row: dict[str, Any]) -> str:
    return " ".join(
        [
            row["op"],
            *([f"in {row['module']}"] if row["module"] else []),
            *([f"at {row['source']}"] if row["source"] else []),
        ]
    )
