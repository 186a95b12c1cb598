"""Modules as nested spans: by their total time, or along a timeline."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from etscope.etrecord.provenance import ancestors


class Span(NamedTuple):
    module: str
    depth: int
    start: float
    width: float


def own_name(module: str) -> str:
    """The last part of a module's name; the last two if that is only a number."""
    parts = module.split(".")
    return ".".join(parts[-2 if parts[-1].isdigit() else -1 :]) or "(root)"


def icicle(rows: list[dict[str, Any]]) -> Iterator[Span]:
    """From one method's and clock's rows of `--by module`, each module under its parent, widest first."""
    widths = {row["module"]: row["total_time"] for row in rows if row["module"] is not None}
    children = defaultdict(list)
    for module in sorted(filter(None, widths), key=lambda each: -widths[each]):
        children[ancestors(module)[-2]].append(module)
    pending = [Span("", 0, 0.0, widths[""])] if "" in widths else []
    while pending:
        yield (span := pending.pop())
        start = span.start
        for child in children[span.module]:
            pending.append(Span(child, span.depth + 1, start, widths[child]))
            start += widths[child]


def along_timeline(events: list[dict[str, Any]]) -> list[Span]:
    """A span for each unbroken stretch of events inside a module, parents first."""
    spans: list[Span] = []
    open_spans: list[int] = []
    for event in sorted(events, key=lambda each: (each["start"], each["duration"])):
        if event["module"] is None or event["duration"] <= 0:
            continue
        chain, end = ancestors(event["module"])[1:], event["start"] + event["duration"]
        kept = sum(spans[index].module == module for index, module in zip(open_spans, chain, strict=False))
        open_spans[kept:] = range(len(spans), len(spans) + len(chain) - kept)
        spans += [Span(module, depth, event["start"], 0.0) for depth, module in enumerate(chain) if depth >= kept]
        for index in open_spans:
            spans[index] = spans[index]._replace(width=max(spans[index].width, end - spans[index].start))
    return spans
