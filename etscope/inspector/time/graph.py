"""A method's graph, each node with its inputs, its time and where it ran."""

from collections import Counter
from typing import Any

import pandas as pd

from etscope.backends.events import HOST_CLOCK
from etscope.etrecord.graph import Node
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import UNDELEGATED, Site
from etscope.inspector.time.tables import event_table
from etscope.program.dataflow import accesses
from etscope.support.frames import FLAG, REAL, TEXT, WHOLE, make_table, records
from etscope.support.garbage import gc_paused
from etscope.support.results import Table, unconverted

_COLUMNS = {
    "method": TEXT,
    "node": TEXT,
    "op": TEXT,
    "module": TEXT,
    "source": TEXT,
    "inputs": TEXT,
    "outputs": TEXT,
    "backend": TEXT,
    "delegate": WHOLE,
}
_COLUMNS |= {"constant": FLAG, "self_time": REAL, "unit": TEXT, "share": REAL, "values": TEXT}


@gc_paused()
def graph_table(profile: Profile, selection: Selection) -> Table:
    if profile.capture.program is None:
        profile.capture.require_record("the graph")
    timings = profile.timings_if_any
    events = event_table(profile, selection) if timings else None
    return unconverted(_graph(list(profile.models.values()), events, timings.sites if timings else []))


def _graph(models: list[MethodModel], events: pd.DataFrame | None, sites: list[Site]) -> pd.DataFrame:
    """From the record, or else from the program's instructions.

    `events` is `by_event`'s table; `inputs` lists nodes.
    """
    timed = (
        list(zip((sites[number] for number in events.index), records(events), strict=True))
        if events is not None
        else []
    )
    rows: list[dict[str, Any]] = []
    for model in models:
        own = [(site, row) for site, row in timed if site.method == model.name and site.is_additive]
        rows += [
            {"method": model.name} | row
            for row in (_from_record(model, own) if model.graph else _from_program(model, own))
        ]
    return make_table(rows, _COLUMNS)


def _add_time(row: dict[str, Any], event: dict[str, Any]) -> None:
    if row.setdefault("unit", event["unit"]) == event["unit"]:
        row |= {name: row.get(name, 0) + (event[name] or 0) for name in ("self_time", "share")}


def _from_record(model: MethodModel, timed: list[tuple[Site, dict[str, Any]]]) -> list[dict[str, Any]]:
    index, maps, rows = model.graph, model.maps, dict[Node, dict[str, Any]]()
    assert index is not None
    delegate_of = {handle: number for number in reversed(maps.delegates) for handle in maps.handles.get(number, ())}
    for graph, node in index.graph.walk():
        layer, delegate = index.layer(node), delegate_of.get(node.handle or -1)
        makers = dict.fromkeys(graph.producers[name].name for name in node.inputs if name in graph.producers)
        rows[node] = {
            "node": node.name,
            "op": node.op,
            "module": layer.module,
            "source": layer.source,
            "inputs": list(makers),
            "delegate": delegate,
            "values": list(node.outputs),
        }
        rows[node] |= {
            "outputs": ", ".join(map(str, index.output_types(node)[:3])),
            "constant": graph is index.graph and graph.constants.issuperset(node.outputs),
        }
    turn = Counter[tuple[int | None, str]]()
    for site, event in timed:
        # Of several alike nodes under one handle, each takes one of the events in turn.
        nodes = index.nodes(
            (site.nodes[0].handle or -1,)
            if site.nodes
            else maps.handles.get(site.instruction or 0, ())
            if site.kind in ("operator", "framework") and site.instruction is not None
            else ()
        )
        if alike := [node for node in nodes if node.op == ("view_copy" if site.op == "et_view" else site.op)] or list(
            site.nodes[:1]
        ):
            key = alike[0].handle, alike[0].op
            row = rows[alike[turn[key] % len(alike)]]
            turn[key] += 1
            row["delegate"] = site.instruction if site.kind == "kernel" else None
            _add_time(row, event)
    return [
        row | {"backend": maps.delegates[row["delegate"]].backend if row["delegate"] in maps.delegates else UNDELEGATED}
        for row in rows.values()
    ]


def _from_program(model: MethodModel, timed: list[tuple[Site, dict[str, Any]]]) -> list[dict[str, Any]]:
    if model.method is None or model.listing is None:
        return []
    rows, writer = dict[int | None, dict[str, Any]](), dict[int, str]()
    for (number, entry), access in zip(model.listing.items(), accesses(model.method), strict=True):
        inputs = list(dict.fromkeys(writer[index] for index in access.sources if index in writer))
        rows[number] = {
            "node": f"instruction_{number}",
            "op": entry.op or entry.backend or entry.call,
            "inputs": inputs,
            "outputs": ", ".join(map(str, entry.outputs[:3])),
        }
        rows[number] |= {
            "backend": entry.backend or UNDELEGATED,
            "delegate": number if entry.backend else None,
            "constant": False,
            "values": [],
        }
        writer |= dict.fromkeys(access.writes, f"instruction_{number}")
    for site, event in timed:
        if site.instruction in rows and site.clock == HOST_CLOCK:
            _add_time(rows[site.instruction], event)
    return list(rows.values())
