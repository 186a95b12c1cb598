"""One sweep. Settings that can share a process take turns run by run, and the others load by load."""

import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from etscope.accuracy.levels import Thresholds, coarsest
from etscope.accuracy.measure import compare
from etscope.capture.calls import SavedCall
from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.experiments.bench.programs import SizedProgram
from etscope.experiments.bench.result import Agreement, Bench, BenchRow
from etscope.experiments.pairs import Contender, PairedRuns
from etscope.extensions.extensions import NO_EXTENSIONS
from etscope.files.atomic import PathLike, scratch_folder
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.attribution.precision import precision_of_method
from etscope.inspector.attribution.profile import join
from etscope.inspector.regression.statistics import NEARLY_ZERO, trimmed_mean
from etscope.program.state import is_stateful
from etscope.support import progress
from etscope.support.caller import option
from etscope.support.notes import EMULATED_TIMES, REFERENCE_TIMES
from etscope.support.wording import counted
from etscope.targets.capturing import CaptureError
from etscope.targets.choosing import Place, target_at
from etscope.targets.job import Tracing

_MILLISECONDS = 1e3


@dataclass(frozen=True, kw_only=True)
class BenchOptions:
    threads: Sequence[int | None]
    processes: int
    runs: int
    warmup: int
    min_snr_db: float | None
    folder: PathLike | None
    force: bool

    def __post_init__(self) -> None:
        for name, least in (("processes", 1), ("runs", 1), ("warmup", 0)):
            if getattr(self, name) < least:
                raise UsageError(option(name), f"{getattr(self, name)} is too few", f"Give {least} or more.")


@dataclass(frozen=True, eq=False, kw_only=True)
class _Setting:
    label: str
    program: SizedProgram
    place: Place
    untraced: Contender
    traced: Contender
    folder: Path | None


class _Interval(NamedTuple):
    value: float
    low: float | None
    high: float | None


def run_bench(programs: Sequence[SizedProgram], options: BenchOptions) -> Bench:
    settings = _settings(programs, options)
    with ExitStack() as stack:
        given = [program.profile.capture.files.blobs() for program in programs]
        writers = {
            setting: stack.enter_context(writing_capture(setting.folder, inputs=given, force=options.force))
            for setting in settings
            if setting.folder
        }
        try:
            runs = _time(settings, options, stack.enter_context(scratch_folder()))
        except CaptureError as error:
            raise name_layers(error, error.files) from error
        for setting, writer in writers.items():
            program, running = setting.program, setting.traced.loads[0].backend_options
            in_force = {name: {**running.get(name, {}), **values} for name, values in program.lowering_options.items()}
            facts = (
                {"backends": list(in_force), "backend_options": in_force} if in_force else {"backend_options": running}
            )
            paired = runs[setting.place]
            files, manifest = paired.capture_of(setting.traced, program.revision, facts, notes=program.notes)
            writer.commit(files, manifest, check=partial(join, extensions=program.profile.extensions))

    rows = []
    for setting in settings:
        first = next(other for other in settings if other.program.shapes == setting.program.shapes)
        rows.append(_row(setting, first, runs[setting.place].machine.threads, options.min_snr_db))
    judged = {row.matches for row in rows} - {None}
    verdict = Agreement.MISMATCH if False in judged else Agreement.MATCH if judged else Agreement.UNCHECKED
    return Bench(rows=rows, verdict=verdict, notes=_notes(settings, rows, runs, options))


def _settings(programs: Sequence[SizedProgram], options: BenchOptions) -> list[_Setting]:
    """List the settings by input size, so that those which can be compared are side by side."""
    sizes = list(dict.fromkeys(program.shapes for program in programs))
    settings = {}
    for program in sorted(programs, key=lambda program: sizes.index(program.shapes)):
        contender = partial(
            Contender, files=program.files, steps=program.steps, backend_options=program.running_options
        )
        # Code that a backend specialises after some runs must agree too. A stateful model has moved on by then.
        checks_last = not is_stateful(program.profile.capture.require_program("bench"))
        for threads in options.threads:
            words = [
                program.label,
                len(options.threads) > 1 and f"threads={threads}",
                len(sizes) > 1 and program.shapes,
            ]
            label = " ".join(word for word in words if word)
            settings[label] = _Setting(
                label=label,
                program=program,
                place=replace(program.place, threads=threads),
                untraced=contender(tracing=Tracing.OFF, keeps_last_outputs=checks_last),
                traced=contender(),
                folder=None if options.folder is None else Path(options.folder, re.sub(r"[^\w+=.]+", "-", label)),
            )
    return list(settings.values())


