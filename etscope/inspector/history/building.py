"""Put points in the order of their commits, and find the steps in each series."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from etscope.capture.origin import Revision
from etscope.inspector.history.points import HistorySeries, LayerName, Point
from etscope.inspector.history.result import History, HistoryRow, StepRow
from etscope.inspector.history.steps import LevelShift, exact_steps, noisy_steps
from etscope.inspector.regression.gate import DEFAULT_GROWTH, Measure
from etscope.inspector.regression.limits import ChangeLimits

_LAYER_THRESHOLD = 0.3  # Twice that of `compare`, since a history has many more layers to be wrong about.
_LEAST_SHARE = 0.015  # Of the total, for a layer's step.
_FAINT = 0.002  # Of the total. A layer that is missing counts as this much, so that it has a ratio.
_LAYERS_NAMED = 3
_NEARBY = 5  # Commits on each side of a step, whose layers explain it.


@dataclass(frozen=True, kw_only=True)
class _Trend:
    """One series, with a value for each commit that it has."""

    series: HistorySeries
    number: int
    revisions: list[Revision]
    values: np.ndarray
    layers: dict[LayerName, np.ndarray]


def history_of(points: Sequence[Point], *, with_layers: bool, notes: Sequence[str] = ()) -> History:
    revisions = list({point.revision.commit: point.revision for point in points}.values())
    if all(revision.date for revision in revisions):
        revisions.sort(key=_when)
    else:
        notes = [*notes, "Some have no date, so all are in the order of their paths."]
    by_series: dict[HistorySeries, dict[str, list[Point]]] = defaultdict(lambda: defaultdict(list))
    for point in points:
        by_series[point.series][point.revision.commit].append(point)
    trends = [
        _trend(series, number, by_commit, revisions) for number, (series, by_commit) in enumerate(by_series.items())
    ]
    position = {revision.commit: number for number, revision in enumerate(revisions)}
    rows = [row for trend in trends for row in _rows(trend, with_layers)]
    steps = [step for trend in trends for step in _steps(trend)]
    return History(
        rows=sorted(rows, key=lambda row: position[row.commit]),
        steps=sorted(steps, key=lambda step: position[step.commit]),
        notes=notes,
    )


def _when(revision: Revision) -> tuple[pd.Timestamp, int]:
    return pd.to_datetime(revision.date, format="ISO8601", utc=True, errors="coerce"), revision.commit_number or 0


def _trend(series: HistorySeries, number: int, by_commit: dict[str, list[Point]], revisions: list[Revision]) -> _Trend:
    covered = [revision for revision in revisions if revision.commit in by_commit]
    groups = [by_commit[revision.commit] for revision in covered]
    names = dict.fromkeys(name for group in groups for point in group for name in point.layers or ())
    layers = _by_commit([[point.layers or {} for point in group] for group in groups], names)
    fixed = _by_commit([[point.fixed_layers or {} for point in group] for group in groups], names)
    # A machine moves a layer's share of the time in both programs, so only its ratio to the fixed one's is kept.
    layers *= np.divide(np.median(fixed, axis=1, keepdims=True), fixed, out=np.ones_like(fixed), where=fixed > 0)
    values = np.array([np.median([point.value for point in group]) for group in groups])
    return _Trend(
        series=series, number=number, revisions=covered, values=values, layers=dict(zip(names, layers, strict=True))
    )


def _by_commit(groups: list[list[dict[LayerName, float]]], names: Collection[LayerName]) -> np.ndarray:
    """Return the median of each commit's results, as [layer, commit]."""
    return np.array(
        [np.median([[times.get(name, 0.0) for name in names] for times in group], axis=0) for group in groups]
    ).T


def _rows(trend: _Trend, with_layers: bool) -> Iterator[HistoryRow]:
    series = trend.series
    for index, revision in enumerate(trend.revisions):
        row = HistoryRow(
            commit=revision.commit,
            date=revision.date or None,
            device=series.device,
            method=series.method,
            phase=series.phase,
            measure=series.measure,
            value=float(trend.values[index]),
            unit=series.unit,
            clock=series.clock,
            threads=series.threads,
            input_shapes=series.input_shapes,
            series=trend.number,
        )
        yield row
        for layer, values in trend.layers.items() if with_layers else ():
            yield replace(row, module=layer.module, name=layer.name, value=float(values[index]))


def _steps(trend: _Trend) -> Iterator[StepRow]:
    measure = trend.series.measure
    threshold = DEFAULT_GROWTH.get(measure, ChangeLimits.threshold)
    if measure in (Measure.SIZE, Measure.MEMORY):
        yield from (_step_row(trend, step) for step in exact_steps(np.maximum(trend.values, 1), threshold))
        return
    if trend.values.min() <= 0:  # The clock was too coarse for it.
        return
    for step in noisy_steps(trend.values, threshold):
        yield replace(_step_row(trend, step), layers=_layers_behind(trend, step))
    total = float(np.median(trend.values))
    for layer, values in trend.layers.items():
        for step in noisy_steps(np.maximum(values, _FAINT * total), _LAYER_THRESHOLD):
            if abs(step.after - step.before) > _LEAST_SHARE * total:
                yield replace(_step_row(trend, step), module=layer.module, name=layer.name)


def _step_row(trend: _Trend, step: LevelShift) -> StepRow:
    series = trend.series
    return StepRow(
        commit=trend.revisions[step.index].commit,
        previous_commit=trend.revisions[step.index - 1].commit,
        device=series.device,
        method=series.method,
        phase=series.phase,
        measure=series.measure,
        module=None,
        name=None,
        ratio=step.after / step.before,
        before=step.before,
        after=step.after,
        unit=series.unit,
        layers=None,
        series=trend.number,
    )


def _layers_behind(trend: _Trend, step: LevelShift) -> str | None:
    """Name the layers that moved most, each with its part of the step."""
    before, after = slice(max(step.index - _NEARBY, 0), step.index), slice(step.index, step.index + _NEARBY)
    parts = {
        layer: float(np.median(values[after]) - np.median(values[before])) / (step.after - step.before)
        for layer, values in trend.layers.items()
    }
    leading = sorted(parts, key=parts.__getitem__, reverse=True)[:_LAYERS_NAMED]
    labels = (f"{layer.module or layer.name} ({parts[layer]:.0%})" for layer in leading if parts[layer] > 0.05)
    return ", ".join(labels) or None
