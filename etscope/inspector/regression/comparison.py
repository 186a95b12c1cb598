"""Compare two samples, method by method: did it get slower, and where?"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from etscope.errors import MismatchError
from etscope.inspector.attribution.phases import PREFILL
from etscope.inspector.regression.checks import checks_of, overall_verdict
from etscope.inspector.regression.counterparts import counterparts
from etscope.inspector.regression.gate import Gate
from etscope.inspector.regression.limits import ChangeLimits
from etscope.inspector.regression.moves import with_moves_between_clocks
from etscope.inspector.regression.pooling import require_comparable
from etscope.inspector.regression.programs import program_changes
from etscope.inspector.regression.result import Comparison, ExportChange, LayerRow, MethodRow, Verdict
from etscope.inspector.regression.sample import SideSample, TrackKey
from etscope.inspector.regression.tracks import TrackComparison, compare_tracks, one_sided
from etscope.support.garbage import gc_paused
from etscope.support.notes import REFERENCE_TIMES

_SAME_TOKENS = 0.02  # Well within the least change that matters by default.


@gc_paused()
def compare(base: SideSample, new: SideSample, gate: Gate) -> Comparison:
    require_comparable(base, new)
    limits = gate.limits
    matched = counterparts(base, new)
    tracks = with_moves_between_clocks(_compare_each_track(replace(base, tracks=matched.tracks), new, limits))
    methods = [track.method for track in tracks]
    rows = [row for track in tracks for row in track.rows]
    notes = [*base.notes, *new.notes, *matched.notes, *limits.notes()]
    notes += [note for track in tracks for note in track.notes]
    if "reference" in (base.runtime, new.runtime):
        notes.append(REFERENCE_TIMES)
    rank = _rank_of_clocks(methods)
    rows.sort(
        key=lambda row: (_is_to_blame(row, limits), -rank[row.label, row.clock], row.share_change or 0), reverse=True
    )
    programs = list(program_changes(base, new, gate)) if _in_pairs(base, new) else []
    checks = checks_of(methods, programs, gate)
    return Comparison(
        rows=rows,
        methods=methods,
        programs=programs,
        checks=checks,
        verdict=overall_verdict(checks, gate),
        passed=not any(check.fails() for check in checks),
        notes=notes,
        base_name=base.name,
    )


def remembered_gate(base: SideSample, new: SideSample) -> Mapping[str, Any]:
    """Return the options of the `compare` that made the two sides, if one did."""
    return new.gate if _in_pairs(base, new) else {}


def _in_pairs(base: SideSample, new: SideSample) -> bool:
    return bool(base.pairing) and base.pairing == new.pairing


def _compare_each_track(base: SideSample, new: SideSample, limits: ChangeLimits) -> list[TrackComparison]:
    if set(base.methods).isdisjoint(new.methods):
        cause = f"it ran {', '.join(new.methods)}, and {base.name} ran {', '.join(base.methods)}"
        raise MismatchError(new.name, cause, "Compare captures of the same methods.")
    compared = []
    for key, track in new.tracks.items():
        if key in base.tracks:
            compared.append(_compare_track(key, base, new, limits))
        else:
            compared.append(one_sided(key, track, Verdict.ADDED))
    removed = [one_sided(key, track, Verdict.REMOVED) for key, track in base.tracks.items() if key not in new.tracks]
    return compared + removed


def _compare_track(key: TrackKey, base: SideSample, new: SideSample, limits: ChangeLimits) -> TrackComparison:
    before, after = base.tracks[key], new.tracks[key]
    compared = compare_tracks(key, before, after, limits, in_pairs=_in_pairs(base, new))
    if reason := _why_times_say_nothing(key, base, new):
        rows = [row.in_doubt() for row in compared.rows]
        return TrackComparison(method=compared.method.in_doubt(), rows=rows, notes=[reason])
    has_unknown_prompt = key.phase == PREFILL and None in (before.tokens, after.tokens)
    if has_unknown_prompt and compared.method.verdict is not Verdict.INCONCLUSIVE:
        note = f"The verdict on {key.label} holds only if both sides read prompts of the same length."
        return replace(compared, notes=[*compared.notes, note])
    return compared


def _why_times_say_nothing(key: TrackKey, base: SideSample, new: SideSample) -> str | None:
    before, after = base.tracks[key], new.tracks[key]
    if base.cpu and new.cpu and base.cpu != new.cpu:
        return (
            f"The sides ran on different CPUs ({base.cpu}; {new.cpu}), so nothing can be concluded. "
            "Capture both on one machine."
        )
    if before.tokens and after.tokens and not math.isclose(before.tokens, after.tokens, rel_tol=_SAME_TOKENS):
        return (
            f"A run of {key.label} took {before.tokens:.4g} tokens before and {after.tokens:.4g} now, "
            "so nothing can be concluded. Give both sides the same prompts."
        )
    was, now = (side.origin.input_shapes.get(key.method) for side in (base, new))
    if was and now and was != now and key.phase is None:  # A phase has only some of a method's shapes.
        return f"{key.label} took {was} before and {now} now, so its times are of different work. Give both the same."
    is_one_trace = np.array_equal(before.total, after.total)
    if (base.origin.is_emulated or new.origin.is_emulated) and not after.counts_cycles and not is_one_trace:
        return "An emulator's times get no verdict. Time both on a real CPU."
    return None


def _rank_of_clocks(methods: Sequence[MethodRow]) -> dict[tuple[str, str], int]:
    """Rank each method's clocks in order: a slower shader is the cause, and the host's longer wait the effect."""
    ranks: dict[tuple[str, str], int] = {}
    seen: Counter[str] = Counter()
    for row in methods:
        ranks[row.label, row.clock] = seen[row.label]
        seen[row.label] += 1
    return ranks


def _is_to_blame(row: LayerRow, limits: ChangeLimits) -> bool:
    if row.verdict is Verdict.ADDED:
        return (row.share_change or 0) > limits.min_share and row.change is not ExportChange.ENTERED_DELEGATE
    return row.verdict is Verdict.REGRESSION