def _time(settings: Sequence[_Setting], options: BenchOptions, scratch: Path) -> dict[Place, PairedRuns]:
    runs = {}
    for place in dict.fromkeys(setting.place for setting in settings):
        sharing = [setting for setting in settings if setting.place == place]
        target = target_at(place)
        target.require_any_job("bench")
        runs[place] = PairedRuns(
            [contender for setting in sharing for contender in (setting.untraced, setting.traced)],
            target,
            sum((setting.program.profile.extensions for setting in sharing), NO_EXTENSIONS),
            scratch,
            warmup=1 + options.warmup,  # The first run is timed apart.
            pairs_per_load=options.runs,
        )
    for paired in progress.track([*runs.values()] * options.processes, "Measuring"):
        paired.add(1)
    return runs


def _row(setting: _Setting, base: _Setting, threads: int | None, min_snr_db: float | None) -> BenchRow:
    loads = setting.untraced.loads
    first = _interval([load.first_seconds * _MILLISECONDS for load in loads])
    load_time = _interval([load.load_seconds * _MILLISECONDS for load in loads]).value
    steady, traced = (_interval(_medians(contender)) for contender in (setting.untraced, setting.traced))
    ratio = _interval(_medians(setting.untraced) / np.maximum(_medians(base.untraced), NEARLY_ZERO))

    expected = setting.program.eager or (base.traced.saved_calls if base is not setting else [])
    actual = [setting.traced.saved_calls, *(load.last_calls for load in loads)]
    snr_db = min((level for calls in actual for level in agreement(calls, expected)), default=None)
    profile = setting.program.profile
    methods = profile.capture.require_program("bench").methods.values()
    precision = coarsest(precision_of_method(method, profile.extensions) for method in methods)
    return BenchRow(
        setting=setting.label,
        threads=threads,
        input_shapes=setting.program.shapes,
        load_time=load_time if loads[0].load_seconds else None,
        first_time=first.value,
        first_low=first.low,
        first_high=first.high,
        steady_time=steady.value,
        steady_low=steady.low,
        steady_high=steady.high,
        traced_time=traced.value,
        traced_low=traced.low,
        traced_high=traced.high,
        ratio=ratio.value,
        ratio_low=ratio.low,
        ratio_high=ratio.high,
        snr_db=snr_db,
        matches=None if snr_db is None else snr_db >= Thresholds(min_snr_db).for_one_op(precision),
        capture=str(setting.folder) if setting.folder else None,
    )


def agreement(actual: Sequence[SavedCall], expected: Sequence[SavedCall]) -> list[float]:
    """Return each output's score, in dB."""
    return [
        compare(output, right).score_db
        for call, reference in zip(actual, expected, strict=False)
        for output, right in zip(call.outputs, reference.outputs, strict=False)  # type: ignore[arg-type]
        if output is not None
    ]


def _medians(contender: Contender) -> np.ndarray:
    return np.array([np.median(load.run_seconds) for load in contender.loads]) * _MILLISECONDS


def _interval(by_load: Sequence[float] | np.ndarray) -> _Interval:
    """Estimate a time as `compare` does, with each load as one observation."""
    estimate = trimmed_mean(np.log(np.maximum(by_load, NEARLY_ZERO))[:, None])
    (low,), (high,) = estimate.ratios() if len(by_load) > 1 else ((None,), (None,))
    return _Interval(float(np.exp(estimate.value[0])), low, high)


def _notes(
    settings: Sequence[_Setting], rows: Sequence[BenchRow], runs: dict[Place, PairedRuns], options: BenchOptions
) -> list[str]:
    machine = runs[settings[0].place].machine
    has_eager = all(setting.program.eager for setting in settings)
    against = "eager PyTorch" if has_eager else "the first setting with those inputs"
    notes = [
        f"Times are from {counted(options.processes, 'load')} of each setting, on "
        f"{machine.device.name or 'this computer'} ({machine.cpu}), and include copying inputs and outputs. "
        f"snr_db is against {against}."
    ]
    if any(place.runtime == "reference" for place in runs):
        notes.append(REFERENCE_TIMES)
    if machine.device.is_emulated:
        notes.append(EMULATED_TIMES)
    if any(row.load_time is None for row in rows):
        notes.append("Where load_time is missing, methods load in their first run, so first_time has it.")
    return [*notes, *(note for setting in settings for note in setting.program.notes)]
