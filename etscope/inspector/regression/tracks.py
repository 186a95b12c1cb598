"""The rows for one method on one clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.aligned import AlignedTracks, align_tracks
from etscope.inspector.regression.judgement import TrackJudgement, loss_of_changed_layers
from etscope.inspector.regression.limits import ChangeLimits
from etscope.inspector.regression.paired import are_paired, judge_paired
from etscope.inspector.regression.pairing import family
from etscope.inspector.regression.result import MOVED, ExportChange, LayerRow, MethodRow, Verdict
from etscope.inspector.regression.sample import Track, TrackKey, TrackLayer
from etscope.inspector.regression.unpaired import judge_unpaired
from etscope.inspector.time.labels import call_label
from etscope.ops import kinds


@dataclass(frozen=True, kw_only=True)
class TrackComparison:
    method: MethodRow
    rows: list[LayerRow]
    notes: Sequence[str] = ()


def compare_tracks(key: TrackKey, base: Track, new: Track, limits: ChangeLimits, *, in_pairs: bool) -> TrackComparison:
    aligned = align_tracks(base, new, on_host=key.clock == HOST_CLOCK)
    if in_pairs and are_paired(aligned) and not aligned.exact:
        judged = judge_paired(key.label, aligned, limits)
    else:
        judged = judge_unpaired(key, aligned, limits)
    return TrackComparison(
        method=_method_row(key, aligned, judged), rows=_layer_rows(key, aligned, judged), notes=judged.notes
    )


def one_sided(key: TrackKey, track: Track, verdict: Verdict) -> TrackComparison:
    """Return the rows of a method that was added or removed."""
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


def _method_row(key: TrackKey, aligned: AlignedTracks, judged: TrackJudgement) -> MethodRow:
    total = judged.total
    by_layers = judged.by_layers and judged.verdict in MOVED
    total_fell = judged.verdict is Verdict.REGRESSION and total.ratio < 1
    return MethodRow(
        method=key.method,
        phase=key.phase,
        clock=key.clock,
        base_time=total.base_time,
        new_time=total.new_time,
        unit=aligned.new.unit,
        ratio=total.ratio,
        ratio_low=total.low,
        ratio_high=total.high,
        verdict=Verdict.INCONCLUSIVE if total_fell else judged.verdict,
        quiet_ratio=total.quiet_ratio,
        drift=total.drift,
        base_processes=aligned.base.process_count,
        new_processes=aligned.new.process_count,
        is_paired=judged.is_paired,
        needs_more_runs=judged.is_paired and judged.verdict is Verdict.INCONCLUSIVE,
        layers_loss=loss_of_changed_layers(judged.layer_verdicts, judged.lost_share) if by_layers else None,
    )


def _layer_rows(key: TrackKey, aligned: AlignedTracks, judged: TrackJudgement) -> list[LayerRow]:
    rows = []
    for index, pair in enumerate(aligned.pairs):
        before = _main_layer(aligned.base, pair.base)
        after = _main_layer(aligned.new, pair.new)
        shown = after or before
        assert shown is not None  # A pair has a layer on at least one side.
        base_time = float(judged.base_time[index])
        new_time = float(judged.new_time[index])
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
                unit=aligned.new.unit,
                ratio=new_time / base_time if has_ratio else None,
                ratio_low=float(judged.low[index]) if has_ratio else None,
                ratio_high=float(judged.high[index]) if has_ratio else None,
                adjusted_ratio=float(judged.adjusted_ratio[index]) if has_ratio else None,
                verdict=judged.layer_verdicts[index],
                share_change=float(judged.lost_share[index]),
                change=_change(before, after, aligned),
                events=[aligned.new.layers[member].key for member in pair.new],
            )
        )
        if after and len(pair.new) == 1 and after.kind == "delegate" and after.instruction in aligned.new.opaque_calls:
            holds = aligned.new.opaque_calls[after.instruction]
            rows[-1] = replace(rows[-1], op=call_label(after.instruction), holds=holds)
    return rows


def _main_layer(track: Track, indices: list[int]) -> TrackLayer | None:
    """Return the layer that a group is named after: one with weights, or else the slowest."""
    if not indices:
        return None
    if len(indices) == 1:
        return track.layers[indices[0]]
    times = track.typical.layers.time
    main = max(indices, key=lambda index: (family(track.layers[index]) in kinds.WEIGHTED, times[:, index].sum()))
    return track.layers[main]


def _change(before: TrackLayer | None, after: TrackLayer | None, aligned: AlignedTracks) -> ExportChange | None:
    if before and after:
        was_delegated = before.kind == "kernel"
        is_delegated = after.kind == "kernel"
        if was_delegated == is_delegated:
            return None
        return ExportChange.LEFT_DELEGATE if was_delegated else ExportChange.ENTERED_DELEGATE
    if before and _is_fused_in(aligned.new, before.op):
        return ExportChange.FUSED
    if after and _is_fused_in(aligned.base, after.op):
        return ExportChange.UNFUSED
    return None


def _is_fused_in(track: Track, op: str | None) -> bool:
    return any(op in layer.fused.split(", ") for layer in track.layers if layer.fused)
