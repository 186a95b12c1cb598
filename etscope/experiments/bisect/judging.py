"""Judge whether a target's result is the reference's, as far as rounding allows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from etscope.accuracy.grading import grade
from etscope.accuracy.levels import LEVELS, Precision
from etscope.accuracy.measure import Difference, compare
from etscope.experiments.bisect.result import ProbeStatus

_QUANTIZED = (torch.int8, torch.uint8)  # Between two steps of a program, these stand for real numbers.


@dataclass(frozen=True, kw_only=True)
class ProbeJudgement:
    """The verdict on the output that is furthest beyond its limit."""

    status: ProbeStatus
    difference: Difference = Difference()
    threshold_db: float | None = None
    rounding_db: float | None = None  # What the trials reach, if they were needed.
    rounding_error: float = 0.0  # Their largest absolute error, in any output.
    reason: str = ""  # Why it did not run.

    @property
    def is_bad(self) -> bool:
        return self.status in (ProbeStatus.DIVERGED, ProbeStatus.FAILED)


def judge(
    actual: Sequence[Any],
    expected: Sequence[Any],
    trials: Callable[[], Iterable[Sequence[Any]]],
    precision: Precision,
    zero_points: Sequence[int] = (),
) -> ProbeJudgement:
    """Judge the worst output. `trials` gives the reference's outputs in several runs with rounding errors."""
    judgements = [ProbeJudgement(status=ProbeStatus.MATCH)]
    for place, zero in enumerate(zero_points or [0] * len(expected)):
        if isinstance(expected[place], torch.Tensor | int | float):
            nudged = (outputs[place] for outputs in trials())
            judgements.append(_judge_output(actual[place], expected[place], nudged, precision, zero))
    worst = worst_of(judgements[1:] or judgements)
    return replace(worst, rounding_error=max(judgement.rounding_error for judgement in judgements))


def _judge_output(actual: Any, expected: Any, nudged: Iterable[Any], precision: Precision, zero: int) -> ProbeJudgement:
    errors = [0.0]

    def differences() -> Iterator[Difference]:
        for value in nudged:
            difference = compare(_real(value, zero), _real(expected, zero))
            errors.append(difference.max_abs_error)
            yield difference

    difference = compare(_real(actual, zero), _real(expected, zero))
    # A part must reach the float level or match a trial, so that no fault hides under a coarse format's level.
    graded = grade(
        difference, level=LEVELS[Precision.FLOAT].same_program, floor=LEVELS[precision].floor, trials=differences()
    )
    # An error that rounding only just explains may be a fault, which a smaller part would show.
    is_borderline = graded.rounding_db is not None and difference.score_db < graded.rounding_db
    status = ProbeStatus(graded.standing.value)
    return ProbeJudgement(
        status=ProbeStatus.UNCERTAIN if status is ProbeStatus.MATCH and is_borderline else status,
        difference=difference,
        threshold_db=graded.threshold_db,
        rounding_db=graded.rounding_db,
        rounding_error=max(errors),
    )


def worst_of(judgements: Sequence[ProbeJudgement]) -> ProbeJudgement:
    return max(judgements, key=lambda judged: (list(ProbeStatus).index(judged.status), -judged.difference.score_db))


def _real(value: Any, zero_point: int) -> Any:
    return value.float() - zero_point if isinstance(value, torch.Tensor) and value.dtype in _QUANTIZED else value
