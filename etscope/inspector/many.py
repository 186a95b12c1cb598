"""One long table over many captures."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

import pandas as pd

from etscope.capture.finding import captures_in
from etscope.errors import EtscopeError, FormatError, UsageError
from etscope.files import atomic
from etscope.files.atomic import PathLike
from etscope.inspector.inspector import Inspector, profile_of
from etscope.support import progress
from etscope.support.frames import TEXT, column, to_parquet, with_notes


def load_many(
    captures: PathLike | Iterable[PathLike] | Mapping[str, PathLike],
    *,
    by: str = "event",
    warmup: int = 0,
    unit: str = "ms",
    executor: Executor | None = None,
    parquet: PathLike | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Each capture's `table(by)`, stacked, with `capture`, `runtime` and `cpu` columns in front.

    `captures` is paths, a dict of them by label, or a folder of captures. One that cannot be read is listed in
    `attrs["errors"]`, and the rest go on. `parquet` also writes the table there. `options` go to `Inspector.open`.
    """
    if isinstance(captures, str | os.PathLike):
        captures = (captures_in(captures) if os.path.isdir(captures) else []) or [captures]
    labelled = list(
        captures.items() if isinstance(captures, Mapping) else ((os.fspath(each), each) for each in captures)
    )
    if not labelled:
        raise UsageError("load_many", "there are no captures", "Check the pattern that listed them.")
    tables, errors = [], []
    with nullcontext(executor) if executor else ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        futures = [
            (str(label), pool.submit(_load, str(label), source, by, warmup, unit, options))
            for label, source in labelled
        ]
        for label, future in progress.track(futures, "Reading captures"):
            try:
                tables.append(future.result())
            except EtscopeError as error:
                errors.append({"capture": label, "error": str(error)})
    if not tables:
        raise FormatError(
            "load_many", f"none of the {len(errors)} captures could be read. The first: {errors[0]['error']}", ""
        )
    notes = [f"Left out: {each['error']}" for each in errors]
    table = with_notes(pd.concat(tables, ignore_index=True), notes, errors=errors)
    if parquet is not None:
        atomic.write(parquet, to_parquet(table))
    return table


def _load(label: str, source: PathLike, by: str, warmup: int, unit: str, options: dict[str, Any]) -> pd.DataFrame:
    inspector = Inspector.open(source, **options)
    table, manifest = inspector.table(by, warmup=warmup, unit=unit), profile_of(inspector).capture.manifest
    facts = {"capture": label, "runtime": manifest and manifest.runtime, "cpu": manifest and manifest.cpu}
    for position, (name, value) in enumerate(facts.items()):
        table.insert(position, name, column([value] * len(table), TEXT))
    table.attrs = {}
    return table
