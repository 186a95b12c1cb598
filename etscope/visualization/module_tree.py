"""Modules as nested spans: by their total time, or along a timeline."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from etscope.etrecord.provenance import ancestors

_ROOT = ""
NO_MODULE = "(no module)"


@dataclass(kw_only=True)
class ModuleSpan:
    module: str
    depth: int
    start: float
    width: float


def own_name(module: str) -> str:
    """Return the last part of a module's name, or the last two if that is only a number."""
    if module == _ROOT:
        return "(root)"
    parts = module.split(".")
    if parts[-1].isdigit():
        return ".".join(parts[-2:])
    return parts[-1]


def icicle(widths: Mapping[str, float]) -> list[ModuleSpan]:
    """Put each module under its parent, the widest on the left. Those whose parents are not given lie side by side."""
    children: dict[str | None, list[str]] = defaultdict(list)
    for module in sorted(widths, key=lambda module: -widths[module]):
        parent = None if module in (_ROOT, NO_MODULE) else ancestors(module)[-2]
        children[parent if parent in widths else None].append(module)

    def spans(parent: str | None, depth: int, start: float) -> Iterator[ModuleSpan]:
        for child in children[parent]:
            yield ModuleSpan(module=child, depth=depth, start=start, width=widths[child])
            yield from spans(child, depth + 1, start)
            start += widths[child]

    return list(spans(None, 0, 0.0))


def along_timeline(events: Iterable[Mapping[str, Any]]) -> list[ModuleSpan]:
    """Return a span for each unbroken stretch of a timeline's events inside a module, parents first."""
    placed = [event for event in events if event["module"] is not None and event["duration"] > 0]
    spans: list[ModuleSpan] = []
    open_spans: list[ModuleSpan] = []  # Those that the latest event is inside, outermost first.
    for event in sorted(placed, key=lambda row: (row["start"], row["duration"])):
        modules = ancestors(event["module"])[1:]  # The root would span everything.
        open_spans = [span for span, module in zip(open_spans, modules, strict=False) if span.module == module]
        for depth in range(len(open_spans), len(modules)):
            opened = ModuleSpan(module=modules[depth], depth=depth, start=event["start"], width=0.0)
            open_spans.append(opened)
            spans.append(opened)
        end = event["start"] + event["duration"]
        for span in open_spans:
            span.width = max(span.width, end - span.start)
    return spans
