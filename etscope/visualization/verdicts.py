"""Numerics and verification, for people: the verdict first, then the rows that explain it."""

from typing import Any

import pandas as pd

from etscope.support.frames import records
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


def verification_headline(rows: pd.DataFrame) -> str:
    cases = rows.groupby(["method", "case"])["passed"].all()
    return f"{rows.attrs['verdict']}: {cases.sum()} of {len(cases)} cases give the expected outputs."


def failure_text(row: dict[str, Any]) -> str:
    if row["worst_index"] is None:
        return row["problem"]
    worst = (
        f"{row['mismatched']:.1%} of elements differ; the worst, at {row['worst_index']}, "
        f"is {row['actual']:.6g} and should be {row['expected']:.6g}"
    )
    remedy = (
        row["problem"]
        or f"it would pass with atol={row['passing_atol']:g} (now atol={row['atol']:g}, rtol={row['rtol']:g})"
    )
    return f"{worst}; {remedy}"


def verification_text(rows: pd.DataFrame, width: int | None = None) -> str:
    failures = [
        paragraph(f"{row['method']}, case {row['case']}, output {row['output']}: {failure_text(row)}.", width, "  ")
        for row in records(rows)
        if not row["passed"]
    ]
    table = table_text(rows[["method", "case", "output", "passed", "max_abs_error"]], width)
    return (
        f"{verification_headline(rows)}\n\n{table}"
        + "\n" * bool(failures)
        + "".join(failures)
        + notes_text(rows.attrs["notes"], width)
    )


def verification_junit(rows: pd.DataFrame) -> str:
    explanation = " ".join(rows.attrs["notes"])
    cases = (
        Case(
            row["method"],
            f"case {row['case']} output {row['output']}",
            *(("passed",) if row["passed"] else ("failure", f"{failure_text(row)}. {explanation}")),
        )
        for row in records(rows)
    )
    return junit("etscope verify", cases)
