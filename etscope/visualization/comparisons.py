"""A comparison of two sides, for a terminal, a notebook, a pull request or a CI dashboard."""

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.regression.result import Change, Comparison, LayerRow, MethodRow, ProgramChange, Verdict
from etscope.inspector.time.labels import briefly
from etscope.support.results import table_of
from etscope.support.wording import byte_size, listed, number
from etscope.visualization import notebook
from etscope.visualization.formats import markdown_table, markdown_text, markdown_with_notes
from etscope.visualization.junit import Case, junit
from etscope.visualization.terminal import paragraph, table_text, with_notes
from etscope.visualization.text import clock_name, short_path

DEFAULT_TOP = 15
_NOTEBOOK_TOP = 10
_COLUMNS = ["module", "op", "base_time", "new_time", "unit", "ratio", "verdict", "change", "source"]


def method_line(method: MethodRow) -> str:
    name = method.label if method.clock == HOST_CLOCK else f"{method.label} ({method.clock})"
    if method.ratio is None or method.ratio_low is None or method.ratio_high is None:
        return f"{name}: {method.verdict}"
    change = f"{method.ratio - 1:+.1%} ({method.ratio_low - 1:+.0%} to {method.ratio_high - 1:+.0%})"
    processes = f"{method.base_processes} and {method.new_processes} processes"
    evidence = f"{method.new_processes} paired loads" if method.is_paired else processes
    figures = f"{_before_and_after(method)}, {change}, over {evidence}"
    if method.layers_loss is None:
        return f"{name}: {method.verdict}. {figures}"
    in_layers = f"in layers, by {method.layers_loss:+.1%} of a run"
    if method.verdict is Verdict.INCONCLUSIVE:
        return f"{name}: regression {in_layers}. The total shows nothing, since it fell within its noise: {figures}"
    return f"{name}: {method.verdict} {in_layers}. In all, {figures}"


def program_lines(comparison: Comparison) -> list[str]:
    """What differs besides the speed, and then in one line what does not."""
    several = len({change.method for change in comparison.programs} - {None}) > 1
    lines, same = [], []
    for change in comparison.programs:
        name = f"{change.what} of {change.method}" if several and change.method else change.what
        if change.base == change.new and change.detail in (None, "identical"):
            same.append(name)
        else:
            lines.append(f"{name[0].upper()}{name[1:]}: {_program_change(change)}")
    return [*lines, f"The same: {listed(same, len(same))}"] if same else lines


def _program_change(change: ProgramChange) -> str:
    if change.base is None or change.new is None:
        return str(change.detail)
    if change.unit != "bytes":
        return f"{change.base:,} to {change.new:,}" + (f" ({change.detail})" if change.detail else "")
    return f"{byte_size(change.base)} to {byte_size(change.new)} ({change.new - change.base:+,} bytes)"


def diff_text(comparison: Comparison, width: int | None = None, top: int = DEFAULT_TOP) -> str:
    lines = [f"Verdict: {comparison.verdict}", *map(method_line, comparison.methods), *program_lines(comparison)]
    parts = ["".join(paragraph(line, width, "  ") for line in lines)]
    changes = _largest_changes(comparison, top)
    if len(changes):
        parts.append(table_text(changes, width, ["source"]))
    parts.append(paragraph(_layer_counts(comparison, top), width))
    return with_notes("\n".join(parts), comparison.notes, width)


def diff_markdown(comparison: Comparison, top: int = DEFAULT_TOP) -> str:
    parts = [
        f"### etscope: {comparison.verdict}\n",
        "".join(
            f"- {markdown_text(line)}\n" for line in [*map(method_line, comparison.methods), *program_lines(comparison)]
        ),
    ]
    changes = _largest_changes(comparison, top)
    if len(changes):
        parts.append(markdown_table(changes.dropna(axis=1, how="all")))
    parts.append(_layer_counts(comparison, top) + "\n")
    return markdown_with_notes("\n".join(parts), comparison.notes)


def diff_html(comparison: Comparison) -> str:
    parts = [
        notebook.line(f"Verdict: {comparison.verdict}", "b"),
        *(notebook.line(method_line(method)) for method in comparison.methods),
        *map(notebook.line, program_lines(comparison)),
        notebook.table(_largest_changes(comparison, _NOTEBOOK_TOP)),
        notebook.line(_layer_counts(comparison, _NOTEBOOK_TOP)),
    ]
    return notebook.card(parts, comparison.notes)


def diff_junit(comparison: Comparison, *, strict: bool) -> str:
    """A case for each method, and one for each layer that made a method regress."""
    cases = [_method_case(method, strict) for method in comparison.methods]
    regressed = {(each.label, each.clock) for each in comparison.methods if each.has_regressed}
    cases += [
        _layer_case(row)
        for row in comparison.rows
        if row.verdict is Verdict.REGRESSION and (row.label, row.clock) in regressed
    ]
    return junit("etscope diff", cases)


def _method_case(method: MethodRow, strict: bool) -> Case:
    outcome = "passed"
    if method.has_regressed:
        outcome = "failure"
    elif method.verdict in (Verdict.INCONCLUSIVE, Verdict.REMOVED):
        outcome = "failure" if strict else "skipped"
    return Case(group=method.label, name=f"total on {method.clock}", outcome=outcome, message=method_line(method))


def _layer_case(row: LayerRow) -> Case:
    message = _before_and_after(row)
    if row.clock != HOST_CLOCK:
        message += f" on {clock_name(row.clock)}"
    if row.source:
        message += f" at {row.source}"
    name = f"{row.module or ''} {row.name} ({row.instruction})".strip()
    return Case(group=row.label, name=name, outcome="failure", message=message)


def _before_and_after(row: MethodRow | LayerRow) -> str:
    assert row.base_time is not None and row.new_time is not None  # Only for what both sides ran.
    return f"{number(row.base_time)} to {number(row.new_time)} {row.unit}"


def _changed_rows(comparison: Comparison) -> list[LayerRow]:
    return [
        row for row in comparison.rows if row.change or row.verdict not in (Verdict.UNCHANGED, Verdict.INCONCLUSIVE)
    ]


def _largest_changes(comparison: Comparison, top: int) -> pd.DataFrame:
    """The `top` layers that gained or lost most time, in the comparison's order."""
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
    moved_out = [row for row in comparison.rows if row.change is Change.LEFT_DELEGATE]
    if moved_out:
        text += f"; {len(moved_out)} moved out of a delegate"
    if len(_changed_rows(comparison)) > top:
        text += f". The {top} largest changes are shown"
    return text + "."
