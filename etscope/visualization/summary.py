"""The first screen, for a terminal and a notebook."""

from etscope.inspector.time.summary import Summary
from etscope.visualization import notebook
from etscope.visualization.terminal import notes_text, paragraph, table_text
from etscope.visualization.text import number


def summary_lines(summary: Summary) -> list[tuple[str, str]]:
    """Two sentences per method: its latency, and where that time went."""
    lines = []
    for method in summary.methods:
        row, unit = method.latency, method.latency["unit"]
        spread = (
            f"p10 {number(row['p10'])}, p50 {number(row['p50'])}, p90 {number(row['p90'])}, max {number(row['max'])}"
        )
        runs = f"mean of {row['runs']:,} runs ({spread})" if row["runs"] > 1 else "in its one run"
        load = f"; load {number(row['load_time'])} {unit}" if row["load_time"] is not None else ""
        backends = f" ({', '.join(method.backends)})" if method.backends else ""
        shares = (
            f"{method.shares['delegated']:.1%} delegated{backends}, {method.shares['operators']:.1%} operators, "
            f"{method.shares['framework']:.1%} framework"
        )
        lines.append((f"{row['method']}: {number(row['total_time'])} {unit}, {runs}{load}", shares))
    return lines


def summary_text(summary: Summary, width: int | None = None) -> str:
    sections = [
        paragraph(latency, width, "  ")
        + paragraph(shares, width, "  ")
        + "\n"
        + table_text(method.layers, width or 140)
        for method, (latency, shares) in zip(summary.methods, summary_lines(summary), strict=True)
    ]
    return "\n".join(sections) + notes_text(summary.notes, width)


def summary_html(summary: Summary) -> str:
    parts = (
        notebook.line(latency, "b") + notebook.line(shares) + notebook.table(method.layers)
        for method, (latency, shares) in zip(summary.methods, summary_lines(summary), strict=True)
    )
    return notebook.card(parts, summary.notes)
