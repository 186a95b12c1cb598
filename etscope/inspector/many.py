"""One long table over many captures."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from etscope.capture.opening import Capture
from etscope.capture.origin import CaptureOrigin
from etscope.errors import EtscopeError, FormatError, UsageError
from etscope.files.atomic import PathLike
from etscope.files.blob import open_blob
from etscope.files.destination import Destination
from etscope.inspector.attribution.profile import Selection
from etscope.inspector.attribution.units import Units
from etscope.inspector.history.finding import is_saved_baseline, results_in
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.baseline import read_baseline
from etscope.inspector.regression.costs import ProgramCosts, costs_of
from etscope.inspector.regression.sample import SideSample
from etscope.inspector.time.tables import check_grouping, time_table
from etscope.support import progress
from etscope.support.frames import REAL, TEXT, WHOLE, column, to_parquet
from etscope.support.results import Table
from etscope.support.wording import listed

_BASELINE_COLUMNS = {
    "event": ["instruction", "name", "kind", "backend", "op", "module", "source"],
    "module": ["module"],
    "op": ["op"],
}
_IN_FRONT = ["capture", "runtime", "cpu"]
_MAX_THREADS = 4  # Each holds a whole capture in memory.


@dataclass(frozen=True, kw_only=True)
class UnreadableCapture:
    capture: str
    error: str


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedTables(Table):
    errors: Sequence[UnreadableCapture]


def load_many(
    captures: PathLike | Iterable[PathLike] | Mapping[str, PathLike],
    *,
    by: str = "event",
    warmup: int = 0,
    unit: str = "ms",
    executor: Executor | None = None,
    parquet: PathLike | None = None,
    force: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Each capture's `table(by)`, stacked, with columns that say what it is of and how it ran.

    A baseline gives its layers' medians, by event, module or op.

    A capture that cannot be read is listed in `attrs["errors"]`, and the rest go on.

    Args:
        captures: Captures or baselines: paths, a dict of them by label, a folder with them at any depth, or a pattern.
        by: What a row is, as in `Inspector.table`.
        warmup: Drop the first runs of each method in each process.
        unit: "ns", "us", "ms" or "s".
        executor: Reads the captures; by default a few threads do.
        parquet: A file to write the table to as well.
        force: Also replace a file that etscope did not write, or that has changed since.
        options: For `Inspector.open`.
    """
    check_grouping(by)
    destination = None if parquet is None else Destination(parquet, "a table", force=force)
    labelled = _labelled(captures)
    if not labelled:
        raise UsageError("load_many", "there are no captures", "Check the pattern that listed them.")
    load = partial(_load, by=by, selection=Selection(warmup=warmup), unit=unit, options=options)
    tables = []
    noted_in: dict[str, list[str]] = defaultdict(list)
    errors = []
    threads = min(_MAX_THREADS, os.cpu_count() or 1)
    with nullcontext(executor) if executor else ThreadPoolExecutor(threads) as pool:
        futures = [(label, pool.submit(load, label, source)) for label, source in labelled]
        for label, future in progress.track(futures, "Reading captures"):
            try:
                rows, capture_notes = future.result()
            except EtscopeError as error:
                errors.append(UnreadableCapture(capture=label, error=str(error)))
                continue
            tables.append(rows)
            for note in capture_notes:
                noted_in[note].append(label)
    if not tables:
        cause = f"no capture could be read. The first of {len(errors)}: {errors[0].error}"
        raise FormatError("load_many", cause, "")
    notes = [f"Left out: {unreadable.error}" for unreadable in errors]
    notes += [f"In {listed(labels)}: {note}" for note, labels in noted_in.items()]
    table = StackedTables(rows=pd.concat(tables, ignore_index=True), notes=notes, errors=errors).to_frame()
    if destination:
        destination.write(to_parquet(table))
    return table


def _labelled(captures: PathLike | Iterable[PathLike] | Mapping[str, PathLike]) -> list[tuple[str, PathLike]]:
    if isinstance(captures, Mapping):
        return [(str(label), source) for label, source in captures.items()]
    if isinstance(captures, str | os.PathLike):
        captures = results_in(captures)
    return [(str(os.fspath(source)), source) for source in captures]


def _load(
    label: str, source: PathLike, *, by: str, selection: Selection, unit: str, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, Sequence[str]]:
    """Return one capture's rows and notes."""
    if is_saved_baseline(source):
        sample = read_baseline(open_blob(source))
        table = _baseline_table(sample, by, unit)
        return _with_facts(table, label, sample, sample.origin, sample.costs, unit), sample.notes
    profile = open_profile(source, **options)
    result = time_table(profile, by, selection, unit=unit)
    table = _with_facts(result.rows, label, profile.capture, profile.capture.origin, costs_of(profile), unit)
    return table, result.notes


def _baseline_table(sample: SideSample, by: str, unit: str) -> pd.DataFrame:
    if by not in _BASELINE_COLUMNS:
        raise UsageError(
            sample.name, f"a baseline has no times by {by}", f"Choose one of {', '.join(_BASELINE_COLUMNS)}."
        )
    rows = []
    for key, track in sample.tracks.items():
        divisor, shown = Units(wanted=unit).of(track.unit)
        times = track.typical.layers.time.mean(axis=0)
        place = {"method": key.method, "phase": key.phase, "clock": key.clock, "unit": shown}
        for layer, time in zip(track.layers, times, strict=True):
            rows.append({**place, **asdict(layer), "self_time": time / divisor, "share": time / (times.sum() or 1)})
    keys = ["method", "phase", *_BASELINE_COLUMNS[by], "unit", "clock"]
    table = pd.DataFrame(rows).groupby(keys, dropna=False, sort=False, as_index=False)[["self_time", "share"]].sum()
    table = table.astype({name: WHOLE if name == "instruction" else TEXT for name in keys})
    return table if table["phase"].notna().any() else table.drop(columns="phase")


def _with_facts(
    table: pd.DataFrame, label: str, source: SideSample | Capture, origin: CaptureOrigin, costs: ProgramCosts, unit: str
) -> pd.DataFrame:
    divisor, _ = Units(wanted=unit).of(costs.load_unit)
    load_times = {method: float(np.mean(loads)) / divisor for method, loads in costs.loads.items() if len(loads)}
    of_all = {
        "capture": (label, TEXT),
        "runtime": (source.runtime, TEXT),
        "cpu": (source.cpu, TEXT),
        "commit": (origin.revision.commit or None, TEXT),
        "date": (origin.revision.date or None, TEXT),
        "device": (origin.device or None, TEXT),
        "threads": (origin.threads, WHOLE),
        "program_size": (costs.file_bytes, WHOLE),
    }
    of_method: dict[str, tuple[Mapping[str, Any], str]] = {
        "input_shapes": (origin.input_shapes, TEXT),
        "planned_memory": (costs.planned_bytes, WHOLE),
        "load_time": (load_times, REAL),
    }
    facts = {name: column([value] * len(table), kind) for name, (value, kind) in of_all.items()}
    methods = table["method"] if "method" in table else [None] * len(table)
    facts |= {
        name: column([values.get(str(method)) for method in methods], kind)
        for name, (values, kind) in of_method.items()
    }
    table = table.assign(**{name: values for name, values in facts.items() if name not in table})
    return table[[*_IN_FRONT, *table.columns.drop(_IN_FRONT)]]
