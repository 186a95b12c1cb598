"""What all tables share: notes in `attrs`, and nullable columns."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

TEXT, WHOLE, REAL, FLAG = "str", "Int64", "float64", "boolean"


def make_table(
    rows: Iterable[Mapping[str, Any]], columns: Mapping[str, str], notes: Iterable[str] = ()
) -> pd.DataFrame:
    """A table with these columns and types, even if it has no rows."""
    listed = list(rows)
    table = pd.DataFrame({name: column([row.get(name) for row in listed], kind) for name, kind in columns.items()})
    return with_notes(table, notes)


def column(values: list[Any], kind: str) -> pd.Series:
    # Object columns keep None as None in every pandas release.
    return pd.Series(values, dtype=object if kind == TEXT else kind)


def with_notes(table: pd.DataFrame, notes: Iterable[str], **facts: Any) -> pd.DataFrame:
    table.attrs = {"notes": list(dict.fromkeys(notes)), **facts}
    return table


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as plain Python values, with None for every kind of null."""
    columns = [
        [None if missing else value for value, missing in zip(values.tolist(), values.isna().tolist(), strict=True)]
        for _, values in table.items()
    ]
    return [dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]
