"""Run programs in turns. All are reloaded many times, since where a program lands in memory affects its speed."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from etscope.capture.calls import SavedCall, encode_calls
from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.origin import Revision
from etscope.extensions.backend_rules import OptionValues
from etscope.extensions.extensions import Extensions
from etscope.files.blob import Blob
from etscope.program.failures import RunError
from etscope.targets.capturing import CaptureError, Step, calls_of_run, manifest_of
from etscope.targets.job import Call, Instance, Job, Outcome, Target, Tracing
from etscope.targets.machine import Machine
from etscope.targets.values import as_data

_SECONDS_PER_LOAD = 0.25  # The least timed work per load. It grows to the load time, so that loading never dominates.
_FEWEST_PAIRS, _MOST_PAIRS = 4, 40
_TRIAL_RUNS = 3

_Run = list[Call]


@dataclass(frozen=True, kw_only=True)
class Load:
    """What one load of a program gave."""

    load_seconds: float  # 0 where the runtime loads a method in its first call.
    first_seconds: float
    run_seconds: list[float]  # After warm-up.
    trace: Blob | None
    last_calls: list[SavedCall]  # From one more run, if the contender keeps its last outputs.
    backend_options: OptionValues  # Those in force.


@dataclass(eq=False, kw_only=True)
class Contender:
    """A program, and what its runs have given so far."""

    files: CaptureFiles
    steps: Sequence[Step]
    tracing: Tracing = Tracing.TIMES
    backend_options: OptionValues = field(default_factory=dict)
    keeps_last_outputs: bool = False
    loads: list[Load] = field(default_factory=list)
    saved_calls: list[SavedCall] = field(default_factory=list)  # From its first run.


class PairedRuns:
    def __init__(
        self,
        contenders: Sequence[Contender],
        target: Target,
        extensions: Extensions,
        scratch: Path,
        *,
        warmup: int = 1,
        pairs_per_load: int | None = None,
    ) -> None:
        """Run each traced contender alone first, for its outputs and its rough time. `warmup` is at least 1."""
        self._contenders = contenders
        self._target = target
        self._extensions = extensions
        self._scratch = scratch
        self._warmup = warmup
        self._chance = random.Random()
        self.machine: Machine
        self.loads = 0
        trials = [self._try(contender) for contender in contenders if contender.tracing is not Tracing.OFF]
        load_seconds = sum(trial.load_seconds for trial in trials)
        run_seconds = sum(min(trial.run_seconds) for trial in trials)
        pairs = max(_SECONDS_PER_LOAD, load_seconds) / max(run_seconds, 1e-9)
        self.pairs_per_load = pairs_per_load or 2 * round(min(max(pairs, _FEWEST_PAIRS), _MOST_PAIRS) / 2)
        self.seconds_per_load = load_seconds + run_seconds * (warmup + self.pairs_per_load)

    def add(self, loads: int) -> None:
        """Load and time every contender this many more times, in one job."""
        calls: list[Call] = []
        planned: list[tuple[Contender, list[_Run]]] = []
        for number in range(self.loads, self.loads + loads):
            runs = {contender: self._runs(contender) for contender in self._contenders}
            planned += runs.items()
            calls += self._in_turns(runs, starts_backwards=number % 2 == 1)
        outcome = self._run(calls, self._contenders[-1])
        for contender, timed_runs in planned:
            contender.loads.append(_load(outcome, timed_runs))
        self.loads += loads

    def capture_of(
        self, contender: Contender, revision: Revision, options: Mapping[str, Any], **facts: Any
    ) -> tuple[CaptureFiles, Manifest]:
        """Return the contender's capture. `facts` are more fields of the manifest."""
        traces = [load.trace for load in contender.loads if load.trace]
        manifest = manifest_of(
            self._target,
            self.machine,
            contender.saved_calls,
            revision,
            {"warmup": self._warmup, "tensors": "off", **options},
            run_methods=[step.method for step in contender.steps] * self.pairs_per_load,
            **facts,
        )
        return replace(contender.files, traces=traces, calls=encode_calls(contender.saved_calls)), manifest

    def _runs(self, contender: Contender) -> list[_Run]:
        instance = _instance(contender, contender.tracing)
        turns = range(self._warmup + self.pairs_per_load)
        runs = [calls_of_run(instance, contender.steps, is_warmup=turn < self._warmup) for turn in turns]
        if contender.keeps_last_outputs:
            runs.append(calls_of_run(instance, contender.steps, keeps_outputs=True, is_warmup=True))
        return runs

    def _in_turns(self, runs: Mapping[Contender, list[_Run]], *, starts_backwards: bool) -> list[Call]:
        """Order the calls. A random half of the timed turns go backwards; runs of equal length alternate by step."""
        timed = [turn % 2 == 1 for turn in range(self.pairs_per_load)]
        self._chance.shuffle(timed)
        calls = []
        for turn, is_backwards in enumerate([starts_backwards] * self._warmup + timed + [False]):
            order = self._contenders[::-1] if is_backwards else self._contenders
            due = [runs[contender][turn] for contender in order if turn < len(runs[contender])]
            by_step = turn >= self._warmup and len(set(map(len, due))) == 1
            calls += [call for group in (zip(*due, strict=True) if by_step else due) for call in group]
        return calls

    def _try(self, contender: Contender) -> Load:
        instance = _instance(contender, Tracing.OFF)
        runs = [calls_of_run(instance, contender.steps, keeps_outputs=turn == 0) for turn in range(_TRIAL_RUNS)]
        outcome = self._run([call for run in runs for call in run], contender)
        contender.saved_calls = _saved(outcome, runs[0])
        return _load(outcome, runs)

    def _run(self, calls: Sequence[Call], blamed: Contender) -> Outcome:
        try:
            outcome = self._target.run(
                Job(calls=calls, extensions=self._extensions, description="Timing"), self._scratch
            )
        except RunError as error:
            candidates = (contender.files for contender in self._contenders)
            named = (files for files in candidates if files.program and files.program.name == error.subject)
            raise CaptureError.of(error, next(named, blamed.files)) from error
        self.machine = outcome.machine
        return outcome


def _instance(contender: Contender, tracing: Tracing) -> Instance:
    files = contender.files
    assert files.program is not None
    return Instance(program=files.program, data=files.data, tracing=tracing, backend_options=contender.backend_options)


def _load(outcome: Outcome, runs: list[_Run]) -> Load:
    seconds = [sum(outcome.calls[call].seconds for call in run) for run in runs]
    instance = outcome.instances[runs[0][0].instance]
    return Load(
        load_seconds=instance.load_seconds,
        first_seconds=seconds[0],
        run_seconds=[taken for taken, run in zip(seconds, runs, strict=True) if not run[0].is_warmup],
        trace=instance.trace,
        last_calls=_saved(outcome, runs[-1]),
        backend_options=instance.backend_options,
    )


def _saved(outcome: Outcome, run: _Run) -> list[SavedCall]:
    kept = [call for call in run if call.keeps_outputs]
    return [SavedCall(call.method, as_data(call.inputs), outcome.calls[call].outputs or []) for call in kept]
