"""Run the whole program and its probes on the target, judge each, and keep the table."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from etscope.accuracy.rounding import TRIALS
from etscope.capture.opening import Capture
from etscope.experiments.bisect.judging import ProbeJudgement, judge
from etscope.experiments.bisect.naming import Kernels, kernels_in, plain_names
from etscope.experiments.bisect.probes import Probe
from etscope.experiments.bisect.reference import NudgedLoad, ReferenceLoad
from etscope.experiments.bisect.result import ProbeRow, ProbeStatus
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.precision import precision_of_method
from etscope.ops import kinds
from etscope.program.failures import RunError
from etscope.program.model import KernelCall, Program
from etscope.runtime.signature import flatten
from etscope.targets.capturing import Step, calls_of_run
from etscope.targets.job import Call, Instance, Job, Outcome, Target, Tracing
from etscope.targets.machine import Machine


@dataclass(frozen=True, eq=False, kw_only=True)
class ProbeRun:
    judgement: ProbeJudgement
    kernels: Kernels
    job: int  # The trip to the target that ran it, from 1.
    expected: Sequence[Any] = ()
    judge: Callable[[Sequence[Any]], ProbeJudgement] | None = None  # Judges other outputs of the same call.

    @property
    def kernel_names(self) -> Counter[str]:
        return plain_names(chain.from_iterable(self.kernels.values()))


class Prober:
    def __init__(self, target: Target, extensions: Extensions, scratch: Path) -> None:
        self._target = target
        self.rows: list[ProbeRow] = []
        self.machine: Machine | None = None
        self._extensions = extensions
        self._scratch = scratch
        self._jobs = 0

    def whole(self, capture: Capture, program: Program, steps: Sequence[Step]) -> list[ProbeRun]:
        """Run and judge each call of the real file. Raise RunError if the reference cannot run it."""
        assert capture.files.program is not None
        expected = ReferenceLoad(program, self._extensions).run(steps)
        instance = Instance(program=capture.files.program, data=capture.files.data, tracing=Tracing.TIMES)
        calls = calls_of_run(instance, steps, keeps_outputs=True)
        try:
            outcome = self._run(calls)
        except RunError as error:
            if error.failure.missing_operators or error.failure.missing_backends:
                raise
            return [self._failed(error, is_suspect=error.failure.method in (None, step.method)) for step in steps]
        trials = _ProbeTrials(program, self._extensions, steps)
        results = []
        for number, call in enumerate(calls):
            actual = flatten(outcome.calls[call].outputs)
            precision = precision_of_method(program.methods[call.method], self._extensions)
            judge_call = partial(
                judge, expected=expected[number], trials=partial(trials.of_call, number), precision=precision
            )
            kernels = kernels_in(outcome.instances[instance].trace, number)
            judgement = _unless_random(judge_call(actual), program, call.method)
            results.append(
                ProbeRun(
                    judgement=judgement, kernels=kernels, job=self._jobs, expected=expected[number], judge=judge_call
                )
            )
        return results

    def parts(self, probes: Sequence[Probe]) -> list[ProbeRun]:
        """Run and judge the probes in one job. If that job fails, run each alone."""
        calls = []
        for probe in probes:
            instance = Instance(program=probe.blob, tracing=Tracing.TIMES)
            calls.append(Call(instance=instance, method=probe.method.name, inputs=probe.inputs, keeps_outputs=True))
        try:
            outcome = self._run(calls)
        except RunError as error:
            if len(probes) > 1:
                return [self.parts([probe])[0] for probe in probes]
            return [replace(self._failed(error), expected=self._expected(probes[0]))]
        return [self._judged(probe, call, outcome) for probe, call in zip(probes, calls, strict=True)]

    def note(self, judgement: ProbeJudgement, job: int, **columns: Any) -> None:
        """Add a row to the table."""
        has_numbers = judgement.status is not ProbeStatus.FAILED and not judgement.reason
        row = ProbeRow(
            probe=len(self.rows) + 1,
            job=job,
            status=judgement.status,
            snr_db=judgement.difference.snr_db if has_numbers else None,
            threshold_db=judgement.threshold_db if has_numbers else None,
            **columns,
        )
        self.rows.append(row)

    def _run(self, calls: Sequence[Call]) -> Outcome:
        self._jobs += 1
        job = Job(calls=calls, extensions=self._extensions, description="Probing", finds_crashes=False)
        outcome = self._target.run(job, self._scratch)
        self.machine = outcome.machine
        return outcome

    def _expected(self, probe: Probe) -> list[Any]:
        return ReferenceLoad(probe.program, self._extensions).run([Step(probe.method.name, probe.inputs)])[0]

    def _judged(self, probe: Probe, call: Call, outcome: Outcome) -> ProbeRun:
        steps = [Step(call.method, probe.inputs)]
        expected = self._expected(probe)
        trials = partial(_ProbeTrials(probe.program, self._extensions, steps).of_call, 0)
        actual = flatten(outcome.calls[call].outputs)
        precision = precision_of_method(probe.method, self._extensions)
        judgement = judge(actual, expected, trials, precision, probe.zero_points)
        return ProbeRun(
            judgement=_unless_random(judgement, probe.program, call.method),
            kernels=kernels_in(outcome.instances[call.instance].trace),
            job=self._jobs,
            expected=expected,
        )

    def _failed(self, error: RunError, *, is_suspect: bool = True) -> ProbeRun:
        status = ProbeStatus.FAILED if is_suspect else ProbeStatus.MATCH
        return ProbeRun(
            judgement=ProbeJudgement(status=status, reason=error.failure.reason), kernels={}, job=self._jobs
        )


class _ProbeTrials:
    """Trials of all the calls, made when they are first needed."""

    def __init__(self, program: Program, extensions: Extensions, steps: Sequence[Step]) -> None:
        self._run = cache(lambda number: NudgedLoad(number, program, extensions).run(steps))

    def of_call(self, call: int) -> Iterator[list[Any]]:
        return (self._run(number)[call] for number in range(TRIALS))


def _unless_random(judgement: ProbeJudgement, program: Program, method: str) -> ProbeJudgement:
    calls = (call for call in program.methods[method].instructions if isinstance(call, KernelCall))
    if judgement.status is ProbeStatus.MATCH or not any(call.operator in kinds.RANDOM for call in calls):
        return judgement
    return replace(judgement, status=ProbeStatus.UNCERTAIN, rounding_db=None)
