"""A budget check, for a terminal or a CI dashboard."""

from etscope.inspector.attribution.phases import part_label
from etscope.inspector.regression.budgets import BudgetCheck, BudgetRow
from etscope.support.wording import number
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, with_notes
from etscope.visualization.text import clock_name

_MET = "ok      "
_MISSED = "FAILED  "
_INDENT = " " * len(_MISSED)


def budget_text(check: BudgetCheck, width: int | None = None) -> str:
    head = f"{check.conclusion()[0]}\n\n"
    lines = [paragraph(_line(row), width, _INDENT, _MET if row.passed else _MISSED) for row in check.rows]
    return with_notes(head + "".join(lines), check.notes, width)


def budget_junit(check: BudgetCheck) -> str:
    cases = [
        JunitCase(
            group=_part(row) or "program",
            name=f"{row.budget} {row.module or ''} ({_unit(row)})",
            outcome="passed" if row.passed else "failure",
            message=_line(row),
        )
        for row in check.rows
    ]
    return junit("etscope check", cases)


def _line(row: BudgetRow) -> str:
    scope = " ".join(name for name in (_part(row), row.module) if name) or "the program"
    line = f"{row.budget} of {scope}: {_figure(row.actual)} {_unit(row)}, against {_figure(row.limit)}"
    return f"{line} ({row.detail})" if row.detail else line


def _part(row: BudgetRow) -> str | None:
    return row.method and part_label(row.method, row.phase)


def _unit(row: BudgetRow) -> str:
    return f"{row.unit} on {clock_name(row.clock)}" if row.clock else row.unit


def _figure(value: float) -> str:
    """Show counts and sizes in full, since one byte can decide."""
    return f"{value:,.0f}" if value.is_integer() else number(value)
