"""Judge two sides that ran at different times, where a slower machine and a slower model can look the same.

Quiet times decide, since other work only ever adds time. Medians catch a layer that is slow in only some of the runs.
"""

import math
from dataclasses import replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.aligned import AlignedTracks
from etscope.inspector.regression.judged import Judged, Total
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.result import MOVED, ONE_SIDED, Verdict
from etscope.inspector.regression.sample import Track, TrackKey
from etscope.inspector.regression.shifts import Shifts
from etscope.inspector.regression.statistics import NEARLY_ZERO
from etscope.inspector.regression.verdicts import LayerComparison, compare_layers
from etscope.support.caller import for_caller, hint

_BUSY = 1.5  # The machine is called busy if a typical run takes this many times its quiet time.
_UNSTEADY = 1.3  # From here on, even its quiet time may be that much too long, so the noise is widened by it.
_FAR = 5  # On the busiest machine measured, two processes of one program differed by 3.2 times.
_SHOWN_CONFIDENCE = 0.95
_LARGEST_LOG = 50  # Keeps the ends of an interval finite.


def judge_unpaired(key: TrackKey, aligned: AlignedTracks, limits: Limits) -> Judged:
    slowdown = _slowdown(aligned)
    is_unsteady = slowdown > _UNSTEADY and not aligned.replicated
    for_quiet_times = replace(limits, noise=(1 + limits.noise) * slowdown - 1) if is_unsteady else limits
    quiet = compare_layers(aligned.base.quiet, aligned.new.quiet, aligned, for_quiet_times)
    typical = compare_layers(aligned.base.typical, aligned.new.typical, aligned, limits.for_medians())
    medians = typical.shifts
    # Medians decide a layer only if they find a regression that quiet times do not.
    by_median = _regressed(typical) & ~_regressed(quiet)
    verdicts = np.where(by_median, np.array(typical.layer_verdicts, object), np.array(quiet.layer_verdicts, object))
    with_drift = replace(medians.layers, value=medians.layers.value + medians.layer_drift)
    low, high = (np.exp(end.clip(-_LARGEST_LOG, _LARGEST_LOG)) for end in with_drift.interval(_SHOWN_CONFIDENCE))
    deciding = typical if typical.verdict is Verdict.REGRESSION and quiet.verdict is not typical.verdict else quiet
    judged = Judged(
        verdict=typical.verdict if quiet.verdict is Verdict.UNCHANGED else deciding.verdict,
        total=_total(aligned, quiet.shifts, medians, limits),
        layer_verdicts=list(verdicts),
        base_time=medians.base_time,
        new_time=medians.new_time,
        low=low,
        high=high,
        adjusted_ratio=np.exp(np.where(by_median, medians.layers.value, quiet.shifts.layers.value)),
        lost_share=np.where(by_median, medians.lost_share, quiet.shifts.lost_share),
        by_layers=deciding.by_layers,
    )
    subject = key.label if key.clock == HOST_CLOCK else f"{key.label} on the {key.clock} clock"
    known = _as_far_as_known(_true_to_its_figures(judged), aligned, key, subject, limits)
    far = max(_FAR, 1 + limits.noise, 1 + limits.threshold)
    if known.verdict is Verdict.INCONCLUSIVE and min(judged.total.ratio, judged.total.quiet_ratio) > far:
        return replace(known, verdict=Verdict.REGRESSION, by_layers=False, notes=[])
    return known


def _regressed(comparison: LayerComparison) -> np.ndarray:
    return np.array([verdict is Verdict.REGRESSION for verdict in comparison.layer_verdicts], bool)


