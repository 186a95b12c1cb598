"""Run a program on the calls that eager PyTorch made, and say what is wrong with it, if anything is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from etscope.accuracy.grading import Standing, grade, shortfall
from etscope.accuracy.levels import LEVELS, Precision, precision_of
from etscope.accuracy.measure import INCOMPARABLE, Difference, compare
from etscope.capture.calls import SavedCall, encode_calls
from etscope.capture.finding import CaptureFiles
from etscope.capture.opening import ReadSettings, read_capture
from etscope.errors import EtscopeError
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.precision import precision_of_method
from etscope.inspector.attribution.profile import join
from etscope.inspector.numerics.analysis import numerics
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import NumericsVerdict
from etscope.lowering.eager import EagerCall
from etscope.lowering.failures import ExportFailure
from etscope.program.dataflow import tensors_among
from etscope.program.failures import RunError
from etscope.program.model import Method, Tensor
from etscope.program.reader import read_program
from etscope.targets.job import Call, Instance, Job, Target
from etscope.targets.values import as_data
from etscope.tensors.data import type_of

_STATIC_TENSOR = "resize a static tensor"
_FIXED_INSIDE = "lowering fixed a size inside it, though the input's was declared dynamic"

Differences = Sequence[Sequence[Difference]]  # From eager PyTorch, by call and then by output.


class Stage(Enum):
    LOWERING = auto()
    SIZE = auto()  # The program does not take a size that was declared.
    RUNNING = auto()  # Or loading.
    OUTPUTS = auto()


@dataclass(frozen=True, kw_only=True)
class ExportFault:
    stage: Stage
    reason: str
    mark: str = ""  # The same wherever the same fault shows, whatever its nodes are called.
    error: RunError | None = None

    @classmethod
    def of_lowering(cls, failure: ExportFailure) -> "ExportFault":
        return cls(stage=Stage.LOWERING, reason=failure.reason, mark=failure.place)

    @classmethod
    def of_run(cls, error: RunError) -> "ExportFault":
        failure = error.failure
        if failure.missing_operators:
            reason = f"{failure.runtime} has no kernel for {', '.join(failure.missing_operators)}"
            return cls(stage=Stage.RUNNING, reason=reason, mark="no kernel", error=error)
        mark = re.sub(r"\d+", "", failure.reason)
        return cls(stage=Stage.RUNNING, reason=failure.reason or error.cause, mark=mark, error=error)

    def is_like(self, other: "ExportFault | None") -> bool:
        return other is not None and (self.stage, self.mark) == (other.stage, other.mark)


@dataclass(frozen=True, kw_only=True)
class ProgramCheck:
    fault: ExportFault | None = None
    outputs: Sequence[list[Any]] = ()  # Of each call.
    differences: Differences = ()
    is_coarse: bool = False  # It ran, and computes in a coarser format than float32.
    is_settled: bool = True  # False if rounding or a tie may explain a difference, or may not.

    @property
    def is_right(self) -> bool:
        return self.fault is None and self.is_settled

    @property
    def score_db(self) -> float:
        """Return the score of the worst output that holds real numbers."""
        scores = (difference.score_db for difference in chain(*self.differences) if difference.wrong_share is None)
        return min(scores, default=float("inf"))


@dataclass(frozen=True)
class Checker:
    target: Target
    extensions: Extensions
    scratch: Path

    def check(
        self, files: CaptureFiles, calls: Sequence[EagerCall], rounding: Differences = (), *, is_strict: bool = False
    ) -> ProgramCheck:
        """Make the calls in order, on one load.

        Args:
            files: The program and its external weights.
            calls: With eager PyTorch's outputs, if they are to be judged.
            rounding: What each call's outputs are off by where they are known to be right.
            is_strict: Whether a coarse format's own level is not enough, if `rounding` is far smaller.
        """
        assert files.program is not None
        methods = read_program(files.program).methods
        for call in calls:
            if refusal := _refused_size(methods[call.method], call.inputs):
                return ProgramCheck(fault=ExportFault(stage=Stage.SIZE, reason=refusal))
        instance = Instance(program=files.program, data=files.data)
        runs = [Call(instance=instance, method=call.method, inputs=call.inputs, keeps_outputs=True) for call in calls]
        job = Job(calls=runs, extensions=self.extensions, description="Checking", finds_crashes=False)
        try:
            outcome = self.target.run(job, self.scratch)
        except RunError as error:
            is_fixed = _STATIC_TENSOR in error.failure.reason and any(map(_is_dynamic, methods.values()))
            return ProgramCheck(
                fault=ExportFault(stage=Stage.SIZE, reason=_FIXED_INSIDE) if is_fixed else ExportFault.of_run(error)
            )
        if not any(call.outputs for call in calls):
            return ProgramCheck()
        outputs = [outcome.calls[run].outputs or [] for run in runs]
        differences = [_differences(actual, call.outputs) for actual, call in zip(outputs, calls, strict=True)]
        precisions = [precision_of_method(methods[call.method], self.extensions) for call in calls]
        is_coarse = any(precision is not Precision.FLOAT for precision in precisions)
        check = _judged(differences, precisions, rounding, is_strict)
        return replace(check, outputs=outputs, is_coarse=is_coarse)

    def check_fully(self, files: CaptureFiles, calls: Sequence[EagerCall]) -> ProgramCheck:
        """Check the calls, and ask `numerics` if rounding leaves a doubt: sound int8 can be far from eager PyTorch."""
        check = self.check(files, calls)
        if check.is_right or not check.is_coarse or files.record is None:
            return check
        pairs = zip(calls, check.outputs, strict=True)
        saved = encode_calls([SavedCall(call.method, as_data(call.inputs), actual) for call, actual in pairs])
        eager = encode_calls([SavedCall(call.method, outputs=as_data(call.outputs)) for call in calls])
        first, *others = {call.method for call in calls}
        try:
            profile = join(read_capture(replace(files, calls=saved, eager=eager), ReadSettings()), self.extensions)
            verdict = numerics(profile, Request(method=None if others else first)).verdict
        except EtscopeError:
            return check
        if verdict is NumericsVerdict.DIVERGED:
            fault = check.fault or ExportFault(stage=Stage.OUTPUTS, reason="numerics finds a wrong layer")
            return replace(check, fault=fault)
        return replace(check, fault=None, is_settled=verdict is NumericsVerdict.MATCH)


def are_alike(expected: Sequence[EagerCall], actual: Sequence[EagerCall]) -> bool:
    """Whether two graphs that both ran in eager PyTorch gave the same outputs, within rounding."""
    differences = [_differences(list(new.outputs), old.outputs) for new, old in zip(actual, expected, strict=True)]
    dtypes = [[kind.dtype for kind in map(type_of, call.outputs) if kind] for call in expected]
    return _judged(differences, [precision_of(types, is_quantized=False) for types in dtypes], (), False).is_right


def _is_dynamic(method: Method) -> bool:
    return any(tensor.dynamic for tensor in tensors_among(method, method.inputs))


def _refused_size(method: Method, inputs: Sequence[Any]) -> str | None:
    for place, (index, value) in enumerate(zip(method.inputs, inputs, strict=False)):
        spec, given = method.values[index], type_of(value)
        if not isinstance(spec, Tensor) or given is None:
            continue
        for axis, (size, bound) in enumerate(zip(given.shape, spec.shape, strict=False)):
            if size > bound or (size != bound and not spec.dynamic):
                return f"lowering fixed dimension {axis} of input {place} at {bound}, though it was declared dynamic"
    return None


def _differences(actual: list[Any], expected: Sequence[Any]) -> list[Difference]:
    """Compare the model's own outputs. A program also returns the inputs that it changed, before those."""
    if len(actual) < len(expected):
        return [INCOMPARABLE]
    pairs = zip(actual[len(actual) - len(expected) :], expected, strict=True)
    return [compare(output, eager) for output, eager in pairs if eager is not None and not isinstance(eager, str)]


def _judged(
    differences: Differences, precisions: list[Precision], rounding: Differences, is_strict: bool
) -> ProgramCheck:
    is_settled = True
    for of_call, precision, known in zip(differences, precisions, chain(rounding, repeat(())), strict=False):
        levels = LEVELS[precision]
        for place, difference in enumerate(of_call):
            trials = known[place : place + 1]
            if difference.wrong_share:  # Only the graph can tell a wrong index from a tie.
                is_settled &= any(difference.wrong_share <= (trial.wrong_share or 0) for trial in trials)
                continue
            level = levels.stretch if is_strict else levels.one_op
            graded = grade(difference, level=level, floor=levels.floor, trials=trials)
            if graded.standing is Standing.DIVERGED:
                reason = f"output {place} is not eager PyTorch's. {shortfall(difference, graded.threshold_db)}"
                return ProgramCheck(
                    fault=ExportFault(stage=Stage.OUTPUTS, reason=reason.rstrip(".")), differences=differences
                )
            is_settled &= graded.standing is Standing.MATCH
    return ProgramCheck(differences=differences, is_settled=is_settled)
