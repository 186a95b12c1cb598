"""A comparison of two sides, for a terminal, a notebook, a pull request or a CI dashboard."""

from collections.abc import Sequence

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.gate import UNSETTLED
from etscope.inspector.regression.result import (
    Comparison,
    ExportChange,
    GateCheck,
    LayerRow,
    MethodRow,
    ProgramChange,
    Verdict,
)
from etscope.inspector.time.labels import briefly
from etscope.support.caller import hint
from etscope.support.results import table_of
from etscope.support.wording import byte_size, counted, listed, number
from etscope.visualization import notebook
from etscope.visualization.formats import markdown_table, markdown_text, markdown_with_notes
from etscope.visualization.junit import JunitCase, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes
from etscope.visualization.text import clock_name, short_path

DEFAULT_TOP = 15
_NOTEBOOK_TOP = 10
_LEADING = 3
_LEAST_PART = 0.1  # A layer that added less than this part of what the first added is only noise beside it.
_COLUMNS = ["module", "op", "base_time", "new_time", "unit", "ratio", "verdict", "change", "source"]


def method_line(method: MethodRow) -> str:
    name = method.label if method.clock == HOST_CLOCK else f"{method.label} ({method.clock})"
    if method.ratio is None or method.ratio_low is None or method.ratio_high is None:
        return f"{name}: {method.verdict}"
    change = f"{method.ratio - 1:+.1%} ({method.ratio_low - 1:+.0%} to {method.ratio_high - 1:+.0%})"
    processes = f"{method.base_processes} and {method.new_processes} processes"
    evidence = counted(method.new_processes or 0, "paired load") if method.is_paired else processes
    figures = f"{_before_and_after(method)}, {change}, over {evidence}"
    if method.layers_loss is None:
        return f"{name}: {method.verdict}. {figures}"
    in_layers = f"in layers, by {method.layers_loss:+.1%} of a run"
    if method.verdict is Verdict.INCONCLUSIVE:
        return f"{name}: regression {in_layers}. The total shows nothing, since it fell within its noise: {figures}"
    return f"{name}: {method.verdict} {in_layers}. In all, {figures}"


def summary_lines(comparison: Comparison, *, strict: bool = False) -> list[str]:
    """What fails comes first, and how to let it through last. What is the same in both programs gets one line."""
    failing = [check for check in comparison.checks if check.fails(strict=strict)]
    first = [check.row for check in failing]
    accepted = [check.row for check in comparison.checks if check.is_accepted]
    lines, same = [], []
    rows: list[MethodRow | ProgramChange] = [*comparison.methods, *comparison.programs]
    for row in first + [row for row in rows if row not in first]:
        if isinstance(row, ProgramChange) and row.base == row.new and row.detail in (None, "identical"):
            same.append(_name(row, comparison))
        else:
            lines.append(_line(row, comparison) + (" (accepted)" if row in accepted else ""))
    if same:
        lines.append(f"The same: {listed(same, len(same))}")
    return [*lines, _how_to_accept(failing)] if failing else lines


def changed_lines(comparison: Comparison) -> list[str]:
    """Return a line for each check that is not `unchanged`, the worst first."""
    return [_line(check.row, comparison) for check in comparison.checks if check.verdict is not Verdict.UNCHANGED]


def _line(row: MethodRow | ProgramChange, comparison: Comparison) -> str:
    if isinstance(row, MethodRow):
        return method_line(row)
    name = _name(row, comparison)
    verdict = f"{row.verdict}. " if row.verdict not in (None, Verdict.UNCHANGED) else ""
    figures = _program_change(row)
    return f"{name[0].upper()}{name[1:]}: {verdict}{figures[0].upper() + figures[1:] if verdict else figures}"


def _name(change: ProgramChange, comparison: Comparison) -> str:
    if change.what == "method":
        return f"method {change.method}"
    several = len({program.method for program in comparison.programs} - {None}) > 1
    return f"{change.what} of {change.method}" if several and change.method else change.what


def _program_change(change: ProgramChange) -> str:
    if change.base is None or change.new is None:
        return str(change.detail)
    if change.unit is None:
        return f"{change.base:,} to {change.new:,}" + (f" ({change.detail})" if change.detail else "")
    part = [f"{change.new / change.base - 1:+.1%}"] if change.base else []
    if change.unit != "bytes":
        return ", ".join([f"{number(change.base)} to {number(change.new)} {change.unit}", *part])
    grown = ", ".join([f"{change.new - change.base:+,} bytes", *part])
    return f"{byte_size(int(change.base))} to {byte_size(int(change.new))} ({grown})"


def _how_to_accept(failing: Sequence[GateCheck]) -> str:
    words = dict.fromkeys(
        check.measure.value if check.verdict is Verdict.REGRESSION else UNSETTLED for check in failing
    )
    flag = hint(f"{{accept={','.join(words)}}}")
    return f"It fails. If this is intended, add {flag}" if flag else "It fails"


def diff_text(comparison: Comparison, width: int | None = None, top: int = DEFAULT_TOP, *, strict: bool = False) -> str:
    lines = [f"Verdict: {comparison.verdict}", *summary_lines(comparison, strict=strict)]
    parts = ["".join(paragraph(line, width, "  ") for line in lines)]
    changes = _largest_changes(comparison, top)
    if len(changes):
        parts.append(table_text(changes, width, ["source"]))
    parts.append(paragraph(_layer_counts(comparison, top), width))
    return with_notes("\n".join(parts), comparison.notes, width)


