"""Whether a difference is more than its number format explains."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from etscope.accuracy.measure import Difference
from etscope.support.results import Word

_MARGIN_DB = 6.0  # A kernel may err twice as much as the worst trial.
_FEW_ELEMENTS_DB = 3.0  # A score this far under the SNR is the work of a few elements.


class Standing(Word):
    """The members go from the best to the worst."""

    MATCH = "match"
    UNCERTAIN = "uncertain"
    DIVERGED = "diverged"


@dataclass(frozen=True, kw_only=True)
class Grade:
    standing: Standing
    threshold_db: float
    rounding_db: float | None = None  # The score of the worst trial, if any was needed and ran.


def against(difference: Difference, threshold_db: float) -> Grade:
    """Grade with no allowance for rounding, as for a threshold that the user sets."""
    standing = Standing.MATCH if difference.score_db >= threshold_db else Standing.DIVERGED
    return Grade(standing=standing, threshold_db=threshold_db)


def grade(difference: Difference, *, level: float, floor: float, trials: Iterable[Difference] = ()) -> Grade:
    """Pass at `level`, or else within reach of some trial, which is the reference run with rounding errors.

    Nothing passes below `floor`, where a fault could hide in what rounding explains.
    """
    score = difference.score_db
    if score >= level:
        return Grade(standing=Standing.MATCH, threshold_db=level)
    rounding_db = worst_trial(difference, trials)
    threshold = floor if rounding_db is None else min(level, rounding_db - _MARGIN_DB)
    if score < threshold or not math.isfinite(difference.max_abs_error):
        return Grade(standing=Standing.DIVERGED, threshold_db=max(threshold, floor), rounding_db=rounding_db)
    if rounding_db is None:
        return Grade(standing=Standing.UNCERTAIN, threshold_db=level)
    standing = Standing.MATCH if score >= floor else Standing.UNCERTAIN
    return Grade(standing=standing, threshold_db=max(threshold, floor), rounding_db=rounding_db)


def worst_trial(difference: Difference, trials: Iterable[Difference]) -> float | None:
    """Return the worst trial's score, or None if none ran. Trials are costly, so stop once one explains the error."""
    worst = None
    for trial in trials:
        score = trial.score_db if math.isfinite(trial.max_abs_error) else math.inf
        worst = score if worst is None else min(worst, score)
        if explains(worst, difference):
            break
    return worst


def explains(trial_db: float, difference: Difference) -> bool:
    return trial_db - _MARGIN_DB <= difference.score_db


def shortfall(difference: Difference, threshold_db: float) -> str:
    """Say in a sentence how a tensor misses a threshold."""
    if not math.isfinite(difference.max_abs_error):
        return "It has another shape than the reference, or NaN or infinity in other places."
    if difference.wrong_share:
        return f"{difference.wrong_share:.1%} of its integers differ from the reference's."
    if difference.snr_db >= threshold_db and difference.score_db < difference.snr_db - _FEW_ELEMENTS_DB:
        return (
            f"A few of its elements are wrong, by up to {difference.max_abs_error:.3g}, "
            f"though its SNR is {difference.snr_db:.1f} dB."
        )
    return f"It has an SNR of {difference.snr_db:.1f} dB, and should reach {threshold_db:.0f}."
