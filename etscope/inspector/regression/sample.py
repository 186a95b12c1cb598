"""One side of a comparison, reduced to a few numbers per layer and process. A baseline file holds the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.errors import MismatchError
from etscope.inspector.timings import Timings
from etscope.inspector.units import Units

LAYER_FIELDS = ("instruction", "name", "kind", "backend", "op", "module", "source", "role", "fused")
_MEDIAN_ERROR = 1.2533 * 1.4826  # From the median absolute deviation to the median's standard error, for one run.


@dataclass(frozen=True)
class Layer:
    instruction: int | None
    name: str
    kind: str
    backend: str | None
    op: str | None
    module: str | None
    source: str | None
    role: str | None
    fused: str | None


@dataclass
class Track:
    """One method on one clock. Arrays have a row per process; `time` and `error` have a column per layer."""

    unit: str
    counts_cycles: bool
    layers: list[Layer]
    resolution: np.ndarray  # For each layer, the smallest step seen in its times.
    runs: np.ndarray
    total: np.ndarray  # Columns: median, its standard error, least, most.
    time: np.ndarray  # The median over runs.
    error: np.ndarray


@dataclass
class Sample:
    name: str
    runtime: str | None
    cpu: str | None
    captures_tensors: bool
    tracks: dict[tuple[str, str], Track] = field(default_factory=dict)  # By method and clock.
    notes: list[str] = field(default_factory=list)


def sample_of(timings: Timings, units: Units, warmup: int | None) -> Sample:
    manifest = timings.capture.manifest
    tensors = bool((timings.runs.has_tensors & timings.timed).any())
    sample = Sample(
        timings.capture.name,
        (manifest.runtime or None) if manifest else None,
        (manifest.cpu or None) if manifest else None,
        tensors,
        notes=list(timings.capture.notes),
    )
    warm = bool(manifest and manifest.options.get("warmup"))
    kept = timings.select(None, warmup or 0)
    for number, method in enumerate(timings.methods):
        groups = [
            np.flatnonzero(kept & (timings.method_of_run == number) & (timings.process == each))
            for each in np.unique(timings.process)
        ]
        groups = [
            runs if warm or warmup is not None else runs[default_warmup(len(runs)) :] for runs in groups if len(runs)
        ]
        for clock in dict.fromkeys(
            site.clock for site in timings.sites if site.method == method and site.is_additive and groups
        ):
            sample.tracks[method, clock] = _track(timings, units, method, clock, groups)
    return sample


def default_warmup(runs: int) -> int:
    return min(5, max(1, runs // 8), runs - 1)


def _track(timings: Timings, units: Units, method: str, clock: str, groups: list[np.ndarray]) -> Track:
    own = [
        number
        for number, site in enumerate(timings.sites)
        if (site.method, site.clock) == (method, clock) and site.is_additive
    ]
    sites, column = [timings.sites[number] for number in own], np.full(len(timings.sites), -1)
    column[own] = np.arange(len(own))
    native = None if clock == HOST_CLOCK else sites[0].unit
    divisor, unit = units.of(native)
    matrix = timings.per_run(np.concatenate(groups), column, len(own))
    # XNNPACK counts whole microseconds; a layer that never took any time borrows the coarsest step of the others.
    step = np.gcd.reduce(matrix[:200].astype(np.int64), axis=0).clip(max=1000 if len(matrix) > 1 else 1)
    resolution = np.where(step > 0, step, step.max(initial=1)) / divisor
    totals, times, errors = [], [], []
    for block in np.split(matrix, np.cumsum([len(runs) for runs in groups])[:-1]):
        whole = block.sum(axis=1, keepdims=True)
        totals.append([*np.concatenate(_centre(whole)), whole.min(), whole.max()])
        median, error = _centre(block)
        # A layer in a branch, or too quick for the clock, is zero in most runs and still costs something.
        times.append(np.where(median > 0, median, block.mean(axis=0)))
        errors.append(np.where(median > 0, error, block.std(axis=0) / np.sqrt(len(block))))
    layers = [
        Layer(
            each.instruction,
            each.name,
            each.kind,
            each.backend,
            each.op,
            each.layer.module,
            each.layer.source,
            each.role,
            ", ".join(each.fused) or None,
        )
        for each in sites
    ]
    scaled = (np.array(each) / divisor for each in (totals, times, errors))
    return Track(
        unit, (native or units.ticks) == "cycles", layers, resolution, np.array([len(runs) for runs in groups]), *scaled
    )


def _centre(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    by_layer = np.ascontiguousarray(block.T)
    median = np.median(by_layer, axis=1, overwrite_input=True)
    by_layer -= median[:, None]
    return median, _MEDIAN_ERROR * np.median(np.abs(by_layer, out=by_layer), axis=1, overwrite_input=True) / np.sqrt(
        len(block)
    )


def require_comparable(a: Sample, b: Sample) -> None:
    if a.runtime and b.runtime and a.runtime != b.runtime:
        raise MismatchError(
            b.name,
            f"it is from the {b.runtime} runtime, and {a.name} from the {a.runtime} runtime",
            "Capture both on one runtime.",
        )
    if a.captures_tensors != b.captures_tensors:
        on, off = (a, b) if a.captures_tensors else (b, a)
        raise MismatchError(
            on.name,
            f"it captured tensors, which slows ops down, and {off.name} did not",
            "Capture both with no debug buffer.",
        )
    host = [{track.unit for (_, clock), track in each.tracks.items() if clock == HOST_CLOCK} for each in (a, b)]
    pairs = [(a.tracks[key].unit, b.tracks[key].unit) for key in a.tracks.keys() & b.tracks.keys()]
    for first, second in [*pairs, *zip(*host, strict=False)]:
        if first != second:
            raise MismatchError(
                b.name,
                f"its times are in {second}, and those of {a.name} in {first}",
                "Give both the same --ticks, or --clock-hz for cycles.",
            )


def pooled(name: str, samples: Sequence[Sample]) -> Sample:
    """Captures of one program from separate processes, as one side."""
    first = samples[0]
    cpus = sorted({each.cpu for each in samples if each.cpu})
    side = Sample(
        name,
        first.runtime,
        " and ".join(cpus) or None,
        first.captures_tensors,
        notes=[note for each in samples for note in each.notes],
    )
    for each in samples[1:]:
        require_comparable(first, each)
    for key in dict.fromkeys(key for each in samples for key in each.tracks):
        tracks = [each.tracks[key] for each in samples if key in each.tracks]
        layers = {(layer.instruction, layer.name): layer for track in tracks for layer in track.layers}
        if len(layers) > len(tracks[0].layers) and not any(
            name == "JF_CALL" or layer.role == "executor" for (_, name), layer in layers.items()
        ):
            raise MismatchError(
                name,
                f"its captures of {key[0]} are not all of one program",
                "Keep each program's captures in a folder of their own.",
            )
        side.tracks[key] = _stacked(tracks, layers)
    return side


def _stacked(tracks: list[Track], layers: dict[tuple[int | None, str], Layer]) -> Track:
    position = {key: index for index, key in enumerate(layers)}

    def widened(track: Track, values: np.ndarray, fill: float) -> np.ndarray:
        wide = np.full((len(values), len(layers)), fill)
        wide[:, [position[layer.instruction, layer.name] for layer in track.layers]] = values
        return wide

    resolution = np.concatenate([widened(track, track.resolution[None], np.inf) for track in tracks]).min(axis=0)
    runs, total = (np.concatenate([getattr(track, name) for track in tracks]) for name in ("runs", "total"))
    time, error = (
        np.concatenate([widened(track, getattr(track, name), 0.0) for track in tracks]) for name in ("time", "error")
    )
    return Track(tracks[0].unit, tracks[0].counts_cycles, list(layers.values()), resolution, runs, total, time, error)
