"""A capture for other viewers: Perfetto, Model Explorer and Graphviz."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from etscope.backends.events import HOST_CLOCK
from etscope.errors import UsageError
from etscope.etrecord.provenance import ancestors
from etscope.files import atomic
from etscope.inspector.inspector import Inspector
from etscope.support import progress
from etscope.support.frames import records, strict
from etscope.visualization.module_tree import along_timeline
from etscope.visualization.text import number, printable

TARGETS = ("perfetto", "model-explorer", "dot")
_MAX_EVENTS = 200_000


def convert(inspector: Inspector, to: str, path: atomic.PathLike, *, runs: Sequence[int] | None = None) -> list[str]:
    """Write the capture in another viewer's format, and return notes. `runs` chooses Perfetto's runs."""
    if to not in TARGETS:
        raise UsageError("--to", f"{to} is not a format", f"Choose one of {', '.join(TARGETS)}.")
    if to == "perfetto":
        return _perfetto(inspector, path, runs)
    by_method: dict[str, list[dict[str, Any]]] = {}
    for row in records(inspector.graph()):
        by_method.setdefault(row["method"], []).append(row)
    if to == "dot":
        atomic.write(path, "".join(f"{line}\n" for line in _dot(by_method)))
        return []
    graphs = [{"id": method, "nodes": [_explorer_node(row) for row in rows]} for method, rows in by_method.items()]
    atomic.write(path, json.dumps({"label": "etscope", "graphs": graphs}))
    gradient = [{"stop": 0, "bgColor": "#fff7ec"}, {"stop": 1, "bgColor": "#d55e00"}]
    times = {
        method: {
            "results": {row["node"]: {"value": row["self_time"]} for row in rows if row["self_time"] is not None},
            "gradient": gradient,
        }
        for method, rows in by_method.items()
    }
    atomic.write(beside := Path(path).with_suffix(".node_data.json"), json.dumps(times))
    return [f"Each node's time is in {beside}; pass it to Model Explorer with --node_data_paths."]


def _perfetto(inspector: Inspector, path: atomic.PathLike, wanted: Sequence[int] | None) -> list[str]:
    """Runs follow each other with no gap. Each clock, and the modules on it, have a track of their own."""
    chosen = list(wanted or inspector.table("run")["run"])
    events, tracks, origin, done = list[dict[str, Any]](), dict[str, int](), 0.0, 0

    def add(track: str, name: str, start: float, duration: float, **fields: Any) -> None:
        begin, end = round(origin + start, 3), round(origin + start + duration, 3)
        events.append(
            {
                "ph": "X",
                "pid": 1,
                "tid": tracks.setdefault(track, len(tracks) + 1),
                "name": name,
                "ts": begin,
                "dur": round(end - begin, 3),
            }
            | fields
        )

    for run in progress.track(chosen, "Converting"):
        if wanted is None and len(events) > _MAX_EVENTS:
            break
        rows, done = records(inspector.timeline(run=run, unit="us")), done + 1
        for row in rows:
            track = (
                "spans"
                if row["level"] == "span"
                else row["clock"] + ("" if row["unit"] == "us" else f" ({row['unit']} shown as µs)")
            )
            facts = {
                key: row[key]
                for key in ("run", "instruction", "op", "module", "source", "backend")
                if row[key] is not None
            }
            add(track, row["name"], row["start"], row["duration"], cat=row["kind"] or "span", args=facts)
        for clock in dict.fromkeys(row["clock"] for row in rows):
            for span in along_timeline([row for row in rows if row["clock"] == clock]):
                add(
                    "modules" if clock == HOST_CLOCK else f"modules on {clock}",
                    span.module,
                    span.start,
                    span.width,
                    cat="module",
                )
        origin += max(row["start"] + row["duration"] for row in rows) + 1
    events.sort(key=lambda event: (event["tid"], event["ts"], -event["dur"]))
    names = [
        {"ph": "M", "pid": 1, "tid": tid, "name": "thread_name", "args": {"name": name}} for name, tid in tracks.items()
    ]
    atomic.write(path, json.dumps(strict({"traceEvents": names + events, "displayTimeUnit": "ms"})))
    return [f"Only the first {done} of {len(chosen)} runs are in it; choose others with --run."] * (done < len(chosen))


def _explorer_node(row: dict[str, Any]) -> dict[str, Any]:
    facts = {key: row[key] for key in ("module", "source", "backend", "delegate", "outputs")}
    facts["self_time"] = None if row["self_time"] is None else f"{number(row['self_time'])} {row['unit']}"
    return {
        "id": row["node"],
        "label": row["op"],
        "namespace": (row["module"] or "").replace("/", "_").replace(".", "/"),
        "attrs": [{"key": key, "value": str(value)} for key, value in facts.items() if value is not None],
        "incomingEdges": [
            {"sourceNodeId": source, "sourceNodeOutputId": "0", "targetNodeInputId": str(index)}
            for index, source in enumerate(row["inputs"])
        ],
    }


def _quoted(*lines: str) -> str:
    return (
        '"'
        + "\\n".join(printable(line).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
        + '"'
    )


def _dot(by_method: dict[str, list[dict[str, Any]]]) -> Iterator[str]:
    """Modules are nested boxes; delegated nodes have round corners; the fill shows time."""
    yield (
        'digraph etscope {\ngraph [fontname="sans-serif", color="#999999", labeljust=l]\nnode [shape=box, '
        'fontname="sans-serif", fontsize=10, colorscheme=oranges9]'
    )
    for index, (method, rows) in enumerate(by_method.items()):
        ids = {row["node"]: f"n{index}_{position}" for position, row in enumerate(rows)}
        costliest, inside = max(row["share"] or 0 for row in rows) or 1, list[str]()
        for position, row in sorted(enumerate(rows), key=lambda pair: ancestors(pair[1]["module"] or "")):
            chain = ancestors(row["module"] or "")
            while inside != chain[: len(inside)]:
                inside.pop()
                yield "}"
            for module in chain[len(inside) :]:
                yield (
                    f"subgraph cluster_{index}_{position}_{len(inside)} "
                    f"{{\nlabel={_quoted(module.rpartition('.')[2] or method)}"
                )
                inside.append(module)
            time = [f"{number(row['self_time'])} {row['unit']}"] if row["self_time"] is not None else []
            look = (
                f'style="filled{",rounded" * (row["delegate"] is not None)}", '
                f"fillcolor={1 + round(5 * max(row['share'] or 0, 0) / costliest)}"
            )
            yield (
                f"n{index}_{position} [label={_quoted(row['op'], row['outputs'], *time)}, "
                f"tooltip={_quoted(row['source'] or '')}, {look}]"
            )
        yield from ["}"] * len(inside)
        yield from (
            f"{ids[source]} -> n{index}_{position}" for position, row in enumerate(rows) for source in row["inputs"]
        )
    yield "}"
