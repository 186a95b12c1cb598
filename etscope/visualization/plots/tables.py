"""Check the table that a plot was given, and choose the part of it that one plot can show."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.inspector.attribution.phases import part_label
from etscope.visualization.plots.style import label
from etscope.visualization.text import clock_name


def require_drawable(table: pd.DataFrame, columns: Collection[str], source: str) -> None:
    """`source` is the call that gives the right table."""
    missing = set(columns) - set(table.columns)
    if missing:
        raise UsageError("plot", f"the table lacks the column {min(missing)}", f"Pass {source}.")
    if table.empty:
        notes = " ".join(table.attrs.get("notes", ()))
        raise UsageError("plot", "there is nothing to draw", notes or f"Check that {source} has rows.")


def main_part(table: pd.DataFrame, weight: str) -> pd.DataFrame:
    """Return the rows of the part with the most in the column `weight`, on its first clock, which holds its work."""
    clocks = table.get("clock", pd.Series(HOST_CLOCK, table.index))
    # Only the host's clock times every method.
    comparable = table[clocks == (HOST_CLOCK if (clocks == HOST_CLOCK).any() else clocks.iloc[0])]
    heaviest = comparable.groupby(part_names(comparable))[weight].sum().idxmax()
    return on_first_clock(table[part_names(table) == heaviest])


def part_names(table: pd.DataFrame) -> np.ndarray:
    """Return each row's method, with its phase if it has one."""
    if "phase" not in table:
        return table["method"].to_numpy()
    phases = table["phase"].fillna("")
    return np.array([part_label(method, phase or None) for method, phase in zip(table["method"], phases, strict=True)])


def part_title(part: pd.DataFrame) -> str:
    return label(str(part_names(part.head(1))[0]))


def on_first_clock(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["clock"] == table["clock"].iloc[0]] if "clock" in table else table


def unit_label(row: Mapping[str, Any], table: pd.DataFrame) -> str:
    """Return the row's unit, with its clock unless the host's is the table's only one."""
    if "clock" not in table or (table["clock"] == HOST_CLOCK).all():
        return str(row["unit"])
    return label(f"{row['unit']} on {clock_name(row['clock'])}")
