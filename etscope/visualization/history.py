"""A history as text, and its newest commit as the JSON that benchmark trackers take."""

import json
from collections import defaultdict

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.history.result import History, HistoryRow
from etscope.support.results import table_of
from etscope.support.wording import byte_size, number
from etscope.visualization.formats import markdown_table, markdown_with_notes
from etscope.visualization.terminal import paragraph, table_text, with_notes

_HASH_DIGITS, _DIGITS_SHOWN = 40, 10


def short_commit(commit: str) -> str:
    return commit[:_DIGITS_SHOWN] if len(commit) >= _HASH_DIGITS and commit.isalnum() else commit


def series_name(row: HistoryRow) -> str:
    clock = row.clock if row.clock != HOST_CLOCK else None
    return " ".join(filter(None, [row.method, row.phase, clock, row.module, row.name, row.measure.value]))


def history_text(history: History, width: int | None) -> str:
    parts = [paragraph(history.conclusion()[0], width)]
    parts += [table_text(table, width, ["device"]) for table in _tables(history)]
    return with_notes("\n".join(parts), history.notes, width)


def history_markdown(history: History) -> str:
    parts = [f"### etscope: {history.conclusion()[0]}\n", *map(markdown_table, _tables(history))]
    return markdown_with_notes("\n".join(parts), history.notes)


def _tables(history: History) -> list[pd.DataFrame]:
    """Return tables of the steps, of the totals by commit and device, and of the layers, if they have rows."""
    steps = pd.DataFrame(
        {
            "commit": short_commit(step.commit),
            "device": step.device,
            "step in": step.label,
            "change": f"{step.ratio - 1:+.0%}",
            "from": _amount(step.before, step.unit),
            "to": _amount(step.after, step.unit),
            "layers": step.layers or "",
        }
        for step in history.steps
    )
    lines: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    layers = [row for row in history.rows if row.name]
    for row in (row for row in history.rows if not row.name):
        line, name, amount = lines[row.commit, row.device], series_name(row), _amount(row.value, row.unit)
        line[name] = f"{line[name]}; {amount}" if name in line else amount
    trend = pd.DataFrame(
        {"commit": short_commit(commit), "device": device, **line} for (commit, device), line in lines.items()
    )
    by_layer = table_of(HistoryRow, layers).filter(
        ["commit", "device", "method", "phase", "module", "name", "value", "unit"]
    )
    by_layer["commit"] = by_layer["commit"].map(short_commit)
    return [table for table in (steps, trend.fillna(""), by_layer) if len(table)]


def _amount(value: float, unit: str) -> str:
    return byte_size(round(value)) if unit == "bytes" else f"{number(value)} {unit}"


def bencher_json(history: History) -> str:
    """Write Bencher Metric Format. A measure's name has its unit, since Bencher keeps one unit for each."""
    benchmarks: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for name, row in _newest(history).items():
        benchmarks[name][f"{row.measure}-{row.unit}"] = {"value": row.value}
    return json.dumps(benchmarks, indent=1) + "\n"


def github_benchmark_json(history: History) -> str:
    """Write github-action-benchmark's `customSmallerIsBetter` format."""
    entries = [{"name": name, "unit": row.unit, "value": row.value} for name, row in _newest(history).items()]
    return json.dumps(entries, indent=1) + "\n"


def _newest(history: History) -> dict[str, HistoryRow]:
    """A tracker takes one commit at a time, and draws one line for each name."""
    named = {}
    for row in (row for row in history.rows if row.commit == history.rows[-1].commit):
        setting = [row.device, row.threads and f"{row.threads} threads", row.input_shapes]
        named[f"{series_name(row)} ({', '.join(map(str, filter(None, setting)))})"] = row
    return named
