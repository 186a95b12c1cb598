"""How much work each layer is, from its shapes, beside the time that it typically takes."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.layer_times import LayerTimes
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import CYCLES
from etscope.inspector.time.work import MeasuredWork, measure_work
from etscope.support.caller import hint
from etscope.support.results import WHERE_USED, Result

_GIGA_PER_SECOND = 1e6  # 10^9 a second is this many a millisecond.


@dataclass(frozen=True, kw_only=True)
class RooflineRow:
    """Its time and its work are those of one run. Work and speeds are None if that run's sizes are unknown."""

    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    instruction: int | None
    module: str | None
    op: str | None
    source: str | None
    self_time: float
    unit: str
    share: float
    flops: float | None = None
    bytes: float | None = None
    flops_per_byte: float | None = None
    gflops: float | None = None  # These two are None for cycles of an unknown rate, and below the clock's step.
    gb_per_second: float | None = None
    flops_per_cycle: float | None = field(default=None, metadata=WHERE_USED)
    clock: str | None = field(default=None, metadata=WHERE_USED)


@dataclass(frozen=True, eq=False, kw_only=True)
class Roofline(Result[RooflineRow]):
    row_type = RooflineRow
    minor_columns = ("instruction", "source", "flops", "bytes")


def roofline_table(profile: Profile, selection: Selection) -> Roofline:
    rows: list[RooflineRow] = []
    notes = profile.origin_notes
    for layer_times in profile.layer_times(profile.select(selection)):
        measured = measure_work(profile, layer_times)
        part_rows = list(_rows(profile, measured))
        rows += part_rows
        notes += _size_notes(measured, part_rows)
    if not rows:
        notes.append("No convolution or matrix product has known shapes and a time in seconds.")
    if any(row.flops and row.gflops is None and row.flops_per_cycle is None for row in rows):
        notes.append("A layer that is quicker than its clock's step in most runs has no speed.")
    if any(row.clock not in (None, HOST_CLOCK) for row in rows):
        notes.append("A delegate may hold its tensors in narrower types than `bytes` counts.")
    return Roofline(rows=rows, notes=notes)


def _rows(profile: Profile, measured: MeasuredWork) -> Iterator[RooflineRow]:
    layer_times = measured.layer_times
    divisor, unit = profile.units.of(layer_times.unit)
    if unit != "ms" and (unit != CYCLES or layer_times.clock == HOST_CLOCK):
        return
    calls = _calls_per_run(profile.timings, layer_times)
    for site, work in measured.work.items():
        row = RooflineRow(
            method=site.method,
            phase=layer_times.phase,
            instruction=site.instruction,
            module=site.layer.module,
            op=site.op,
            source=site.layer.source,
            self_time=layer_times.typical[site] / divisor,
            unit=unit,
            share=layer_times.share([site]),
            clock=profile.clocks.label(layer_times.clock),
        )
        if row.self_time <= 0:
            continue
        if work:
            per_byte = work.flops / work.bytes if work.bytes else None
            row = replace(row, flops=work.flops * calls[site], bytes=work.bytes * calls[site], flops_per_byte=per_byte)
        is_too_brief = site in measured.too_brief and calls[site] >= 1  # Or else it lies in a rare branch.
        yield row if is_too_brief else _with_speed(row)


def _calls_per_run(timings: Timings, layer_times: LayerTimes) -> dict[Site, float]:
    """Count calls as a typical time is taken: the median after the first run, or the mean if that is 0."""
    runs = layer_times.runs[1:] if len(layer_times.runs) > 1 else layer_times.runs
    events = timings.counted_events(np.isin(np.arange(len(timings.runs)), runs))
    cell = runs.searchsorted(timings.runs.event_run[events]) * len(timings.sites) + timings.event_site[events]
    counts = np.bincount(cell, minlength=len(runs) * len(timings.sites)).reshape(len(runs), -1)
    median = np.median(counts, axis=0)
    calls = np.where(median > 0, median, counts.mean(axis=0))
    return dict(zip(timings.sites, calls.tolist(), strict=True))


def _with_speed(row: RooflineRow) -> RooflineRow:
    flops, moved = row.flops, row.bytes
    if flops is None or moved is None:
        return row
    if row.unit == CYCLES:
        return replace(row, flops_per_cycle=flops / row.self_time)
    return replace(
        row, gflops=flops / row.self_time / _GIGA_PER_SECOND, gb_per_second=moved / row.self_time / _GIGA_PER_SECOND
    )


def _size_notes(measured: MeasuredWork, rows: list[RooflineRow]) -> Iterator[str]:
    label = measured.layer_times.label
    sizes = measured.sizes
    if rows and sizes and not sizes.are_all:
        shapes = ", ".join(str(list(shape)) for shape in sizes.shapes) or "the commonest sizes"
        yield (
            f"The runs of {label} differ in size, so its rows are of those on {shapes} "
            f"({len(sizes.runs)} of {sizes.runs_read}){hint('; {select} chooses others')}."
        )
    if unknown := sum(row.flops is None for row in rows):
        yield (
            f"{unknown} layers of {label} have dynamic shapes whose real sizes are unknown, so they have no work or "
            "speed. That takes the ETRecord, and the runs' saved inputs (calls.npz) or captured tensors."
        )
