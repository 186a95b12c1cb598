"""Export a model for each setting, measure them in fresh processes that take turns, and keep a capture of each."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from etscope.accuracy.levels import Thresholds, coarsest
from etscope.capture import names
from etscope.capture.calls import SavedCall, encode_calls
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.origin import revision_of
from etscope.capture.writing import CaptureWriter, writing_capture
from etscope.export.lowering import by_method, export_methods
from etscope.files import atomic
from etscope.files.blob import open_blob
from etscope.inspector.attribution.precision import precision_of_method
from etscope.inspector.attribution.profile import join
from etscope.lowering.eager import run_eagerly
from etscope.lowering.expectations import Expectations, example_calls
from etscope.program.failures import RunError
from etscope.program.reader import read_program
from etscope.support import progress
from etscope.support.caller import flags_of_command
from etscope.support.notes import EMULATED_TIMES, REFERENCE_TIMES
from etscope.targets.capturing import Step, inputs_file
from etscope.targets.choosing import target_at
from etscope.targets.machine import Machine
from etscope.targets.values import as_data
from etscope.workflows.bench.process import Measured, Order, measure_in_fresh_process
from etscope.workflows.bench.result import Agreement, Bench, BenchRow, bench_row
from etscope.workflows.bench.settings import Setting
from etscope.workflows.checking import Checker
from etscope.workflows.exporting import ExportPlan, export_into
from etscope.workflows.factory import Made
from etscope.workflows.failed_runs import explain_and_keep, explaining_lowering


@dataclass(frozen=True, kw_only=True)
class Effort:
    processes: int
    runs: int
    warmup: int


@dataclass(kw_only=True)
class _Candidate:
    setting: Setting
    folder: Path
    writer: CaptureWriter
    files: CaptureFiles
    notes: list[str]
    measured: list[Measured] = field(default_factory=list)


def run_bench(
    made: Made,
    settings: Sequence[Setting],
    effort: Effort,
    *,
    folder: str,
    imports: Sequence[str],
    min_snr_db: float | None,
    force: bool = False,
) -> Bench:
    """`imports` are the modules that each process needs, for the user's operators and backends."""
    exports = {
        keeps: export_methods(made.model, made.inputs, None, None, keep_layouts=keeps)
        for keeps in {setting.plan.uses_executorch for setting in settings}
    }
    exported = exports[settings[0].plan.uses_executorch]
    calls = run_eagerly(by_method(made.model, made.model), exported, example_calls(exported))
    expectations = Expectations(examples=calls, calls=calls)
    steps = [Step(call.method, call.inputs) for call in calls]
    eager = [SavedCall(call.method, as_data(call.inputs), as_data(call.outputs)) for call in calls]
    with ExitStack() as writers:
        candidates = []
        for setting in progress.track(settings, "Exporting"):
            own = Path(folder, re.sub(r"[^\w+=.]+", "-", setting.label))
            writer = writers.enter_context(writing_capture(own, force=force))
            with explaining_lowering(Checker(target_at(setting.place), setting.plan.extensions, writer.scratch), own):
                lowered = export_into(writer.scratch, exports[setting.plan.uses_executorch], expectations, setting.plan)
            atomic.write(writer.scratch / names.CALLS, [encode_calls(eager).data])
            candidates.append(
                _Candidate(setting=setting, folder=own, writer=writer, files=lowered.files, notes=lowered.notes)
            )
        for _, candidate in progress.track(list(itertools.product(range(effort.processes), candidates)), "Measuring"):
            order = _order(candidate, effort, imports)
            try:
                candidate.measured.append(measure_in_fresh_process(order, candidate.setting.label))
            except RunError as error:
                files = replace(candidate.files, calls=inputs_file(steps))
                raise explain_and_keep(error, files, candidate.folder) from error
        rows = [
            bench_row(candidate.setting, candidate.measured, _threshold(candidate, min_snr_db), str(candidate.folder))
            for candidate in candidates
        ]
        for candidate in candidates:
            _keep(candidate, list(exported), effort)
    return _result(rows, settings, effort, candidates[0].measured[0].machine)


def _threshold(candidate: _Candidate, min_snr_db: float | None) -> float:
    """The user's, or else the level of the coarsest format in the program."""
    assert candidate.files.program is not None
    methods = read_program(candidate.files.program).methods.values()
    precision = coarsest(precision_of_method(method, candidate.setting.plan.extensions) for method in methods)
    return Thresholds(min_snr_db).for_one_op(precision)


def _order(candidate: _Candidate, effort: Effort, imports: Sequence[str]) -> Order:
    scratch = candidate.writer.scratch
    return Order(
        place=candidate.setting.place,
        program=str(scratch / names.PROGRAM),
        calls=str(scratch / names.CALLS),
        scratch=str(scratch),
        imports=list(imports),
        backend_options=dict(candidate.setting.plan.running_options),
        runs=effort.runs,
        warmup=effort.warmup,
        flags=flags_of_command(),
    )


def _keep(candidate: _Candidate, methods: list[str], effort: Effort) -> None:
    plan = candidate.setting.plan
    first = candidate.measured[0]
    options = {
        "backends": plan.backend_names,
        "backend_options": _options_in_force(plan, first.backend_options),
        "warmup": effort.warmup + 1,  # The first run is timed apart.
        "tensors": "off",
        "threads": first.machine.threads,
    }
    manifest = Manifest(
        runtime=plan.runtime,
        cpu=first.machine.cpu,
        versions=first.machine.versions,
        device=first.machine.device,
        options=options,
        run_methods=methods * effort.runs,
        notes=candidate.notes,
        **asdict(revision_of()),
    )
    traces = [replace(open_blob(each.trace), name="the new trace") for each in candidate.measured]
    files = replace(candidate.files, traces=traces)
    candidate.writer.commit(files, manifest, check=partial(join, extensions=plan.extensions))


def _options_in_force(plan: ExportPlan, running: Mapping[str, Any]) -> dict[str, Any]:
    in_force = {}
    for name, backend in zip(plan.backend_names, plan.backends, strict=True):
        defaults = {key: option.default for key, option in getattr(backend, "options", {}).items()}
        in_force[name] = {**running.get(name, {}), **defaults, **plan.lowering_options.get(name, {})}
    return in_force


def _result(rows: list[BenchRow], settings: Sequence[Setting], effort: Effort, machine: Machine) -> Bench:
    notes = [
        f"Times are means of the median in each process ({effort.processes} a setting), with 95% intervals, "
        "and include copying inputs and outputs. snr_db is against eager PyTorch."
    ]
    if any(each.plan.runtime == "reference" for each in settings):
        notes.append(REFERENCE_TIMES)
    if any(math.isnan(row.load_time) for row in rows):
        notes.append("Where load_time is missing, methods load in their first run, so first_time has it.")
    if machine.device.is_emulated:
        notes.append(EMULATED_TIMES)
    elif machine.device.name:
        notes.append(f"Run on {machine.device.name}: {machine.cpu}.")
    verdict = Agreement.MATCH if all(row.matches for row in rows) else Agreement.MISMATCH
    return Bench(rows=rows, notes=notes, verdict=verdict)
