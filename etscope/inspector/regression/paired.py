"""Judge two sides whose runs were made in pairs, so that whatever slowed the machine slowed both.

Each load of the two programs gives one ratio for each layer: the median over its pairs of runs, which no stall moves.
Loads are the observations, since the runs of one share its luck in memory.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from etscope.inspector.attribution.layer_times import typical_times
from etscope.inspector.regression.aligned import AlignedTracks
from etscope.inspector.regression.judgement import (
    TotalChange,
    TrackJudgement,
    first_that_applies,
    loss_of_changed_layers,
)
from etscope.inspector.regression.limits import ChangeLimits
from etscope.inspector.regression.result import Verdict
from etscope.inspector.regression.statistics import NEARLY_ZERO, Estimate, trimmed_mean
from etscope.support.caller import hint

_FIRST_LOOK = 6  # Loads.
_GROWTH = 1.5
FEWEST_LOADS = 3  # Fewer give no interval worth the name.
# The chance of a wrong verdict, over all looks together: for a total, and for all of its layers.
_ERROR_RATE = 0.02
# A layer's interval must clear this part of its threshold, since loads of one process share some luck.
_SURE_PART = 1 / 3


def looks() -> Iterator[int]:
    """Yield the numbers of loads after which a verdict is tried."""
    return (round(_FIRST_LOOK * _GROWTH**number) for number in itertools.count())


def _error_rate_at(loads: int) -> float:
    """Each look is one more chance to be wrong. Their rates are 1/2, 1/6, 1/12 and so on of the whole."""
    look = next(number for number, planned in enumerate(looks(), 1) if planned >= loads)
    return _ERROR_RATE / (look * (look + 1))


def are_paired(aligned: AlignedTracks) -> bool:
    """Whether each run of one side has its partner."""
    base_runs = [len(load) for load in aligned.base.by_run]
    return bool(base_runs) and base_runs == [len(load) for load in aligned.new.by_run]


@dataclass(frozen=True, kw_only=True)
class _Loads:
    """Each pair of layers' typical time, as [load, layer]."""

    base: np.ndarray
    new: np.ndarray


def judge_paired(label: str, aligned: AlignedTracks, limits: ChangeLimits) -> TrackJudgement:
    loads = _times_by_load(aligned)
    step = aligned.resolution
    base_totals = np.maximum(loads.base.sum(axis=1, keepdims=True), step.min())
    total = trimmed_mean(np.log(np.maximum(loads.new.sum(axis=1, keepdims=True), step.min()) / base_totals))
    layers = trimmed_mean(np.log(np.maximum(loads.new, step) / np.maximum(loads.base, step)))
    lost = trimmed_mean((loads.new - loads.base) / base_totals)

    rate = _error_rate_at(len(loads.base))
    layer_verdicts = _layer_verdicts(layers, lost, loads, aligned, limits, rate)
    verdict, by_layers = _verdict(total, lost, layer_verdicts, limits, rate)
    is_one_trace = np.array_equal(loads.base, loads.new)  # Identical programs share one.
    if len(loads.base) < FEWEST_LOADS and not is_one_trace:
        verdict, by_layers = Verdict.INCONCLUSIVE, False

    # The figures are those that were judged, on the scale of the base's median load.
    base_total = float(np.median(base_totals))
    base_time = np.median(loads.base / base_totals, axis=0) * base_total
    is_resolved = (np.minimum(loads.base, loads.new) >= step).all(axis=0)
    new_time = np.where(
        is_resolved, base_time * np.exp(layers.value), np.maximum(base_time + lost.value * base_total, 0)
    )
    low, high = layers.ratios()
    (total_low,), (total_high,) = total.ratios()
    ratio = math.exp(total.value[0])
    quiet_ratio = aligned.new.quiet.total.time.mean() / max(aligned.base.quiet.total.time.mean(), NEARLY_ZERO)
    return TrackJudgement(
        verdict=verdict,
        total=TotalChange(
            base_time=base_total,
            new_time=base_total * ratio,
            ratio=ratio,
            low=total_low,
            high=total_high,
            quiet_ratio=quiet_ratio,
        ),
        layer_verdicts=layer_verdicts,
        base_time=base_time,
        new_time=new_time,
        low=low,
        high=high,
        adjusted_ratio=np.exp(layers.value),
        lost_share=lost.value,
        by_layers=by_layers,
        is_paired=True,
        notes=[_unsettled_note(label, len(loads.base))] if verdict is Verdict.INCONCLUSIVE else [],
    )


