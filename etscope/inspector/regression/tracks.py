"""The rows for one method on one clock.

Quiet times decide, since a busy machine only ever adds time. Medians catch what slows only some of the runs.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.notes import evidence_notes, machine_notes
from etscope.inspector.regression.paired import PairedTracks, pair_tracks
from etscope.inspector.regression.pairing import family
from etscope.inspector.regression.result import Change, LayerRow, MethodRow, Verdict
from etscope.inspector.regression.sample import Layer, Track, TrackKey
from etscope.inspector.regression.statistics import NEARLY_ZERO
from etscope.inspector.regression.verdicts import LayerComparison, compare_layers
from etscope.inspector.time.labels import call_label
from etscope.ops import kinds

_SHOWN_CONFIDENCE = 0.95
_LARGEST_LOG = 50  # Keeps the ends of an interval finite.


@dataclass(frozen=True, kw_only=True)
class TrackComparison:
    method: MethodRow
    rows: list[LayerRow]
    notes: Sequence[str] = ()


def compare_tracks(key: TrackKey, base: Track, new: Track, limits: Limits) -> TrackComparison:
    paired = pair_tracks(base, new, on_host=key.clock == HOST_CLOCK)
    quiet = compare_layers(base.quiet, new.quiet, paired, limits)
    typical = compare_layers(base.typical, new.typical, paired, limits.for_medians())
    method = _method_row(key, paired, quiet, typical, limits)
    notes = evidence_notes(method, paired, quiet, typical, limits) + machine_notes(method, paired, quiet, limits)
    return TrackComparison(method=method, rows=_layer_rows(key, paired, quiet, typical), notes=notes)


def one_sided(key: TrackKey, track: Track, verdict: Verdict) -> TrackComparison:
    """For a method that was added or removed."""
    is_added = verdict is Verdict.ADDED
    total = float(track.typical.total.time.mean())
    method = MethodRow(
        method=key.method,
        phase=key.phase,
        clock=key.clock,
        unit=track.unit,
        verdict=verdict,
        base_time=None if is_added else total,
        new_time=total if is_added else None,
    )
    rows = [
        LayerRow(
            method=key.method,
            phase=key.phase,
            clock=key.clock,
            unit=track.unit,
            verdict=verdict,
            module=layer.module,
            name=layer.name,
            op=layer.op,
            source=layer.source,
            instruction=layer.instruction if is_added else None,
            base_time=None if is_added else time,
            new_time=time if is_added else None,
        )
        for layer, time in zip(track.layers, track.typical.layers.time.mean(axis=0).tolist(), strict=True)
    ]
    return TrackComparison(method=method, rows=rows)


def _method_verdict(quiet: LayerComparison, typical: LayerComparison) -> Verdict:
    if Verdict.REGRESSION in (quiet.verdict, typical.verdict):
        return Verdict.REGRESSION
    if quiet.verdict is Verdict.UNCHANGED:
        return typical.verdict
    if quiet.verdict is Verdict.IMPROVEMENT and typical.shifts.total_shift > 0:
        return Verdict.INCONCLUSIVE
    return quiet.verdict


def _method_row(
    key: TrackKey, paired: PairedTracks, quiet: LayerComparison, typical: LayerComparison, limits: Limits
) -> MethodRow:
    ratio = math.exp(typical.shifts.total_shift)
    low, high = (math.exp(min(end[0], _LARGEST_LOG)) for end in typical.shifts.total.interval(_SHOWN_CONFIDENCE))
    if not paired.replicated and not paired.exact:
        # Run-to-run noise alone would flatter one process a side.
        low = min(low, ratio / (1 + limits.noise))
        high = max(high, ratio * (1 + limits.noise))
    return MethodRow(
        method=key.method,
        phase=key.phase,
        clock=key.clock,
        base_time=_geometric_mean(paired.base.typical.total.time),
        new_time=_geometric_mean(paired.new.typical.total.time),
        unit=paired.new.unit,
        ratio=ratio,
        ratio_low=low,
        ratio_high=high,
        verdict=_method_verdict(quiet, typical),
        quiet_ratio=math.exp(quiet.shifts.total_shift),
        drift=math.exp(quiet.shifts.overall_drift),
        base_processes=paired.base.process_count,
        new_processes=paired.new.process_count,
        exact=paired.exact,
    )


def _geometric_mean(times: np.ndarray) -> float:
    return float(np.exp(np.log(np.maximum(times, NEARLY_ZERO)).mean()))


def _layer_rows(
    key: TrackKey, paired: PairedTracks, quiet: LayerComparison, typical: LayerComparison
) -> list[LayerRow]:
    medians = typical.shifts
    with_drift = replace(medians.layers, value=medians.layers.value + medians.layer_drift)
    low, high = (np.exp(end.clip(-_LARGEST_LOG, _LARGEST_LOG)) for end in with_drift.interval(_SHOWN_CONFIDENCE))
    rows = []
    for index, pair in enumerate(paired.pairs):
        before = _main_layer(paired.base, pair.base)
        after = _main_layer(paired.new, pair.new)
        shown = after or before
        assert shown is not None  # A pair has a layer on at least one side.
        deciding = _deciding(index, quiet, typical)
        base_time = float(medians.base_time[index])
        new_time = float(medians.new_time[index])
        has_ratio = before is not None and after is not None and base_time > 0
        rows.append(
            LayerRow(
                method=key.method,
                phase=key.phase,
                clock=key.clock,
                module=before.module if before and shown.module is None else shown.module,
                instruction=after.instruction if after else None,
                name=shown.name,
                op=shown.op,
                source=shown.source,
                base_time=base_time if before else None,
                new_time=new_time if after else None,
                unit=paired.new.unit,
                ratio=new_time / base_time if has_ratio else None,
                ratio_low=float(low[index]) if has_ratio else None,
                ratio_high=float(high[index]) if has_ratio else None,
                adjusted_ratio=math.exp(deciding.shifts.layers.value[index]) if has_ratio else None,
                verdict=deciding.layer_verdicts[index],
                share_change=float(deciding.shifts.lost_share[index]),
                change=_change(before, after, paired),
            )
        )
        if after and len(pair.new) == 1 and after.kind == "delegate" and after.instruction in paired.new.opaque_calls:
            holds = paired.new.opaque_calls[after.instruction]
            rows[-1] = replace(rows[-1], op=call_label(after.instruction), holds=holds)
    return rows


def _deciding(index: int, quiet: LayerComparison, typical: LayerComparison) -> LayerComparison:
    """Medians decide a layer only if they find a regression that quiet times do not."""
    if typical.layer_verdicts[index] is Verdict.REGRESSION and quiet.layer_verdicts[index] is not Verdict.REGRESSION:
        return typical
    return quiet


def _main_layer(track: Track, indices: list[int]) -> Layer | None:
    """The layer that a group is named after: one with weights, or else the slowest."""
    if not indices:
        return None
    if len(indices) == 1:
        return track.layers[indices[0]]
    times = track.typical.layers.time
    main = max(indices, key=lambda index: (family(track.layers[index]) in kinds.WEIGHTED, times[:, index].sum()))
    return track.layers[main]


def _change(before: Layer | None, after: Layer | None, paired: PairedTracks) -> Change | None:
    if before and after:
        was_delegated = before.kind == "kernel"
        is_delegated = after.kind == "kernel"
        if was_delegated == is_delegated:
            return None
        return Change.LEFT_DELEGATE if was_delegated else Change.ENTERED_DELEGATE
    if before and _is_fused_in(paired.new, before.op):
        return Change.FUSED
    if after and _is_fused_in(paired.base, after.op):
        return Change.UNFUSED
    return None


def _is_fused_in(track: Track, op: str | None) -> bool:
    return any(op in layer.fused.split(", ") for layer in track.layers if layer.fused)
