"""What a reader must know to trust the verdict on one method."""

import math

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.paired import PairedTracks
from etscope.inspector.regression.result import MethodRow, Verdict
from etscope.inspector.regression.sample import Track
from etscope.inspector.regression.shifts import Shifts
from etscope.inspector.regression.statistics import NEARLY_ZERO
from etscope.inspector.regression.verdicts import LayerComparison
from etscope.support.caller import hint

_BUSY = 1.5  # The machine is called busy if a typical run takes this many times its quiet time.

# For the advice on how many processes would settle a shift.
_ERRORS_TO_SETTLE = 3.2  # The shift should come to this many standard errors.
_DEVIATIONS_IN_NOISE = 4  # Where the spread of processes is not measured, `noise` is taken for this many deviations.
_FEWEST_ADVISED = 3  # Three a side make the process the unit of sampling.


def evidence_notes(
    row: MethodRow, paired: PairedTracks, quiet: LayerComparison, typical: LayerComparison, limits: Limits
) -> list[str]:
    if paired.exact:
        return [f"The cycle counts of {row.label} do not vary between the runs given, so they are taken as exact."]
    if paired.too_few_runs:
        other_way = hint(", or compare only another phase with {phase}") if row.phase else ""
        return [
            f"{row.label} has {paired.base.run_count} and {paired.new.run_count} runs after warm-up, "
            f"too few to call anything unchanged. Capture 20 or more{other_way}."
        ]
    if row.verdict is not Verdict.INCONCLUSIVE:
        return []
    in_doubt = typical if quiet.verdict is Verdict.UNCHANGED else quiet
    more = _more_processes_needed(in_doubt.shifts, paired, limits)
    return [
        f"{_subject(row)} moved by {math.expm1(typical.shifts.total_shift):+.0%} in a typical run and "
        f"{math.expm1(quiet.shifts.total_shift):+.0%} at its quickest, which separate processes do by chance. "
        f"About {more} more captures a side, from separate processes and interleaved, would settle it."
    ]


def _subject(row: MethodRow) -> str:
    return row.label if row.clock == HOST_CLOCK else f"{row.label} on the {row.clock} clock"


def _more_processes_needed(shifts: Shifts, paired: PairedTracks, limits: Limits) -> int:
    """By the sample size for a difference of two means."""
    base_count = paired.base.process_count
    new_count = paired.new.process_count
    if paired.replicated:
        deviation = float(shifts.total.error[0]) / math.sqrt(1 / base_count + 1 / new_count)
    else:
        deviation = limits.log_noise / _DEVIATIONS_IN_NOISE
    needed = math.ceil(2 * (_ERRORS_TO_SETTLE * deviation / shifts.total_shift) ** 2)
    present = min(base_count, new_count)
    return max(needed, _FEWEST_ADVISED, present + 1) - present


def machine_notes(row: MethodRow, paired: PairedTracks, quiet: LayerComparison, limits: Limits) -> list[str]:
    notes = []
    drift = math.expm1(quiet.shifts.overall_drift)
    if abs(drift) > limits.layer_threshold:
        notes.append(
            f"Most layers of {_subject(row)} moved by about {drift:+.0%} together. That is taken for the machine's "
            "doing, and left out of their verdicts."
        )
    slowdown = max(_typical_over_quiet(paired.base), _typical_over_quiet(paired.new))
    if slowdown > _BUSY and not paired.too_few_runs:
        notes.append(
            f"A typical run of {_subject(row)} takes {slowdown:.1f} times as long as its layers do at their quickest. "
            "On so busy a machine small changes are often missed; more runs and more processes help."
        )
    return notes


def _typical_over_quiet(track: Track) -> float:
    return float(np.mean(track.typical.total.time / np.maximum(track.quiet.total.time, NEARLY_ZERO)))
