"""Check that samples can be compared, and pool several processes' samples into one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.errors import MismatchError
from etscope.inspector.regression.sample import SideSample, Track, TrackKey, TrackLayer
from etscope.support.caller import hint

_BRANCH_EVENT = "JF_CALL"


def require_comparable(first: SideSample, second: SideSample) -> None:
    if first.runtime and second.runtime and first.runtime != second.runtime:
        cause = f"it is from the {second.runtime} runtime, and {first.name} from the {first.runtime} runtime"
        raise MismatchError(second.name, cause, "Capture both on one runtime.")
    if first.captures_tensors != second.captures_tensors:
        slowed, other = (first, second) if first.captures_tensors else (second, first)
        cause = f"it captured tensors, which slows ops down, and {other.name} did not"
        raise MismatchError(slowed.name, cause, "Capture both with no debug buffer.")
    for first_unit, second_unit in _units_to_compare(first, second):
        if first_unit != second_unit:
            cause = f"its times are in {second_unit}, and those of {first.name} in {first_unit}"
            remedy = hint("Give both the same {ticks}, or {clock_hz} for cycles.", "Capture both on one clock.")
            raise MismatchError(second.name, cause, remedy)


def _units_to_compare(first: SideSample, second: SideSample) -> Iterator[tuple[str, str]]:
    for key, track in first.tracks.items():
        if key in second.tracks:
            yield track.unit, second.tracks[key].unit
    # Methods with no names pair in order, so the host's clocks must agree even if no track is shared.
    yield from zip(_host_units(first), _host_units(second), strict=False)


def _host_units(sample: SideSample) -> set[str]:
    return {track.unit for key, track in sample.tracks.items() if key.clock == HOST_CLOCK}


def pooled(name: str, samples: Sequence[SideSample]) -> SideSample:
    """Pool captures of one program from separate processes into one side."""
    first = samples[0]
    for sample in samples[1:]:
        require_comparable(first, sample)
    tracks: dict[TrackKey, list[Track]] = {}
    for sample in samples:
        for key, track in sample.tracks.items():
            tracks.setdefault(key, []).append(track)
    loads = {
        method: [load for sample in samples for load in sample.costs.loads.get(method, ())]
        for method in first.costs.loads
    }
    cpus = sorted({sample.cpu for sample in samples if sample.cpu})
    return SideSample(
        name=name,
        runtime=first.runtime,
        cpu=" and ".join(cpus) or None,
        captures_tensors=first.captures_tensors,
        tracks={key: _pooled_track(name, key.label, parts) for key, parts in tracks.items()},
        is_baseline=all(sample.is_baseline for sample in samples),
        origin=first.origin,
        costs=replace(first.costs, loads=loads),
        notes=[note for sample in samples for note in sample.notes],
    )


def _pooled_track(side_name: str, method: str, tracks: list[Track]) -> Track:
    layers = {layer.key: layer for track in tracks for layer in track.layers}
    some_lack_layers = any(len(track.layers) < len(layers) for track in tracks)
    if some_lack_layers and not any(map(_lets_runs_differ, layers.values())):
        cause = f"its captures of {method} are not all of one program"
        raise MismatchError(side_name, cause, "Keep each program's captures in a folder of their own.")
    position = {key: index for index, key in enumerate(layers)}

    def over_all_layers(track: Track, values: np.ndarray, missing: float) -> np.ndarray:
        wide = np.full((*values.shape[:-1], len(layers)), missing)
        wide[..., [position[layer.key] for layer in track.layers]] = values
        return wide

    tokens = [track.tokens for track in tracks if track.tokens is not None]
    return Track(
        tokens=float(np.mean(tokens)) if len(tokens) == len(tracks) else None,
        unit=tracks[0].unit,
        counts_cycles=tracks[0].counts_cycles,
        layers=list(layers.values()),
        opaque_calls=tracks[0].opaque_calls,
        ran_as_one=tracks[0].ran_as_one,
        resolution=np.min([over_all_layers(track, track.resolution, np.inf) for track in tracks], axis=0),
        runs=np.concatenate([track.runs for track in tracks]),
        total=np.concatenate([track.total for track in tracks]),
        times=np.concatenate([over_all_layers(track, track.times, 0.0) for track in tracks]),
    )


def _lets_runs_differ(layer: TrackLayer) -> bool:
    """After a branch, or in a delegate with its own executor, one program can log different layers."""
    return layer.name == _BRANCH_EVENT or layer.role == "executor"