def _times_by_load(aligned: AlignedTracks) -> _Loads:
    base_times, new_times = [], []
    for base, new in aligned.runs_by_pair():
        ran = (base > 0) & (new > 0)
        ratios = np.median(np.where(ran, new / np.where(ran, base, 1), 1), axis=0)
        base_times.append(typical_times(base))
        new_times.append(np.where(ran.all(axis=0), base_times[-1] * ratios, typical_times(new)))
    return _Loads(base=np.array(base_times), new=np.array(new_times))


def _layer_verdicts(
    layers: Estimate, lost: Estimate, loads: _Loads, aligned: AlignedTracks, limits: ChangeLimits, rate: float
) -> list[Verdict]:
    threshold = math.log1p(limits.layer_threshold)
    is_large = (np.abs(layers.value) > threshold) & (np.abs(lost.value) > limits.min_share)
    is_large &= np.abs(np.median(loads.new - loads.base, axis=0)) > aligned.resolution
    # Any of the layers that are large enough to matter could raise a false alarm, so they share the rate.
    shares = np.median(np.maximum(loads.base, loads.new), axis=0) / max(np.median(loads.base.sum(axis=1)), NEARLY_ZERO)
    rivals = max(int((shares > limits.min_share).sum()), 1)
    low, high = layers.interval(1 - rate / rivals)
    is_sure = np.where(layers.value > 0, low, -high) > _SURE_PART * threshold
    # A false `unchanged` needs the one guilty layer to be missed, so here they do not share it.
    is_ruled_out = (layers.interval(1 - 2 * rate)[1] < threshold) | (lost.interval(1 - 2 * rate)[1] < limits.min_share)
    choices = {
        Verdict.ADDED: ~aligned.in_base,
        Verdict.REMOVED: ~aligned.in_new,
        Verdict.REGRESSION: is_large & is_sure & (layers.value > 0),
        Verdict.IMPROVEMENT: is_large & is_sure,
        Verdict.UNCHANGED: is_ruled_out & ~is_large,
    }
    return first_that_applies(choices)


def _verdict(
    total: Estimate, lost: Estimate, layer_verdicts: list[Verdict], limits: ChangeLimits, rate: float
) -> tuple[Verdict, bool]:
    """Return the method's verdict, and whether its layers gave it and not its total."""
    shift, threshold = float(total.value[0]), math.log1p(limits.threshold)
    (low,), (high,) = total.interval(1 - rate)
    if abs(shift) > threshold and (low > 0 or high < 0):
        return Verdict.REGRESSION if shift > 0 else Verdict.IMPROVEMENT, False
    net_loss = loss_of_changed_layers(layer_verdicts, lost.value)
    if abs(net_loss) > limits.min_share:
        moved = Verdict.REGRESSION if net_loss > 0 else Verdict.IMPROVEMENT
        one_sided = Verdict.ADDED if net_loss > 0 else Verdict.REMOVED
        sure_verdicts = itertools.compress(layer_verdicts, lost.sign(1 - rate) != 0)
        if moved in layer_verdicts or one_sided in sure_verdicts:
            return (moved, True) if (shift > 0) == (net_loss > 0) else (Verdict.INCONCLUSIVE, False)
    (low,), (high,) = total.interval(1 - 2 * rate)
    may_be_slower = Verdict.INCONCLUSIVE in itertools.compress(layer_verdicts, lost.value > 0)
    is_unchanged = -threshold < low and high < threshold and not may_be_slower
    return Verdict.UNCHANGED if is_unchanged else Verdict.INCONCLUSIVE, False


def _unsettled_note(label: str, loads: int) -> str:
    more = hint("Raise {time_limit}", "Compare them again with a longer time limit")
    return f"{loads} paired loads do not settle {label}: it, or a layer, is near a threshold or very noisy. {more}."
