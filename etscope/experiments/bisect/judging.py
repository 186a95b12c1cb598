"""Is a target's result the reference's, as far as rounding allows?"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from etscope.experiments.bisect.result import ProbeStatus
from etscope.inspector.numerics.metrics import Difference, compare

_EXACT_DB = 80.0  # Float32 kernels reach about 100.
_MARGIN_DB = 9.5  # Three times the error of the worst shaken run.
_SUREST_DB = 20.0  # Where rounding alone can do worse than this, a fault could hide in it.
_TRIALS = 3
_TRIALS_FOR_FEW = 12  # A few numbers say less of their spread, and may all round alike.
_FEW = 64
_MOST_SMALL_BYTES = 64 << 20  # A larger program is too slow for the extra trials.


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """Of the output that is furthest beyond its limit."""

    status: ProbeStatus
    difference: Difference = Difference()
    rounding_db: float | None = None  # What the shaken runs reach, if they were needed.
    rounding_error: float = 0.0  # Their largest absolute error, in any output.
    output: int = 0
    reason: str = ""  # Why it did not run.

    @property
    def is_bad(self) -> bool:
        return self.status in (ProbeStatus.DIVERGED, ProbeStatus.FAILED)

    @property
    def threshold_db(self) -> float:
        return _EXACT_DB if self.rounding_db is None else self.rounding_db - _MARGIN_DB


def judge(
    actual: Sequence[Any],
    expected: Sequence[Any],
    shaken: Callable[[], Sequence[Any]],
    zero_points: Sequence[int] = (),
    program_bytes: int = 0,
) -> Judgement:
    """`shaken` gives the outputs of one more shaken run."""
    zeros = zero_points or [0] * len(expected)
    differences = _differences(actual, expected, zeros)
    doubtful = [place for place, each in enumerate(differences) if each.score_db < _EXACT_DB]
    if not doubtful:
        worst = min(differences, key=lambda each: each.score_db, default=Difference())
        return Judgement(status=ProbeStatus.MATCH, difference=worst)
    are_few = min(torch.as_tensor(expected[place]).numel() for place in doubtful) < _FEW
    count = _TRIALS_FOR_FEW if are_few and program_bytes < _MOST_SMALL_BYTES else _TRIALS
    trials = [_differences(shaken(), expected, zeros) for _ in range(count)]
    rounding_error = max(each.max_abs_error for trial in trials for each in trial)
    judgements = []
    for place in doubtful:
        rounding_db = min(_EXACT_DB + _MARGIN_DB, *(trial[place].score_db for trial in trials))
        judgements.append(
            Judgement(
                status=_status(differences[place].score_db, rounding_db),
                difference=differences[place],
                rounding_db=rounding_db,
                rounding_error=rounding_error,
                output=place,
            )
        )
    return worst_of(judgements)


def worst_of(judgements: Sequence[Judgement]) -> Judgement:
    return max(judgements, key=lambda each: (list(ProbeStatus).index(each.status), -each.difference.score_db))


def _status(score_db: float, rounding_db: float) -> ProbeStatus:
    if score_db >= max(rounding_db, _SUREST_DB):
        return ProbeStatus.MATCH
    is_explained = score_db >= rounding_db - _MARGIN_DB or rounding_db == -math.inf
    return ProbeStatus.UNCERTAIN if is_explained else ProbeStatus.DIVERGED


def _differences(actual: Sequence[Any], expected: Sequence[Any], zero_points: Sequence[int]) -> list[Difference]:
    return [
        compare(_centred(made, zero), _centred(right, zero)) if _is_number(right) else Difference()
        for made, right, zero in zip(actual, expected, zero_points, strict=True)
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, torch.Tensor | int | float)


def _centred(value: Any, zero_point: int) -> Any:
    return value.float() - zero_point if zero_point else value
