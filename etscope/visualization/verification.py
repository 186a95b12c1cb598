"""A bundle's verification, for people: the verdict first, then each failure."""

import pandas as pd

from etscope.bundled_program.result import CheckedCases, OutputCheck
from etscope.visualization import notebook
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes

_ROWS_IN_A_NOTEBOOK = 20


def verification_text(cases: CheckedCases, width: int | None = None) -> str:
    sections = [cases.conclusion()[0] + "\n", table_text(_table(cases), width)]
    if failures := _failures(cases):
        sections.append("".join(paragraph(failure, width, "  ") for failure in failures))
    return with_notes("\n".join(sections), cases.notes, width)


def verification_html(cases: CheckedCases) -> str:
    parts = [
        notebook.line(cases.conclusion()[0], "b"),
        notebook.table(_table(cases).head(_ROWS_IN_A_NOTEBOOK)),
        *map(notebook.line, _failures(cases)[:_ROWS_IN_A_NOTEBOOK]),
    ]
    return notebook.card(parts, cases.notes)


def verification_junit(cases: CheckedCases) -> str:
    def as_test(row: OutputCheck) -> JunitCase:
        name = f"case {row.case} output {row.output}"
        if row.passed:
            return JunitCase(row.method, name, "passed")
        return JunitCase(row.method, name, "failure", f"{_what_differs(row)}. {' '.join(cases.notes)}")

    return junit("etscope verify", map(as_test, cases.rows))


def _table(cases: CheckedCases) -> pd.DataFrame:
    return cases.to_frame()[["method", "case", "output", "passed", "max_abs_error"]]


def _failures(cases: CheckedCases) -> list[str]:
    failed = (row for row in cases.rows if not row.passed)
    return [f"{row.method}, case {row.case}, output {row.output}: {_what_differs(row)}." for row in failed]


def _what_differs(row: OutputCheck) -> str:
    if row.worst_index is None:
        return str(row.problem)
    worst = (
        f"{row.mismatched:.1%} of elements differ; the worst, at {row.worst_index}, "
        f"is {row.actual:.6g} and should be {row.expected:.6g}"
    )
    if row.problem:
        return f"{worst}; {row.problem}"
    return f"{worst}; it would pass with atol={row.passing_atol:g} (now atol={row.atol:g}, rtol={row.rtol:g})"
