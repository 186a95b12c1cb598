"""A diff or a budget check, for a terminal, a pull request or a CI dashboard."""

from typing import Any

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.result import MethodRow
from etscope.support.frames import records
from etscope.support.results import plain
from etscope.visualization import notebook
from etscope.visualization.formats import markdown_notes, markdown_table, markdown_text
from etscope.visualization.junit import Case, junit
from etscope.visualization.terminal import notes_text, paragraph, table_text
from etscope.visualization.text import number, short_path

_SHOWN = ["method", "module", "op", "base_time", "new_time", "unit", "ratio", "verdict", "change", "source"]


def method_line(row: MethodRow | dict[str, Any]) -> str:
    method = plain(row)
    name = method["method"] + ("" if method["clock"] == HOST_CLOCK else f" ({method['clock']})")
    if method["ratio"] is None:
        return f"{name}: {method['verdict']}"
    change = f"{method['ratio'] - 1:+.1%} ({method['ratio_low'] - 1:+.0%} to {method['ratio_high'] - 1:+.0%})"
    processes = f"{method['base_processes']} and {method['new_processes']} processes"
    return (
        f"{name}: {method['verdict']}. {number(method['base_time'])} to {number(method['new_time'])} "
        f"{method['unit']}, {change}, over {processes}"
    )


def changed_rows(rows: pd.DataFrame, top: int) -> tuple[pd.DataFrame, str]:
    """The layers worth showing, in the table's order, and a sentence on the rest."""
    changed = rows[rows["verdict"].isin(["regression", "improvement", "added", "removed"]) | rows["change"].notna()]
    shown = changed.loc[sorted(changed["share_change"].abs().fillna(0).nlargest(top).index)].copy()
    shown["op"] = shown["op"].fillna(shown["name"])
    shown["source"] = [source and short_path(source) for source in shown["source"]]
    counts = ", ".join(f"{count} {verdict}" for verdict, count in rows["verdict"].value_counts().items())
    moved = (rows["change"] == "moved out of the delegate").sum()
    sentence = (
        f"Layers: {counts}"
        + f"; {moved} moved out of a delegate" * bool(moved)
        + f". The {top} largest changes are shown" * (len(changed) > top)
        + "."
    )
    return shown[_SHOWN[rows["method"].nunique() < 2 :]], sentence


def diff_text(rows: pd.DataFrame, width: int | None = None, top: int = 15) -> str:
    shown, counts = changed_rows(rows, top)
    head = "".join(
        paragraph(line, width, "  ")
        for line in [f"Verdict: {rows.attrs['verdict']}", *map(method_line, rows.attrs["methods"])]
    )
    table = "\n" + table_text(shown, width, ["source"]) if len(shown) else ""
    return head + table + "\n" + paragraph(counts, width) + notes_text(rows.attrs["notes"], width)


def diff_markdown(rows: pd.DataFrame, top: int = 15) -> str:
    shown, counts = changed_rows(rows, top)
    methods = "".join(f"- {markdown_text(method_line(each))}\n" for each in rows.attrs["methods"])
    table = markdown_table(shown.dropna(axis=1, how="all")) + "\n" if len(shown) else ""
    return f"### etscope: {rows.attrs['verdict']}\n\n{methods}\n{table}{counts}\n{markdown_notes(rows.attrs['notes'])}"


def diff_junit(rows: pd.DataFrame, strict: bool) -> str:
    doubt = "failure" if strict else "skipped"
    outcomes = {"regression": "failure", "inconclusive": doubt, "removed": doubt}
    cases = [
        Case(each["method"], f"total on {each['clock']}", outcomes.get(each["verdict"], "passed"), method_line(each))
        for each in rows.attrs["methods"]
    ]
    slower = {each["method"] for each in rows.attrs["methods"] if each["verdict"] == "regression"}
    for row in records(rows[(rows["verdict"] == "regression") & rows["method"].isin(slower)]):
        message = f"{number(row['base_time'])} to {number(row['new_time'])} {row['unit']}" + (
            f" at {row['source']}" if row["source"] else ""
        )
        cases.append(
            Case(
                row["method"], f"{row['module'] or ''} {row['name']} ({row['instruction']})".strip(), "failure", message
            )
        )
    return junit("etscope diff", cases)


def budget_line(row: dict[str, Any]) -> str:
    actual, limit = (
        f"{value:,.0f}" if float(value).is_integer() else number(value) for value in (row["actual"], row["limit"])
    )
    scope = " ".join(filter(None, [row["method"], row["module"]])) or "the program"
    return f"{row['budget']} of {scope}: {actual} {row['unit']}, against {limit}" + (
        f" ({row['detail']})" if row["detail"] else ""
    )


def budget_text(table: pd.DataFrame, width: int | None = None) -> str:
    lines = [
        paragraph(budget_line(row), width, "        ", "ok      " if row["passed"] else "FAILED  ")
        for row in records(table)
    ]
    return (
        f"{table.attrs['verdict']}: {table['passed'].sum()} of {len(table)} limits are met.\n\n"
        + "".join(lines)
        + notes_text(table.attrs["notes"], width)
    )


def budget_junit(table: pd.DataFrame) -> str:
    cases = (
        Case(
            row["method"] or "program",
            f"{row['budget']} {row['module'] or ''} ({row['unit']})",
            "passed" if row["passed"] else "failure",
            budget_line(row),
        )
        for row in records(table)
    )
    return junit("etscope check", cases)


def diff_html(rows: pd.DataFrame) -> str:
    shown, counts = changed_rows(rows, 10)
    lines = [notebook.line(method_line(each)) for each in rows.attrs["methods"]]
    return notebook.card(
        [notebook.line(f"Verdict: {rows.attrs['verdict']}", "b"), *lines, notebook.table(shown), notebook.line(counts)],
        rows.attrs["notes"],
    )
