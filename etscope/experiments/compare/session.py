"""One comparison: run more pairs until the verdict is settled or the time is up, and keep the two captures."""

import secrets
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from etscope.capture.finding import CaptureFiles
from etscope.capture.manifest import Manifest
from etscope.capture.opening import ReadSettings, read_capture
from etscope.capture.writing import writing_capture
from etscope.errors import UsageError
from etscope.experiments.compare.steps import steps_of_both
from etscope.experiments.pairs import Contender, PairedRuns
from etscope.experiments.programs import model_files, with_manifest
from etscope.files.atomic import PathLike, scratch_folder
from etscope.files.blob import same_bytes
from etscope.inspector.attribution.failures import name_layers
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.regression.comparison import compare
from etscope.inspector.regression.gate import Gate
from etscope.inspector.regression.limits import DEFAULT_TIME_LIMIT
from etscope.inspector.regression.paired import FEWEST_LOADS, looks
from etscope.inspector.regression.result import Comparison, Verdict
from etscope.inspector.regression.sampling import sample_of
from etscope.support.caller import option
from etscope.targets.capturing import CaptureError, Step
from etscope.targets.job import Target

SIDES = ("base", "new")


@dataclass(frozen=True, kw_only=True)
class ComparePlan:
    inputs: Any = None
    methods: Sequence[str] = ()
    phase: str | None = None
    gate: Gate
    commit: str | None = None
    date: str | None = None
    time_limit: float = DEFAULT_TIME_LIMIT
    folder: PathLike | None = None
    force: bool = False

    def __post_init__(self) -> None:
        if not self.time_limit > 0:
            raise UsageError(option("time_limit"), f"{self.time_limit} seconds are too few", "Give more than 0.")


def run_comparison(programs: Sequence[Profile], target: Target, plan: ComparePlan) -> Comparison:
    """`programs` are the base and the new one, opened without traces."""
    deadline = time.monotonic() + plan.time_limit
    target.require_any_job("compare")
    base, new = (program.capture for program in programs)
    steps, notes = steps_of_both(base, new, plan.inputs, plan.methods)
    contenders = [
        Contender(files=model_files(capture.files), steps=calls)
        for capture, calls in zip((base, new), steps, strict=True)
    ]
    are_identical = _are_identical(base.files, new.files)
    if are_identical:
        notes.append("The programs are identical, byte for byte, so one of them ran for both.")
        plan = replace(plan, methods=list(dict.fromkeys(step.method for step in steps[0])))
    with ExitStack() as stack:
        folders = [Path(plan.folder, side) for side in SIDES] if plan.folder is not None else []
        given = [plan.inputs, *(program.capture.files.besides_traces() for program in programs)]
        writing = partial(writing_capture, inputs=given, notes=notes, force=plan.force)
        writers = [
            stack.enter_context(writing(folder, carried=contender.files.besides_traces()))
            for folder, contender in zip(folders, contenders, strict=False)
        ]
        scratch = stack.enter_context(scratch_folder())
        try:
            runs = PairedRuns(contenders[:1] if are_identical else contenders, target, programs[0].extensions, scratch)
            session = _CompareSession(programs, contenders, runs, plan, notes)
            comparison = session.once_for_both() if are_identical else session.until_settled(deadline)
        except CaptureError as error:
            raise name_layers(error, error.files) from error
        for writer, contender in zip(writers, contenders, strict=False):
            writer.commit(*session.capture_of(contender), check=lambda _: None)  # It was opened at the last look.
    return comparison


class _CompareSession:
    def __init__(
        self,
        programs: Sequence[Profile],
        contenders: Sequence[Contender],
        runs: PairedRuns,
        plan: ComparePlan,
        notes: list[str],
    ) -> None:
        self._programs = programs
        self._contenders = contenders
        self._runs = runs
        self._plan = plan
        self._notes = notes
        self._pairing = secrets.token_hex(8)
        base, new = (program.capture.origin.revision for program in programs)
        self._revisions = [base, new.restated(plan.commit, plan.date)]

    def once_for_both(self) -> Comparison:
        """Run one of two identical programs. There is nothing to settle, but the captures are still wanted."""
        self._runs.add(1)
        base, new = self._contenders
        new.loads, new.saved_calls = base.loads, base.saved_calls
        return self._look()

    def until_settled(self, deadline: float) -> Comparison:
        start = time.monotonic()
        seconds_per_load = self._runs.seconds_per_load
        comparison = None
        for planned in looks():
            affordable = int((deadline - time.monotonic()) / max(seconds_per_load, 1e-6))
            count = min(planned - self._runs.loads, max(affordable, FEWEST_LOADS - self._runs.loads))
            if count <= 0:
                break
            self._runs.add(count)
            comparison = self._look()
            seconds_per_load = (time.monotonic() - start) / self._runs.loads
            if self._runs.loads < planned or _is_settled(comparison, self._plan.gate):
                break
        assert comparison is not None
        return comparison

    def capture_of(self, contender: Contender) -> tuple[CaptureFiles, Manifest]:
        side = self._contenders.index(contender)
        remembered = self._programs[side].capture.settings.phases
        judging = {"gate": self._plan.gate.to_options(), "methods": list(self._plan.methods)}
        phases = _one_runs_phases(remembered, contender.steps) * self._runs.pairs_per_load
        return self._runs.capture_of(
            contender, self._revisions[side], judging, stated_phases=phases, pairing=self._pairing, notes=self._notes
        )

    def _look(self) -> Comparison:
        sample = partial(sample_of, warmup=None, among=Selection(phase=self._plan.phase))
        base, new = (sample(self._profile(*side)) for side in zip(self._programs, self._contenders, strict=True))
        return compare(base, new, self._plan.gate)

    def _profile(self, program: Profile, contender: Contender) -> Profile:
        """Open the runs so far, reusing the links to the record, which take longer to make than the runs."""
        files = with_manifest(*self.capture_of(contender))
        capture = read_capture(replace(files, record=None), ReadSettings())
        capture = replace(capture, record=program.capture.record, program=program.capture.program)
        timings = Timings(capture, program.models, None, program.extensions)
        return replace(program, capture=capture, timings_if_any=timings, units=replace(program.units, ticks="ns"))


def _is_settled(comparison: Comparison, gate: Gate) -> bool:
    """Whether there is a regression, or else no check that counts and that more runs could decide."""
    undecided = any(
        check.verdict is Verdict.INCONCLUSIVE and check.row.needs_more_runs and check.measure not in gate.accept
        for check in comparison.checks
    )
    return comparison.verdict is Verdict.REGRESSION or not undecided


def _one_runs_phases(stated: str | Sequence[str] | None, steps: Sequence[Step]) -> list[str]:
    """Return the phases that `run` gave each call of a generation, if the calls are still the same."""
    labels = [] if stated is None or isinstance(stated, str) else list(stated)
    turns, spare = divmod(len(labels), len(steps))
    first = labels[: len(steps)]
    return first if not spare and first * turns == labels and not any("*" in label for label in first) else []


def _are_identical(base: CaptureFiles, new: CaptureFiles) -> bool:
    first, second = ([blob.data for blob in (files.program, *files.data) if blob] for files in (base, new))
    return list(map(len, first)) == list(map(len, second)) and all(map(same_bytes, first, second))
