"""Verdicts on a method and its layers, from one statistic of their times."""

import math
from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.aligned import MIXED_KERNELS, AlignedTracks
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.result import MOVED, Verdict
from etscope.inspector.regression.sample import Statistic
from etscope.inspector.regression.shifts import Shifts, measure_shifts
from etscope.inspector.regression.statistics import Estimate

_TOTAL_CONFIDENCE = 0.97
_LAYER_CONFIDENCE = 0.99
_LAYER_CONFIDENCE_FROM_SCATTER = 0.97  # Lower, since the scatter among layers errs on the wide side.
# When a method got faster, layers that seem slower but hold this much of its time have only stood still.
_SHARE_LEFT_BEHIND = 0.15
# Added layers are a regression if they cost this many times `min_share` more than the removed ones did.
_ADDED_WORK_FACTOR = 2
# So many small kernels that all changed by this factor point to the process: a real change seldom hits them alike.
_LUCKY_FACTOR = 2
_MANY_LAYERS = 5


@dataclass(frozen=True, kw_only=True)
class LayerComparison:
    shifts: Shifts
    layer_verdicts: list[Verdict]  # One for each pair of layers.
    verdict: Verdict
    by_layers: bool  # They gave the verdict, and not the total.


def compare_layers(base: Statistic, new: Statistic, aligned: AlignedTracks, limits: Limits) -> LayerComparison:
    shifts = measure_shifts(base, new, aligned, limits)
    verdict = _total_verdict(shifts, aligned, limits)
    layer_verdicts = _layer_verdicts(shifts, verdict, aligned, limits)
    settled = None if verdict in MOVED else _settled_by_layers(layer_verdicts, shifts, aligned, limits)
    return LayerComparison(
        shifts=shifts, layer_verdicts=layer_verdicts, verdict=settled or verdict, by_layers=settled is not None
    )


def _total_verdict(shifts: Shifts, aligned: AlignedTracks, limits: Limits) -> Verdict:
    shift = shifts.total_shift
    moved = Verdict.REGRESSION if shift > 0 else Verdict.IMPROVEMENT
    if aligned.too_few_runs:
        return moved if _all_runs_are_apart(shift, aligned, limits) else Verdict.INCONCLUSIVE
    if abs(shift) <= math.log1p(limits.threshold):
        return Verdict.UNCHANGED
    if aligned.exact:
        return moved
    beyond_luck = aligned.replicated or abs(shift) > limits.log_noise
    if beyond_luck and _sure_sign(shifts.total, _TOTAL_CONFIDENCE, limits)[0] != 0:
        return moved
    return Verdict.INCONCLUSIVE


def _all_runs_are_apart(shift: float, aligned: AlignedTracks, limits: Limits) -> bool:
    """Whether every run of one side is slower than every run of the other, by more than the noise."""
    quicker, slower = (aligned.base, aligned.new) if shift > 0 else (aligned.new, aligned.base)
    return aligned.fewest_runs > 1 and slower.quickest_run > quicker.slowest_run * (1 + limits.noise)


def _sure_sign(estimate: Estimate, confidence: float, limits: Limits) -> np.ndarray:
    """Few processes give a wide interval, but a gap between all of them that is beyond the noise is certain."""
    sign_of_gap = np.where(np.abs(estimate.gap) > limits.log_noise, np.sign(estimate.gap), 0)
    return np.sign(estimate.sign(confidence) + sign_of_gap)


def _layer_verdicts(shifts: Shifts, total_verdict: Verdict, aligned: AlignedTracks, limits: Limits) -> list[Verdict]:
    matters = _large_enough(shifts, aligned, limits)
    if aligned.too_few_runs:
        sure = _carrying_the_total(matters, shifts, total_verdict, limits)
    else:
        sure = _surely_moved(matters, shifts, aligned, limits)
    verdicts = []
    for index in range(len(aligned.pairs)):
        if not aligned.in_base[index]:
            verdicts.append(Verdict.ADDED)
        elif not aligned.in_new[index]:
            verdicts.append(Verdict.REMOVED)
        elif sure[index] != 0:
            verdicts.append(Verdict.REGRESSION if sure[index] > 0 else Verdict.IMPROVEMENT)
        elif matters[index] or aligned.too_few_runs:
            verdicts.append(Verdict.INCONCLUSIVE)
        else:
            verdicts.append(Verdict.UNCHANGED)
    return verdicts


