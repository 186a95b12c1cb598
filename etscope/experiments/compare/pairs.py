"""Run two programs in pairs. Both are loaded afresh again and again, since a place in memory is luck too."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from etscope.capture.calls import SavedCall
from etscope.capture.finding import CaptureFiles
from etscope.extensions.extensions import Extensions
from etscope.files.blob import Blob
from etscope.program.failures import RunError
from etscope.targets.capturing import CaptureError, Step, calls_of_run
from etscope.targets.job import Call, Instance, Job, Outcome, Target, Tracing
from etscope.targets.machine import Machine
from etscope.targets.values import as_data

WARMUP_RUNS = 1  # After each load.

_SECONDS_PER_LOAD = 0.25  # Of timed runs, at least; and as long as loading takes, or most of the time would go on that.
_FEWEST_PAIRS, _MOST_PAIRS = 4, 40
_TRIAL_RUNS = 3


@dataclass(eq=False, kw_only=True)
class Contender:
    """A program, and what its runs have given so far."""

    files: CaptureFiles
    steps: Sequence[Step]
    traces: list[Blob] = field(default_factory=list)  # One for each load.
    saved_calls: list[SavedCall] = field(default_factory=list)

    def instance(self, tracing: Tracing) -> Instance:
        assert self.files.program is not None
        return Instance(program=self.files.program, data=self.files.data, tracing=tracing)


class PairedRuns:
    def __init__(self, contenders: Sequence[Contender], target: Target, extensions: Extensions, scratch: Path) -> None:
        """It first runs each alone, for its outputs and to see how long it takes."""
        self._contenders = contenders
        self._target = target
        self._extensions = extensions
        self._scratch = scratch
        self._chance = random.Random()
        self.loads = 0
        trials = [self._try(each) for each in contenders]
        self.machine: Machine = trials[-1].machine
        load_seconds = sum(trial.load_seconds for trial in trials)
        run_seconds = sum(trial.run_seconds for trial in trials)
        wanted = max(_SECONDS_PER_LOAD, load_seconds) / max(run_seconds, 1e-9)
        self.pairs_per_load = 2 * round(min(max(wanted, _FEWEST_PAIRS), _MOST_PAIRS) / 2)
        self.seconds_per_load = load_seconds + run_seconds * (WARMUP_RUNS + self.pairs_per_load)

    def add(self, loads: int) -> None:
        """In one job."""
        calls: list[Call] = []
        made = []
        for number in range(self.loads, self.loads + loads):
            instances = {each: each.instance(Tracing.TIMES) for each in self._contenders}
            made.append(instances)
            in_order = self._contenders if number % 2 == 0 else self._contenders[::-1]
            for _ in range(WARMUP_RUNS):
                calls += [
                    call for each in in_order for call in calls_of_run(instances[each], each.steps, is_warmup=True)
                ]
            calls += self._pairs(instances)
        outcome = self._run(calls, self._contenders[-1])
        for instances in made:
            for contender, instance in instances.items():
                trace = outcome.instances[instance].trace
                assert trace is not None
                contender.traces.append(trace)
        self.loads += loads
        self.machine = outcome.machine

    def _pairs(self, instances: dict[Contender, Instance]) -> list[Call]:
        """Each goes first in half of them, in random order. With the same steps, they take turns at each."""
        orders = [self._contenders, self._contenders[::-1]] * (self.pairs_per_load // 2)
        self._chance.shuffle(orders)
        calls = []
        for order in orders:
            runs = [calls_of_run(instances[each], each.steps) for each in order]
            turns = zip(*runs, strict=True) if len(runs[0]) == len(runs[-1]) else runs
            calls += [call for turn in turns for call in turn]
        return calls

    def _try(self, contender: Contender) -> "_Trial":
        instance = contender.instance(Tracing.OFF)
        runs = [calls_of_run(instance, contender.steps, keeps_outputs=turn == 0) for turn in range(_TRIAL_RUNS)]
        outcome = self._run([call for run in runs for call in run], contender)
        contender.saved_calls = [
            SavedCall(call.method, as_data(call.inputs), outcome.calls[call].outputs or []) for call in runs[0]
        ]
        return _Trial(
            machine=outcome.machine,
            load_seconds=outcome.instances[instance].load_seconds,
            run_seconds=min(sum(outcome.calls[call].seconds for call in run) for run in runs),
        )

    def _run(self, calls: Sequence[Call], blamed: Contender) -> Outcome:
        try:
            return self._target.run(
                Job(calls=calls, extensions=self._extensions, description="Comparing"), self._scratch
            )
        except RunError as error:
            named = (
                each for each in self._contenders if each.files.program and each.files.program.name == error.subject
            )
            raise CaptureError.of(error, next(named, blamed).files) from error


@dataclass(frozen=True, kw_only=True)
class _Trial:
    machine: Machine
    load_seconds: float
    run_seconds: float
