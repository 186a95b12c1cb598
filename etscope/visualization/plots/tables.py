"""Check the table that a plot was given, and choose the part of it that one plot can show."""

from collections.abc import Collection

import pandas as pd

from etscope.errors import UsageError
from etscope.visualization.module_tree import clock_with_layers


def require_drawable(table: pd.DataFrame, columns: Collection[str], source: str) -> None:
    """`source` is the call that gives the right table."""
    missing = set(columns) - set(table.columns)
    if missing:
        raise UsageError("plot", f"the table lacks the column {min(missing)}", f"Pass {source}.")
    if table.empty:
        notes = " ".join(table.attrs.get("notes", ()))
        raise UsageError("plot", "there is nothing to draw", notes or f"Check that {source} has rows.")


def main_part(table: pd.DataFrame, weight: str) -> pd.DataFrame:
    """The rows of the method with the most in the column `weight`, on the clock that has its layers."""
    method = table.groupby("method")[weight].sum().idxmax()
    rows = table[table["method"] == method]
    if "clock" not in rows:
        return rows
    return rows[rows["clock"] == clock_with_layers(rows)]
