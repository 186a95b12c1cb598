"""One side of a comparison, reduced to a few numbers per layer and process. A baseline file holds the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.errors import MismatchError
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units
from etscope.inspector.regression.statistics import Side

LAYER_FIELDS = ("instruction", "name", "kind", "backend", "op", "module", "source", "role", "fused")
TIME_FIELDS = ("median", "median_error", "quiet", "quiet_error")
TOTAL_FIELDS = (*TIME_FIELDS, "least", "most")
_LEAST, _QUIET = 0.02, 0.06  # Quantiles, since a minimum would fall with the number of runs.
_QUIET_ERROR = 2.2  # From the gap between the quiet time and the quartile to the former's standard error, for one run.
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
class Statistic:
    total: Side
    layers: Side


@dataclass
class Track:
    """One method on one clock."""

    unit: str
    counts_cycles: bool
    layers: list[Layer]
    resolution: np.ndarray  # For each layer, the smallest step seen in its times.
    runs: np.ndarray  # [process]
    total: np.ndarray  # [process, TOTAL_FIELDS]
    times: np.ndarray  # [process, TIME_FIELDS, layer]

    @property
    def typical(self) -> Statistic:
        return self._statistic(0)

    @property
    def quiet(self) -> Statistic:
        return self._statistic(2)

    @property
    def extremes(self) -> tuple[float, float]:
        return self.total[:, -2].min(), self.total[:, -1].max()

    def _statistic(self, at: int) -> Statistic:
        return Statistic(
            Side(self.total[:, at, None], self.total[:, at + 1, None]), Side(self.times[:, at], self.times[:, at + 1])
        )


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
    blocks = np.split(matrix, np.cumsum([len(runs) for runs in groups])[:-1])
    totals, by_layer = (np.array(each) / divisor for each in zip(*map(_reduced, blocks), strict=True))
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
    runs = np.array([len(each) for each in groups])
    return Track(unit, (native or units.ticks) == "cycles", layers, resolution, runs, totals, by_layer)


def _reduced(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """One process's [run, layer] times, as TOTAL_FIELDS and as [TIME_FIELDS, layer]."""
    whole = block.sum(axis=1)
    (layers, least), (total, _) = _measures(np.ascontiguousarray(block.T)), _measures(whole[None].copy())
    total[2] = least.sum()  # No one run is quiet throughout, but each layer has been at some time.
    return np.array([*total[:, 0], whole.min(), whole.max()]), layers


def _measures(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """TIME_FIELDS of each row, and its least time. The rows are overwritten."""
    count, root = rows.shape[1], np.sqrt(rows.shape[1])
    rows.sort(axis=1)
    mean, spread = rows.mean(axis=1), np.array([row.std() for row in rows])
    least, quiet, quartile = (rows[:, int(part * (count - 1))].copy() for part in (_LEAST, _QUIET, 0.25))
    median = (rows[:, count // 2] + rows[:, (count - 1) // 2]) / 2
    rows -= median[:, None]
    deviation = np.median(np.abs(rows, out=rows), axis=1, overwrite_input=True)
    # A layer in a branch, or too quick for the clock, is zero in many runs and still costs something.
    typical = np.where(median > 0, [median, _MEDIAN_ERROR * deviation / root], [mean, spread / root])
    quick = np.where(least > 0, [quiet, _QUIET_ERROR * (quartile - quiet) / root], typical)
    return np.concatenate([typical, quick]), np.where(least > 0, least, typical[0])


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
        wide = np.full((*values.shape[:-1], len(layers)), fill)
        wide[..., [position[layer.instruction, layer.name] for layer in track.layers]] = values
        return wide

    resolution = np.min([widened(track, track.resolution, np.inf) for track in tracks], axis=0)
    runs, total = (np.concatenate([getattr(track, name) for track in tracks]) for name in ("runs", "total"))
    times = np.concatenate([widened(track, track.times, 0.0) for track in tracks])
    return Track(tracks[0].unit, tracks[0].counts_cycles, list(layers.values()), resolution, runs, total, times)
