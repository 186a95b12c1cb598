"""What a program costs besides the time of a run: its size, its planned memory and its time to load."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from etscope.inspector.attribution.profile import Profile
from etscope.inspector.regression.gate import Gate, Measure
from etscope.inspector.regression.result import ProgramChange, Verdict
from etscope.inspector.regression.statistics import NEARLY_ZERO, trimmed_mean

_LOAD_CONFIDENCE = 0.995  # It is tried at each look, and shares the false alarms with the times of the runs.
_LEAST_LOAD_MS = 0.1  # A smaller change is within what the allocator does by chance.


@dataclass(frozen=True, kw_only=True)
class ProgramCosts:
    """A cost is missing if the capture lacks the program, or the loads. The mappings are by method."""

    file_bytes: int | None = None  # With its external weights.
    planned_bytes: Mapping[str, int] = field(default_factory=dict)
    loads: Mapping[str, Sequence[float]] = field(default_factory=dict)  # One for each process.
    load_unit: str = "ms"


def costs_of(profile: Profile) -> ProgramCosts:
    capture = profile.capture
    divisor, unit = profile.units.of(None)
    loads = {method: [ticks / divisor for ticks in times] for method, times in profile.timings.loads.items()}
    if capture.program is None or capture.files.program is None:
        return ProgramCosts(loads=loads, load_unit=unit)
    file_bytes = len(capture.files.program.data) + capture.external_weights.file_bytes
    planned_bytes = {name: sum(capture.program.methods[name].arena_sizes) for name in capture.program.working_methods}
    return ProgramCosts(file_bytes=file_bytes, planned_bytes=planned_bytes, loads=loads, load_unit=unit)


def bytes_change(measure: Measure, method: str | None, base: int, new: int, gate: Gate) -> ProgramChange:
    verdict = Verdict.UNCHANGED
    if abs(new - base) > gate.allowed_growth(measure, min(base, new)):
        verdict = Verdict.REGRESSION if new > base else Verdict.IMPROVEMENT
    what = "planned memory" if measure is Measure.MEMORY else measure.value
    return ProgramChange(method=method, what=what, base=base, new=new, unit="bytes", verdict=verdict, measure=measure)


def load_ratio(base: Sequence[float], new: Sequence[float]) -> tuple[float, bool]:
    """Return the ratio of paired loads, and whether it surely differs from 1.

    A load that is given memory which another has freed can take a third of the time, and the program that loads second
    finds warm caches. They take turns at that, so its effect can be taken out.
    """
    logs = np.log(np.maximum(new, NEARLY_ZERO) / np.maximum(base, NEARLY_ZERO))
    if len(logs) > 1:
        effect = (np.median(logs[0::2]) - np.median(logs[1::2])) / 2
        logs[0::2] -= effect
        logs[1::2] += effect
    estimate = trimmed_mean(logs[:, None])
    return math.exp(estimate.value[0]), bool(estimate.sign(_LOAD_CONFIDENCE)[0])


def load_change(method: str, base: ProgramCosts, new: ProgramCosts, gate: Gate) -> ProgramChange:
    ratio, is_sure = load_ratio(base.loads[method], new.loads[method])
    after = float(np.mean(new.loads[method]))  # As every other view of the new capture has it.
    before = after / ratio
    is_large = abs(after - before) > max(gate.allowed_growth(Measure.LOAD, min(before, after)), _LEAST_LOAD_MS)
    verdict = Verdict.UNCHANGED
    if is_large and ratio > 1:
        verdict = Verdict.REGRESSION if is_sure else Verdict.INCONCLUSIVE
    elif is_large and is_sure:
        verdict = Verdict.IMPROVEMENT
    return ProgramChange(
        method=method,
        what="load time",
        base=before,
        new=after,
        unit=new.load_unit,
        verdict=verdict,
        measure=Measure.LOAD,
        needs_more_runs=verdict is Verdict.INCONCLUSIVE,
    )
