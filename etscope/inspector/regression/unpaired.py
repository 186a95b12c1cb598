"""Judge two sides that ran at different times, where a slower machine and a slower model can look the same.

A rule belongs here only if the benchmark `regression_power` is worse without it.
Shifts are logarithms of new over base.
"""

import math
from dataclasses import dataclass

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.aligned import AlignedTracks
from etscope.inspector.regression.drift import machine_slowness
from etscope.inspector.regression.judgement import (
    TotalChange,
    TrackJudgement,
    first_that_applies,
    loss_of_changed_layers,
)
from etscope.inspector.regression.limits import ChangeLimits
from etscope.inspector.regression.result import MOVED, Verdict
from etscope.inspector.regression.sample import Track, TrackKey
from etscope.inspector.regression.statistics import NEARLY_ZERO, Estimate, Times, difference, run_to_run_error
from etscope.support.caller import for_caller, hint

_BUSY = 1.5  # The machine is called busy if a typical run takes this many times its quiet time.
_FAR = 5  # On the busiest machine measured, two processes of one program differed by 3.5 times.
_TOTAL_CONFIDENCE = 0.97
_LAYER_CONFIDENCE = 0.99  # There are many layers, and any could raise a false alarm.


@dataclass(frozen=True, kw_only=True)
class _Layers:
    """Arrays have an entry for each pair of layers."""

    base_time: np.ndarray
    new_time: np.ndarray
    measured: Estimate
    adjusted: Estimate  # Without the machine's drift, like the next.
    lost_share: np.ndarray


def judge_unpaired(key: TrackKey, aligned: AlignedTracks, limits: ChangeLimits) -> TrackJudgement:
    finest_step = aligned.resolution.min(keepdims=True)
    typical = _shift(aligned.base.typical.total, aligned.new.typical.total, finest_step, aligned)
    quiet = _shift(aligned.base.quiet.total, aligned.new.quiet.total, finest_step, aligned)
    luck = _luck(aligned, limits)
    verdict = _total_verdict(typical, quiet, aligned, limits, luck)
    # While the total stays within chance, one kind of kernel may swing twice as far.
    layers = _measure_layers(aligned, most_drift=luck if verdict in MOVED else 2 * luck)
    layer_verdicts = _layer_verdicts(layers, aligned, limits, luck)
    by_layers = None
    if verdict not in MOVED and not aligned.too_few_runs:
        by_layers = _verdict_of_layers(layer_verdicts, layers.lost_share, typical, limits)

    ratio = math.exp(typical.value[0])
    (low,), (high,) = typical.ratios()
    if not aligned.replicated and not aligned.exact:  # Run-to-run noise alone would flatter one process a side.
        low, high = min(low, ratio / (1 + limits.noise)), max(high, ratio * (1 + limits.noise))
    total = TotalChange(
        base_time=_geometric_mean(aligned.base.typical.total.time),
        new_time=_geometric_mean(aligned.new.typical.total.time),
        ratio=ratio,
        low=low,
        high=high,
        quiet_ratio=math.exp(quiet.value[0]),
        drift=math.exp(np.median(layers.measured.value - layers.adjusted.value)),
    )
    layer_low, layer_high = Estimate(
        value=layers.measured.value, error=layers.adjusted.error, freedom=layers.adjusted.freedom
    ).ratios()
    return TrackJudgement(
        verdict=by_layers or verdict,
        total=total,
        layer_verdicts=layer_verdicts,
        base_time=layers.base_time,
        new_time=layers.new_time,
        low=layer_low,
        high=layer_high,
        adjusted_ratio=np.exp(layers.adjusted.value),
        lost_share=layers.lost_share,
        by_layers=by_layers is not None,
        notes=_notes(key, aligned, by_layers or verdict, total, limits),
    )


def _luck(aligned: AlignedTracks, limits: ChangeLimits) -> float:
    """Return the shift that one process may show by chance. It grows on an unsteady machine and doubles in few runs."""
    if aligned.exact:
        return 0.0
    return math.log1p(limits.noise) * (2 if aligned.too_few_runs else 1) + math.log(_unsteadiness(aligned))


def _total_verdict(
    typical: Estimate, quiet: Estimate, aligned: AlignedTracks, limits: ChangeLimits, luck: float
) -> Verdict:
    """A change must show both in a typical run and in the quiet times, to which other work adds least."""
    least, most = sorted([typical.value[0], quiet.value[0]])
    threshold = math.log1p(limits.threshold)
    needed = threshold if aligned.replicated else max(threshold, luck)
    if least > max(math.log(_FAR), threshold, math.log1p(limits.noise)):
        return Verdict.REGRESSION
    if _is_busy(aligned):
        return Verdict.INCONCLUSIVE
    is_large = least > needed or most < -needed
    if is_large and quiet.sign(_TOTAL_CONFIDENCE)[0] and (aligned.exact or aligned.fewest_runs > 1):
        return Verdict.REGRESSION if least > 0 else Verdict.IMPROVEMENT
    is_within = -threshold <= least and most <= threshold
    return Verdict.UNCHANGED if is_within and not aligned.too_few_runs else Verdict.INCONCLUSIVE


