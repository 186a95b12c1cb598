"""Numerics, for people: the verdict first, then the rows that explain it."""

import pandas as pd

from etscope.visualization.junit import Case, junit
from etscope.visualization.terminal import notes_text, paragraph, table_text
from etscope.visualization.text import cell, number

_NUMERICS_COLUMNS = ["method", "module", "op", "origin", "max_abs_error", "snr_db", "local_snr_db", "status", "source"]


def numerics_headline(table: pd.DataFrame) -> str:
    facts, first = table.attrs, table.attrs["first_divergence"]
    checked = f"{len(table)} tensors, covering {facts['coverage']:.0%} of the graph's ops"
    if first is None:
        return f"{facts['verdict']}: {checked}."
    limit = "" if first["threshold_db"] is None else f", where {first['threshold_db']:.0f} dB is expected"
    where = " at ".join(
        filter(None, [f"{cell('module', first['module']) or 'no one layer'} ({first['op']})", first["source"]])
    )
    return f"diverged: first in {where}. Its own error is {number(first['local_snr_db'])} dB{limit}. Checked {checked}."


def telling_rows(table: pd.DataFrame, count: int) -> pd.DataFrame:
    """Those that are not a plain match, then those with the most error of their own, in running order."""
    ranked = table.assign(
        _plain=table["status"] == "match", _own=table["local_snr_db"].where(table["status"] == "match")
    )
    return table.loc[sorted(ranked.sort_values(["_plain", "_own"], kind="stable").index[:count])]


def numerics_text(table: pd.DataFrame, width: int | None, top: int) -> str:
    shown = telling_rows(table, top)[_NUMERICS_COLUMNS[table["method"].nunique() < 2 :]]
    more = (
        f"({len(shown)} of {len(table)} rows: any that do not match, then those with the most error. "
        "--top N shows more.)\n" * (len(shown) < len(table))
    )
    return (
        paragraph(numerics_headline(table), width)
        + "\n"
        + table_text(shown, width, ["source", "max_abs_error", "origin"])
        + more
        + notes_text(table.attrs["notes"], width)
    )


def numerics_junit(table: pd.DataFrame) -> str:
    return junit(
        "etscope numerics",
        [
            Case(
                "numerics",
                "matches the record",
                "passed" if table.attrs["verdict"] == "match" else "failure",
                numerics_headline(table),
            )
        ],
    )
