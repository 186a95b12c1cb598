"""Compare two samples, method by method: did it get slower, and where?"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from etscope.backends.events import HOST_CLOCK
from etscope.errors import MismatchError
from etscope.inspector.attribution.phases import PREFILL
from etscope.inspector.regression.counterparts import counterparts
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.moves import with_moves_between_clocks
from etscope.inspector.regression.pooling import require_comparable
from etscope.inspector.regression.programs import program_changes
from etscope.inspector.regression.result import Change, Comparison, LayerRow, MethodRow, Verdict
from etscope.inspector.regression.sample import Sample, Track
from etscope.inspector.regression.tracks import TrackComparison, compare_tracks, one_sided
from etscope.support.garbage import gc_paused
from etscope.support.notes import REFERENCE_TIMES

_SAME_TOKENS = 0.02  # Well within the least change that matters by default.


@gc_paused()
def compare(base: Sample, new: Sample, limits: Limits) -> Comparison:
    require_comparable(base, new)
    matched = counterparts(base, new)
    tracks = with_moves_between_clocks(_compare_each_track(replace(base, tracks=matched.tracks), new, limits))
    methods = [track.method for track in tracks]
    rows = [row for track in tracks for row in track.rows]
    notes = [*base.notes, *new.notes, *matched.notes, *limits.notes()]
    for track in tracks:
        notes += track.notes
    if base.cpu and new.cpu and base.cpu != new.cpu:
        notes.append(
            f"The sides ran on different CPUs ({base.cpu}; {new.cpu}), so nothing can be concluded. "
            "Capture both on one machine."
        )
        methods = [method.in_doubt() for method in methods]
        rows = [row.in_doubt() for row in rows]
    if "reference" in (base.runtime, new.runtime):
        notes.append(REFERENCE_TIMES)
    rank = _rank_of_clocks(methods)
    rows.sort(
        key=lambda row: (_is_to_blame(row, limits), -rank[row.label, row.clock], row.share_change or 0), reverse=True
    )
    programs = (
        list(program_changes(base.program, new.program))
        if _in_pairs(base, new) and base.program and new.program
        else []
    )
    verdict = _overall_verdict(methods)
    return Comparison(rows=rows, methods=methods, programs=programs, verdict=verdict, notes=notes, base_name=base.name)


def _in_pairs(base: Sample, new: Sample) -> bool:
    return bool(base.pairing) and base.pairing == new.pairing


def _compare_each_track(base: Sample, new: Sample, limits: Limits) -> list[TrackComparison]:
    base_tracks = base.tracks
    if set(base.methods).isdisjoint(new.methods):
        cause = f"it ran {', '.join(new.methods)}, and {base.name} ran {', '.join(base.methods)}"
        raise MismatchError(new.name, cause, "Compare captures of the same methods.")
    compared = []
    for key, track in new.tracks.items():
        if key in base_tracks:
            before = base_tracks[key]
            compared.append(
                _minding_tokens(
                    compare_tracks(key, before, track, limits, in_pairs=_in_pairs(base, new)), before, track
                )
            )
        else:
            compared.append(one_sided(key, track, Verdict.ADDED))
    removed = [one_sided(key, track, Verdict.REMOVED) for key, track in base_tracks.items() if key not in new.tracks]
    return compared + removed


def _minding_tokens(compared: TrackComparison, base: Track, new: Track) -> TrackComparison:
    """A longer prompt is no regression."""
    method = compared.method
    if base.tokens is None or new.tokens is None:
        if method.phase != PREFILL or method.verdict is Verdict.INCONCLUSIVE:
            return compared
        note = f"The verdict on {method.label} holds only if both sides read prompts of the same length."
        return replace(compared, notes=[*compared.notes, note])
    if math.isclose(base.tokens, new.tokens, rel_tol=_SAME_TOKENS):
        return compared
    note = (
        f"A run of {method.label} took {base.tokens:.4g} tokens before and {new.tokens:.4g} now, "
        "so nothing can be concluded. Give both sides the same prompts."
    )
    return TrackComparison(
        method=replace(method.in_doubt(), needs_more_runs=False),
        rows=[row.in_doubt() for row in compared.rows],
        notes=[note],
    )


def _rank_of_clocks(methods: Sequence[MethodRow]) -> dict[tuple[str, str], int]:
    """A slower shader is the cause, and the host's longer wait for it only the effect."""
    ranks: dict[tuple[str, str], int] = {}
    seen: Counter[str] = Counter()
    for row in methods:
        ranks[row.label, row.clock] = seen[row.label]
        seen[row.label] += 1
    return ranks


def _is_to_blame(row: LayerRow, limits: Limits) -> bool:
    if row.verdict is Verdict.ADDED:
        return (row.share_change or 0) > limits.min_share and row.change is not Change.ENTERED_DELEGATE
    return row.verdict is Verdict.REGRESSION


def _overall_verdict(methods: Sequence[MethodRow]) -> Verdict:
    found = {Verdict.REGRESSION if method.has_regressed else method.verdict for method in methods}
    if any(method.verdict is Verdict.REMOVED and method.clock == HOST_CLOCK for method in methods):
        found.add(Verdict.INCONCLUSIVE)  # A method that no longer runs was not checked.
    for verdict in (Verdict.REGRESSION, Verdict.INCONCLUSIVE, Verdict.IMPROVEMENT):
        if verdict in found:
            return verdict
    return Verdict.UNCHANGED
