"""One long table over many captures."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from etscope.capture.finding import captures_in
from etscope.errors import EtscopeError, FormatError, UsageError
from etscope.files.atomic import PathLike
from etscope.files.destination import Destination
from etscope.inspector.attribution.profile import Selection
from etscope.inspector.opening import open_profile
from etscope.inspector.time.tables import check_grouping, time_table
from etscope.support import progress
from etscope.support.frames import TEXT, column, to_parquet
from etscope.support.results import Table
from etscope.support.wording import listed

_MAX_THREADS = 4  # Each holds a whole capture in memory.


@dataclass(frozen=True, kw_only=True)
class Unreadable:
    capture: str
    error: str


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedTables(Table):
    errors: Sequence[Unreadable]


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
    """Each capture's `table(by)`, stacked, with `capture`, `runtime` and `cpu` columns in front.

    A capture that cannot be read is listed in `attrs["errors"]`, and the rest go on.

    Args:
        captures: Paths, a dict of them by label, or a folder of captures.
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
                rows, own_notes = future.result()
            except EtscopeError as error:
                errors.append(Unreadable(capture=label, error=str(error)))
                continue
            tables.append(rows)
            for note in own_notes:
                noted_in[note].append(label)
    if not tables:
        cause = f"no capture could be read. The first of {len(errors)}: {errors[0].error}"
        raise FormatError("load_many", cause, "")
    notes = [f"Left out: {each.error}" for each in errors]
    notes += [f"In {listed(labels)}: {note}" for note, labels in noted_in.items()]
    table = StackedTables(rows=pd.concat(tables, ignore_index=True), notes=notes, errors=errors).to_frame()
    if destination:
        destination.write(to_parquet(table))
    return table


def _labelled(captures: PathLike | Iterable[PathLike] | Mapping[str, PathLike]) -> list[tuple[str, PathLike]]:
    if isinstance(captures, Mapping):
        return [(str(label), source) for label, source in captures.items()]
    if isinstance(captures, str | os.PathLike):
        inside = captures_in(captures) if os.path.isdir(captures) else []
        captures = inside or [captures]
    return [(str(os.fspath(source)), source) for source in captures]


def _load(
    label: str, source: PathLike, *, by: str, selection: Selection, unit: str, options: Mapping[str, Any]
) -> tuple[pd.DataFrame, Sequence[str]]:
    """Its rows and its notes."""
    profile = open_profile(source, **options)
    result = time_table(profile, by, selection, unit=unit)
    table = result.rows
    facts = {"capture": label, "runtime": profile.capture.runtime, "cpu": profile.capture.cpu}
    for position, (name, value) in enumerate(facts.items()):
        table.insert(position, name, column([value] * len(table), TEXT))
    return table, result.notes