def _total(aligned: AlignedTracks, quiet: Shifts, typical: Shifts, limits: Limits) -> Total:
    ratio = math.exp(typical.total_shift)
    low, high = (math.exp(min(end[0], _LARGEST_LOG)) for end in typical.total.interval(_SHOWN_CONFIDENCE))
    if not aligned.replicated and not aligned.exact:
        # Run-to-run noise alone would flatter one process a side.
        low = min(low, ratio / (1 + limits.noise))
        high = max(high, ratio * (1 + limits.noise))
    return Total(
        base_time=_geometric_mean(aligned.base.typical.total.time),
        new_time=_geometric_mean(aligned.new.typical.total.time),
        ratio=ratio,
        low=low,
        high=high,
        quiet_ratio=math.exp(quiet.total_shift),
        drift=math.exp(quiet.overall_drift),
    )


def _geometric_mean(times: np.ndarray) -> float:
    return float(np.exp(np.log(np.maximum(times, NEARLY_ZERO)).mean()))


def _true_to_its_figures(judged: Judged) -> Judged:
    """No verdict stands if the medians beside it went the other way."""
    layer_verdicts = [
        Verdict.INCONCLUSIVE if verdict in MOVED and (new > base) != (verdict is Verdict.REGRESSION) else verdict
        for verdict, base, new in zip(judged.layer_verdicts, judged.base_time, judged.new_time, strict=True)
    ]
    verdict = judged.verdict
    shift = math.log(judged.total.ratio) * (1 if verdict is Verdict.REGRESSION else -1)
    if not judged.by_layers:
        stands = verdict not in MOVED or shift > 0
    elif verdict is Verdict.REGRESSION:
        # A layer's loss can be less than the total's own noise. Beyond that noise, a faster total denies it.
        has_cause = verdict in layer_verdicts or Verdict.ADDED in layer_verdicts
        stands = has_cause and judged.total.high > 1
    else:
        stands = verdict in layer_verdicts and shift > 0
    return replace(judged, verdict=verdict if stands else Verdict.INCONCLUSIVE, layer_verdicts=layer_verdicts)


def _as_far_as_known(judged: Judged, aligned: AlignedTracks, key: TrackKey, subject: str, limits: Limits) -> Judged:
    """With the notes on what the evidence is worth."""
    if aligned.exact:
        note = f"The cycle counts of {key.label} do not vary between the runs given, so they are taken as exact."
        return replace(judged, notes=[note])
    if aligned.too_few_runs:
        other_way = hint(", or compare only another phase with {phase}") if key.phase else ""
        note = (
            f"{key.label} has {aligned.base.run_count} and {aligned.new.run_count} runs after warm-up, "
            f"too few to call anything unchanged. Capture 20 or more{other_way}."
        )
        return replace(judged, notes=[note])
    compare = for_caller(command="`etscope compare`", python="`etscope.compare`")
    settle = f"{compare} settles it, by running both programs in pairs."
    slowdown = _slowdown(aligned)
    if slowdown > _BUSY:
        note = (
            f"A typical run of {subject} takes {slowdown:.1f} times as long as its layers do at their quickest. "
            f"On so busy a machine, times that were taken apart show nothing. {settle}"
        )
        in_doubt = [each if each in ONE_SIDED else Verdict.INCONCLUSIVE for each in judged.layer_verdicts]
        return replace(judged, verdict=Verdict.INCONCLUSIVE, layer_verdicts=in_doubt, notes=[note])
    notes = []
    total = judged.total
    if judged.verdict is Verdict.INCONCLUSIVE:
        notes.append(
            f"{subject} moved by {total.ratio - 1:+.0%} in a typical run and {total.quiet_ratio - 1:+.0%} at its "
            f"quickest, which separate processes do by chance. {settle} So would more captures a side, taken in turns."
        )
    if abs(total.drift - 1) > limits.layer_threshold:
        notes.append(
            f"Most layers of {subject} moved by about {total.drift - 1:+.0%} together. That is taken for the machine's "
            "doing, and left out of their verdicts."
        )
    return replace(judged, notes=notes)


def _slowdown(aligned: AlignedTracks) -> float:
    return max(_typical_over_quiet(aligned.base), _typical_over_quiet(aligned.new))


def _typical_over_quiet(track: Track) -> float:
    return float(np.mean(track.typical.total.time / np.maximum(track.quiet.total.time, NEARLY_ZERO)))
