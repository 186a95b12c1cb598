"""Which of the base's tracks is the counterpart of each of the new side's."""

from dataclasses import dataclass

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.sample import SideSample, Track, TrackKey

# With this part of a method's runs in one phase, the median and the quiet time of all its runs are that phase's.
_NEARLY_ALL = 0.75


@dataclass(frozen=True, kw_only=True)
class Counterparts:
    tracks: dict[TrackKey, Track]  # The base's, under the new side's keys where they have a counterpart.
    notes: list[str]


def counterparts(base: SideSample, new: SideSample) -> Counterparts:
    tracks = _by_phase(_by_method(base, new), new)
    notes = []
    for method in new.methods:
        before, after = _runs_by_phase(tracks, method), _runs_by_phase(dict(new.tracks), method)
        if not before or (None in before) == (None in after):
            continue
        is_base_plain = None in before
        phase = _main_phase(after if is_base_plain else before)
        plain = base if is_base_plain else new
        note = f"{plain.name} does not split {method} into phases, and the other side does"
        if phase is None:
            notes.append(f"{note}, so they are not compared. Give both the same phases, and save a baseline again.")
            continue
        notes.append(f"{note}. Its runs are taken for {phase}, as most of that side's are.")
        old_phase, new_phase = (None, phase) if is_base_plain else (phase, None)
        tracks = {
            key._replace(phase=new_phase) if (key.method, key.phase) == (method, old_phase) else key: track
            for key, track in tracks.items()
        }
    return Counterparts(tracks=tracks, notes=notes)


def _by_method(base: SideSample, new: SideSample) -> dict[TrackKey, Track]:
    """A trace alone does not name its methods; if a side has none named, they pair in order."""
    if len(base.methods) != len(new.methods) or (_names_a_method(base) and _names_a_method(new)):
        return dict(base.tracks)
    new_name = dict(zip(base.methods, new.methods, strict=True))
    return {key._replace(method=new_name[key.method]): track for key, track in base.tracks.items()}


def _names_a_method(sample: SideSample) -> bool:
    """A method whose name is unknown has a label in brackets."""
    return any(not method.startswith("(") for method in sample.methods)


def _by_phase(tracks: dict[TrackKey, Track], new: SideSample) -> dict[TrackKey, Track]:
    """One export may have a method for each phase, and another one method for both."""
    renamed = {}
    for key, track in tracks.items():
        before = {other.method for other in tracks if other.phase == key.phase}
        after = {other.method for other in new.tracks if other.phase == key.phase}
        has_one_counterpart = key.phase is not None and len(before) == len(after) == 1
        renamed[key._replace(method=after.pop()) if has_one_counterpart else key] = track
    return renamed


def _runs_by_phase(tracks: dict[TrackKey, Track], method: str) -> dict[str | None, int]:
    return {
        key.phase: track.run_count for key, track in tracks.items() if (key.method, key.clock) == (method, HOST_CLOCK)
    }


def _main_phase(runs: dict[str | None, int]) -> str | None:
    return next((phase for phase, count in runs.items() if count >= _NEARLY_ALL * sum(runs.values())), None)