def _layer_threshold(shifts: Shifts, aligned: AlignedTracks, limits: Limits) -> float:
    if aligned.exact:
        return limits.threshold
    if shifts.drift_is_known or aligned.replicated:
        return limits.layer_threshold
    return max(limits.layer_threshold, limits.noise)  # Nothing tells the layer's change from the process's luck.


def _large_enough(shifts: Shifts, aligned: AlignedTracks, limits: Limits) -> np.ndarray:
    """A mask of the layers whose change would matter, if it were real."""
    clock_step = 0 if aligned.exact else aligned.resolution
    return (
        (np.abs(shifts.layers.value) > math.log1p(_layer_threshold(shifts, aligned, limits)))
        & (np.abs(shifts.lost_share) > limits.min_share)
        & (np.abs(shifts.new_time - shifts.base_time) > clock_step)
    )


def _surely_moved(matters: np.ndarray, shifts: Shifts, aligned: AlignedTracks, limits: Limits) -> np.ndarray:
    """1 for each layer that got slower, -1 for each that got faster, else 0."""
    confidence = _LAYER_CONFIDENCE if aligned.replicated else _LAYER_CONFIDENCE_FROM_SCATTER
    sign = _sure_sign(shifts.layers, confidence, limits)
    if not aligned.exact and not aligned.replicated:
        matters = matters & ~_may_be_luck(shifts, aligned, limits)
    slower = matters & (sign > 0)
    faster = matters & (sign < 0)
    if not aligned.exact:
        # If most layers really changed, that is taken for drift, and the rest seem to have changed the other way.
        # So a layer that goes against the total must do so with the drift left in, too.
        factor = 1 + _layer_threshold(shifts, aligned, limits)
        if shifts.total_shift < 0 and shifts.base_time[slower].sum() > _SHARE_LEFT_BEHIND * shifts.base_total:
            slower &= shifts.new_time > shifts.base_time * factor
        if shifts.total_shift > 0:
            faster &= shifts.new_time * factor < shifts.base_time
    return np.select([slower, faster], [1, -1], 0)


def _may_be_luck(shifts: Shifts, aligned: AlignedTracks, limits: Limits) -> np.ndarray:
    """Where a process's tensors and threads happen to lie can slow the same small kernels for as long as it lives.

    That is seen in a lone copy, up to twentyfold, and in several kinds of small kernel at once.
    """
    is_small = np.minimum(shifts.base_time, shifts.new_time) < limits.min_share * shifts.base_total
    suspects = is_small & (aligned.kernels != MIXED_KERNELS)
    went_with_them = suspects & (np.abs(shifts.layers.value) > math.log(_LUCKY_FACTOR))
    is_widespread = went_with_them.sum() >= _MANY_LAYERS and len(set(aligned.kernels[went_with_them])) > 1
    return suspects & (aligned.moves_data | is_widespread)


def _carrying_the_total(matters: np.ndarray, shifts: Shifts, total_verdict: Verdict, limits: Limits) -> np.ndarray:
    """The same with too few runs: if the total surely moved, the layers that moved its way beyond the noise."""
    if total_verdict is Verdict.INCONCLUSIVE:
        return np.zeros(len(matters))
    direction = 1 if total_verdict is Verdict.REGRESSION else -1
    carried = matters & (shifts.layers.value * np.sign(shifts.total_shift) > limits.log_noise)
    return np.where(carried, direction, 0)


def _settled_by_layers(
    verdicts: list[Verdict], shifts: Shifts, aligned: AlignedTracks, limits: Limits
) -> Verdict | None:
    """The method's verdict, if its layers settle what its total left open."""
    changed = np.array([verdict not in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE) for verdict in verdicts])
    net_loss = shifts.lost_share[changed].sum()
    added_work = shifts.lost_share[aligned.in_base != aligned.in_new].sum()
    has_grown = added_work > _ADDED_WORK_FACTOR * limits.min_share and not aligned.too_few_runs
    if net_loss > limits.min_share and (Verdict.REGRESSION in verdicts or has_grown):
        return Verdict.REGRESSION
    if net_loss < -limits.min_share and Verdict.IMPROVEMENT in verdicts and shifts.total_shift < 0:
        return Verdict.IMPROVEMENT
    return None
