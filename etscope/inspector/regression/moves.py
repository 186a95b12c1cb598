"""Layers that moved from one clock to another. A delegate's total then holds different work on the two sides."""

from dataclasses import replace

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.result import ExportChange, LayerRow, Verdict
from etscope.inspector.regression.tracks import TrackComparison
from etscope.ops import kinds

_Work = tuple[str, str | None, str]  # A method in a phase, a module, and an op under its name in every export.


def with_moves_between_clocks(tracks: list[TrackComparison]) -> list[TrackComparison]:
    added = _clock_of_work(tracks, Verdict.ADDED)
    removed = _clock_of_work(tracks, Verdict.REMOVED)
    moved = {work for work in added.keys() & removed.keys() if added[work] != removed[work]}
    return [_allowing_for(moved, track) for track in tracks] if moved else tracks


def _clock_of_work(tracks: list[TrackComparison], verdict: Verdict) -> dict[_Work, str]:
    return {_work(row): row.clock for track in tracks for row in track.rows if row.op and row.verdict is verdict}


def _work(row: LayerRow) -> _Work:
    op = row.op or row.name
    return row.label, row.module, kinds.SAME_WORK.get(op, op)


def _allowing_for(moved: set[_Work], track: TrackComparison) -> TrackComparison:
    method = track.method
    on_host = method.clock == HOST_CLOCK
    change = ExportChange.LEFT_DELEGATE if on_host else ExportChange.ENTERED_DELEGATE
    rows = [
        replace(row, change=change) if row.verdict is Verdict.ADDED and _work(row) in moved else row
        for row in track.rows
    ]
    moves = {row.verdict for row in rows if _work(row) in moved}
    cause = {Verdict.REGRESSION: Verdict.ADDED, Verdict.IMPROVEMENT: Verdict.REMOVED}.get(method.verdict)
    has_another_cause = any(row.verdict is method.verdict for row in rows)
    if on_host or cause not in moves or has_another_cause:  # The host's total is always the whole run.
        return replace(track, rows=rows)
    note = (
        f"Layers of {method.label} moved between the {method.clock} clock and another, so its totals are of "
        "different work. The host's total says whether that paid."
    )
    return TrackComparison(method=method.in_doubt(), rows=rows, notes=[*track.notes, note])
