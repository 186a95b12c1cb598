"""Rows as the page's scripts read them: column by column, which names each field once."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from etscope.support.frames import records
from etscope.support.results import plain

Columns = dict[str, list[Any]]

_DIGITS = 6  # More than the page ever shows, and a third of what a float would take.


def columns(table: pd.DataFrame, names: Sequence[str]) -> Columns:
    rows = records(table[list(names)])
    return {name: [shortened(row[name]) for row in rows] for name in names}


def columns_of_rows(rows: Sequence[Any], names: Sequence[str]) -> Columns:
    """Do as `columns` does, for rows that are dataclasses."""
    return {name: [shortened(plain(getattr(row, name))) for row in rows] for name in names}


def shortened(value: Any, digits: int = _DIGITS) -> Any:
    if isinstance(value, float):
        return float(f"{value:.{digits}g}")
    return value
