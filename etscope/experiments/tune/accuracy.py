"""How close a program's outputs are to the float model's on each input, and whether that is close enough."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from etscope.accuracy.measure import worst_score
from etscope.errors import UsageError
from etscope.support.caller import option

Outputs = Sequence[torch.Tensor]  # Of one call.
Metric = Callable[[list[Any], list[Any], list[int]], float]


@dataclass(frozen=True, kw_only=True)
class Accuracy:
    snr_db: float  # Of the worst part of any output, on the worst input.
    worst_input: int  # Its place among the user's inputs.
    score: float | None


@dataclass(frozen=True, kw_only=True)
class Floor:
    min_snr_db: float | None = None
    metric: Metric | None = None
    min_score: float | None = None

    def __post_init__(self) -> None:
        if (self.metric is None) != (self.min_score is None):
            raise UsageError(option("metric"), f"it goes with {option('min_score')}", "Give both, or neither.")
        limits = [limit for limit in (self.min_snr_db, self.min_score) if limit is not None]
        if not limits or not all(map(math.isfinite, limits)):
            remedy = f"Give a number of decibels, such as 30, or {option('metric')} and {option('min_score')}."
            raise UsageError(option("min_snr_db"), "there is no accuracy to keep", remedy)

    def __str__(self) -> str:
        parts = [] if self.min_snr_db is None else [f"{self.min_snr_db:g} dB"]
        return " and ".join(parts if self.min_score is None else [*parts, f"a score of {self.min_score:g}"])

    def is_met(self, accuracy: Accuracy) -> bool:
        pairs = (self.min_snr_db, accuracy.snr_db), (self.min_score, accuracy.score)
        return all(least is None or (value is not None and value >= least) for least, value in pairs)

    def measure(self, outputs: Sequence[Outputs], expected: Sequence[Outputs], numbers: list[int]) -> Accuracy:
        """`numbers` are the calls' places among the user's inputs."""
        snr_db, worst_input = min(zip(map(worst_score, outputs, expected), numbers, strict=True))
        score = None
        if self.metric:
            try:
                score = float(self.metric([*map(_as_returned, outputs)], [*map(_as_returned, expected)], numbers))
            except Exception as error:
                remedy = "It takes (outputs, float_outputs, numbers), three lists, and returns a number."
                raise UsageError(option("metric"), f"it raised {type(error).__name__}: {error}", remedy) from error
        return Accuracy(snr_db=snr_db, worst_input=worst_input, score=score)


def noise_of(decibels: float) -> float:
    """Return the noise's power as a part of the signal's."""
    return 10 ** (-max(decibels, -300) / 10)


def decibels(noise: float) -> float:
    return -10 * math.log10(noise) if noise else math.inf


def _as_returned(outputs: Outputs) -> Any:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)