def diff_markdown(comparison: Comparison, top: int = DEFAULT_TOP, *, strict: bool = False) -> str:
    parts = [
        f"### etscope: {comparison.verdict}\n",
        "".join(f"- {markdown_text(line)}\n" for line in summary_lines(comparison, strict=strict)),
    ]
    changes = _largest_changes(comparison, top)
    if len(changes):
        parts.append(markdown_table(changes.dropna(axis=1, how="all")))
    parts.append(_layer_counts(comparison, top) + "\n")
    return markdown_with_notes("\n".join(parts), comparison.notes)


def diff_html(comparison: Comparison) -> str:
    parts = [
        notebook.line(f"Verdict: {comparison.verdict}", "b"),
        *map(notebook.line, summary_lines(comparison)),
        notebook.table(_largest_changes(comparison, _NOTEBOOK_TOP)),
        notebook.line(_layer_counts(comparison, _NOTEBOOK_TOP)),
    ]
    return notebook.card(parts, comparison.notes)


def diff_junit(comparison: Comparison, *, strict: bool) -> str:
    """Write a case for each check, and one for each layer that made a method regress."""
    cases = [_case(check, comparison, strict) for check in comparison.checks]
    regressed = _slower_methods([check for check in comparison.checks if check.fails(strict=strict)])
    cases += [
        _layer_case(row)
        for row in comparison.rows
        if row.verdict is Verdict.REGRESSION and (row.label, row.clock) in regressed
    ]
    return junit("etscope diff", cases)


def _case(check: GateCheck, comparison: Comparison, strict: bool) -> JunitCase:
    row, message = check.row, _line(check.row, comparison)
    outcome = "skipped" if check.is_accepted or check.verdict in (Verdict.INCONCLUSIVE, Verdict.REMOVED) else "passed"
    if check.fails(strict=strict):
        costliest = _added_most(comparison, [check])
        leading = [f"{layer.module or ''} {layer.op or layer.name}".strip() for layer in costliest]
        layers = f" These added most: {listed(leading)}." if leading else ""
        outcome, message = "failure", f"{message}.{layers} {_how_to_accept([check])}"
    if isinstance(row, MethodRow):
        return JunitCase(group=row.label, name=f"total on {row.clock}", outcome=outcome, message=message)
    return JunitCase(group=row.method or "program", name=row.what, outcome=outcome, message=message)


def _layer_case(row: LayerRow) -> JunitCase:
    message = _before_and_after(row)
    if row.clock != HOST_CLOCK:
        message += f" on {clock_name(row.clock)}"
    if row.source:
        message += f" at {row.source}"
    name = f"{row.module or ''} {row.name} ({row.instruction})".strip()
    return JunitCase(group=row.label, name=name, outcome="failure", message=message)


def _before_and_after(row: MethodRow | LayerRow) -> str:
    assert row.base_time is not None and row.new_time is not None  # Only for what both sides ran.
    return f"{number(row.base_time)} to {number(row.new_time)} {row.unit}"


def _slower_methods(checks: Sequence[GateCheck]) -> set[tuple[str, str]]:
    slower = (check.row for check in checks if check.verdict is Verdict.REGRESSION or check.fails())
    return {(row.label, row.clock) for row in slower if isinstance(row, MethodRow)}


def _added_most(comparison: Comparison, checks: Sequence[GateCheck]) -> list[LayerRow]:
    """Return the layers in which a slower method lost most time, whether or not that is proven."""
    leading = []
    for method in _slower_methods(checks):
        layers = [row for row in comparison.rows if (row.label, row.clock) == method and _added(row) > 0]
        layers.sort(key=_added, reverse=True)
        leading += [row for row in layers[:_LEADING] if _added(row) >= _LEAST_PART * _added(layers[0])]
    return leading


def _added(row: LayerRow) -> float:
    return (row.new_time or 0) - (row.base_time or 0) if row.verdict is not Verdict.REMOVED else 0


def _changed_rows(comparison: Comparison) -> list[LayerRow]:
    leading = _added_most(comparison, comparison.checks)
    return [
        row
        for row in comparison.rows
        if row.change or row.verdict not in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE) or row in leading
    ]


def _largest_changes(comparison: Comparison, top: int) -> pd.DataFrame:
    """Return the `top` layers that gained or lost most time, in the comparison's order."""
    changed = table_of(LayerRow, _changed_rows(comparison))
    largest = changed["share_change"].abs().fillna(0).nlargest(top)
    shown = changed.loc[sorted(largest.index)].copy()
    shown["op"] = shown["op"].fillna(shown["name"])
    shown["source"] = [source and short_path(source) for source in shown["source"]]
    columns = list(_COLUMNS)
    if "phase" in shown:
        columns.insert(0, "phase")
    if len({row.method for row in comparison.rows}) > 1:
        columns.insert(0, "method")
    if len({row.clock for row in comparison.rows}) > 1:
        columns.insert(columns.index("unit") + 1, "clock")
    if "holds" in shown:
        shown["holds"] = [holds and briefly(holds) for holds in shown["holds"]]
        columns.append("holds")
    return shown[columns]


def _layer_counts(comparison: Comparison, top: int) -> str:
    counts = pd.Series([row.verdict.value for row in comparison.rows], dtype=object).value_counts()
    text = "Layers: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.items())
    moved_out = [row for row in comparison.rows if row.change is ExportChange.LEFT_DELEGATE]
    if moved_out:
        text += f"; {len(moved_out)} moved out of a delegate"
    if len(_changed_rows(comparison)) > top:
        text += f". The {top} largest changes are shown"
    return text + "."