def _measure_layers(aligned: AlignedTracks, most_drift: float) -> _Layers:
    base, new = aligned.typical_by_pair()
    slowness = machine_slowness(np.concatenate([base.time, new.time]), aligned, most_drift)
    measured = _shift(base, new, aligned.resolution, aligned)
    adjusted = _shift(base, new, aligned.resolution, aligned, slowness)
    base_time, new_time = base.time.mean(axis=0), new.time.mean(axis=0)
    lost = new_time * np.exp(adjusted.value - measured.value) - base_time
    base_total = max(aligned.base.typical.total.time.mean(), aligned.resolution.min())
    return _Layers(
        base_time=base_time, new_time=new_time, measured=measured, adjusted=adjusted, lost_share=lost / base_total
    )


def _layer_verdicts(layers: _Layers, aligned: AlignedTracks, limits: ChangeLimits, luck: float) -> list[Verdict]:
    threshold = math.log1p(limits.threshold if aligned.exact else limits.layer_threshold)
    if aligned.too_few_runs:
        threshold = max(threshold, luck)
    clock_step = 0 if aligned.exact else aligned.resolution
    matters = (
        (np.abs(layers.adjusted.value) > threshold)
        & (np.abs(layers.lost_share) > limits.min_share)
        & (np.abs(layers.new_time - layers.base_time) > clock_step)
    )
    sign = layers.adjusted.sign(_LAYER_CONFIDENCE)
    # If most layers really changed, that passes for drift, and the rest only seem to have gone the other way.
    has_moved = matters & (sign * layers.measured.value > math.log1p(limits.threshold))
    is_busy = _is_busy(aligned)
    choices = {
        Verdict.ADDED: ~aligned.in_base,
        Verdict.REMOVED: ~aligned.in_new,
        Verdict.REGRESSION: has_moved & (sign > 0) & (not is_busy),
        Verdict.IMPROVEMENT: has_moved & (not is_busy),
        Verdict.UNCHANGED: ~matters & (not is_busy and not aligned.too_few_runs),
    }
    return first_that_applies(choices)


def _verdict_of_layers(
    verdicts: list[Verdict], lost_share: np.ndarray, total: Estimate, limits: ChangeLimits
) -> Verdict | None:
    """Return the method's verdict, if its layers settle what its total left open."""
    net_loss = loss_of_changed_layers(verdicts, lost_share)
    if net_loss > limits.min_share and (Verdict.REGRESSION in verdicts or Verdict.ADDED in verdicts):
        return Verdict.REGRESSION
    if net_loss < -limits.min_share and Verdict.IMPROVEMENT in verdicts and total.value[0] < 0:
        return Verdict.IMPROVEMENT
    return None


def _shift(
    base: Times, new: Times, resolution: np.ndarray, aligned: AlignedTracks, slowness: np.ndarray | float = 0
) -> Estimate:
    logs = np.log(np.maximum(np.concatenate([base.time, new.time]), resolution)) - slowness
    error = np.zeros(len(resolution)) if aligned.exact else run_to_run_error(base, new, resolution)
    runs = aligned.base.run_count + aligned.new.run_count
    return difference(logs[: len(base.time)], logs[len(base.time) :], least_error=error, runs=runs)


def _notes(
    key: TrackKey, aligned: AlignedTracks, verdict: Verdict, total: TotalChange, limits: ChangeLimits
) -> list[str]:
    """Say what the evidence is worth."""
    if aligned.exact:
        return [f"The cycle counts of {key.label} do not vary between the runs given, so they are taken as exact."]
    if aligned.too_few_runs:
        other_way = hint(", or compare only another phase with {phase}") if key.phase else ""
        return [
            f"{key.label} has {aligned.base.run_count} and {aligned.new.run_count} runs after warm-up, "
            f"too few to call anything unchanged. Capture 20 or more{other_way}."
        ]
    subject = key.label if key.clock == HOST_CLOCK else f"{key.label} on the {key.clock} clock"
    compare = for_caller(command="`etscope compare`", python="`etscope.compare`")
    settle = f"{compare} settles it, by running both programs in pairs."
    if verdict is Verdict.INCONCLUSIVE and _is_busy(aligned):
        return [
            f"A typical run of {subject} takes {_unsteadiness(aligned):.1f} times as long as its layers do at their "
            f"quickest. On so busy a machine, times that were taken apart show nothing. {settle}"
        ]
    notes = []
    if verdict is Verdict.INCONCLUSIVE:
        notes.append(
            f"{subject} moved by {total.ratio - 1:+.0%} in a typical run and {total.quiet_ratio - 1:+.0%} at its "
            f"quickest, which separate processes do by chance. {settle} So would more captures a side, taken in turns."
        )
    if abs(total.drift - 1) > limits.layer_threshold:
        notes.append(
            f"Most layers of {subject} moved by about {total.drift - 1:+.0%} together. That is taken for the machine's "
            "doing, and left out of their verdicts."
        )
    return notes


def _is_busy(aligned: AlignedTracks) -> bool:
    return not aligned.exact and not aligned.too_few_runs and _unsteadiness(aligned) > _BUSY


def _unsteadiness(aligned: AlignedTracks) -> float:
    return max(_typical_over_quiet(aligned.base), _typical_over_quiet(aligned.new), 1)


def _typical_over_quiet(track: Track) -> float:
    return float(np.mean(track.typical.total.time / np.maximum(track.quiet.total.time, NEARLY_ZERO)))


def _geometric_mean(times: np.ndarray) -> float:
    return float(np.exp(np.log(np.maximum(times, NEARLY_ZERO)).mean()))
