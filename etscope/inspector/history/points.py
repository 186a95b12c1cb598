"""What one capture, baseline or comparison adds to a history."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from etscope.capture.origin import Revision
from etscope.inspector.regression.comparison import compare
from etscope.inspector.regression.costs import load_ratio
from etscope.inspector.regression.gate import Gate, Measure
from etscope.inspector.regression.result import LayerRow
from etscope.inspector.regression.sample import SideSample, TrackKey, TrackLayer

RATIO = "ratio"  # The unit of a paired time: it is over the fixed program's.


@dataclass(frozen=True, kw_only=True)
class HistorySeries:
    """Only values that agree in all of this are set side by side, so a change in it is no step."""

    device: str
    measure: Measure
    unit: str
    method: str | None = None
    phase: str | None = None
    clock: str | None = None
    runtime: str | None = None
    threads: int | None = None
    input_shapes: str | None = None
    fixed_program: str = ""
    has_modules: bool = False  # With no record, the same layers have other names.


@dataclass(frozen=True)
class LayerName:
    """A layer's name across builds, in which the numbers of instructions and kernels change."""

    module: str | None
    name: str


@dataclass(frozen=True, kw_only=True)
class Point:
    series: HistorySeries
    revision: Revision
    value: float
    layers: dict[LayerName, float] | None = None  # Of a time, in its unit.
    fixed_layers: dict[LayerName, float] | None = None  # The fixed program's, in the same pairs.


def points_of(sample: SideSample, fixed: SideSample | None) -> Iterator[Point]:
    """`fixed` is the side that the sample ran in pairs with, if any."""
    origin = sample.origin
    # A ratio leaves out the CPU, which a pool of shared machines changes from job to job.
    device = origin.device or ("host" if fixed else sample.cpu) or "unknown"
    revision = origin.revision if origin.revision.commit else replace(origin.revision, commit=sample.name)

    def point(measure: Measure, method: str | None, value: float, unit: str) -> Point:
        shapes = origin.input_shapes.get(method) if method else None
        series = HistorySeries(device=device, measure=measure, unit=unit, method=method, input_shapes=shapes)
        if measure in (Measure.TIME, Measure.LOAD):
            reference = fixed.fingerprint if fixed else ""
            series = replace(series, runtime=sample.runtime, threads=origin.threads, fixed_program=reference)
        return Point(series=series, revision=revision, value=value)

    for key, total, unit, layers, fixed_layers in _paired_times(fixed, sample) if fixed else _own_times(sample):
        if not origin.is_emulated or sample.tracks[key].counts_cycles:
            timed = point(Measure.TIME, key.method, total, unit)
            has_modules = any(layer.module is not None for layer in layers)
            series = replace(timed.series, phase=key.phase, clock=key.clock, has_modules=has_modules)
            yield replace(timed, series=series, layers=layers, fixed_layers=fixed_layers)
    if sample.costs.file_bytes is not None:
        yield point(Measure.SIZE, None, sample.costs.file_bytes, "bytes")
    for method, size in sample.costs.planned_bytes.items():
        yield point(Measure.MEMORY, method, size, "bytes")
    if not origin.is_emulated:
        yield from (point(Measure.LOAD, *load) for load in _loads(sample, fixed))


def _loads(sample: SideSample, fixed: SideSample | None) -> Iterator[tuple[str, float, str]]:
    for method, loads in sample.costs.loads.items():
        if fixed is None and loads and method in sample.methods:
            yield method, float(np.median(loads)), sample.costs.load_unit
        elif fixed and loads and len(fixed.costs.loads.get(method, ())) == len(loads):
            yield method, load_ratio(fixed.costs.loads[method], loads)[0], RATIO


_Times = tuple[TrackKey, float, str, dict[LayerName, float], dict[LayerName, float] | None]


def _own_times(sample: SideSample) -> Iterator[_Times]:
    for key, track in sample.tracks.items():
        layers = _by_name(zip(track.layers, np.median(track.typical.layers.time, axis=0).tolist(), strict=True))
        yield key, float(np.median(track.typical.total.time)), track.unit, layers, None


def _paired_times(fixed: SideSample, sample: SideSample) -> Iterator[_Times]:
    comparison = compare(fixed, sample, Gate())
    for total in comparison.methods:
        if total.ratio is not None and total.base_time:
            rows = [row for row in comparison.rows if (row.label, row.clock) == (total.label, total.clock)]
            layers = _by_name((row, (row.new_time or 0) / total.base_time) for row in rows)
            fixed_layers = _by_name((row, (row.base_time or 0) / total.base_time) for row in rows)
            yield TrackKey(total.method, total.clock, total.phase), total.ratio, RATIO, layers, fixed_layers


def _by_name(times: Iterable[tuple[TrackLayer | LayerRow, float]]) -> dict[LayerName, float]:
    summed: dict[LayerName, float] = defaultdict(float)
    for layer, time in times:
        summed[LayerName(layer.module, layer.op or layer.name)] += time
    return dict(summed)
