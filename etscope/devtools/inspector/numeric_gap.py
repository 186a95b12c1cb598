"""`calculate_numeric_gap`, from etscope's own numerics."""

import json
from contextlib import suppress
from typing import Any

import pandas as pd

from etscope.devtools.inspector.numerical_comparator import L1Comparator, MSEComparator, SNRComparator
from etscope.errors import UsageError
from etscope.etdump.trace import DELEGATE_CALL
from etscope.etrecord.record import ATEN_GRAPH, EDGE_GRAPH, Record
from etscope.inspector.inspector import profile_of
from etscope.support.frames import records

_BY_NAME: dict[str, Any] = {"MSE": MSEComparator, "L1": L1Comparator, "SNR": SNRComparator}


def numeric_gap(inspector: Any, distance: Any, reference_graph: str | None) -> pd.DataFrame:
    if isinstance(distance, str) and distance.strip().upper() not in _BY_NAME:
        raise UsageError(
            "calculate_numeric_gap", f"{distance} is not a distance", "Choose MSE, L1 or SNR, or pass a comparator."
        )
    if reference_graph not in (None, ATEN_GRAPH, EDGE_GRAPH):
        raise UsageError(
            "reference_graph",
            "only the record's own graphs can be the reference",
            f"Choose {ATEN_GRAPH} or {EDGE_GRAPH}.",
        )
    comparator = _BY_NAME[distance.strip().upper()]() if isinstance(distance, str) else distance
    comparator.inspector = comparator.inspector or inspector
    native, pairs = inspector._native, list[tuple[Any, Any]]()

    def keep(actual: Any, reference: Any) -> int:
        pairs.append((reference, actual))
        return len(pairs) - 1

    table = native.numerics(metrics={"pair": keep})
    if "inputs_differ" in table["status"].tolist():
        raise UsageError(
            profile_of(native).capture.name,
            "the run did not have the record's inputs",
            "Call update_representative_inputs with those that it had.",
        )
    record, last, names, stacks = profile_of(native).capture.require_record("the gap"), {}, {}, dict[str, Any]()
    events = {
        (site.method, site.instruction): site.name
        for site in profile_of(native).timings.sites
        if site.kind in ("operator", "delegate")
    }
    original = {
        method: _original_names(record, method) if reference_graph != EDGE_GRAPH else {}
        for method in table["method"].unique()
    }
    for row in (row for row in records(table) if row["pair"] is not None and row["instruction"] is not None):
        model, event = (
            profile_of(native).models[row["method"]],
            events.get((row["method"], row["instruction"]), DELEGATE_CALL),
        )
        assert model.graph is not None
        handles = tuple(sorted(set(model.maps.handles.get(row["instruction"], ()))))
        nodes = {original[row["method"]].get(node.name, node.name): node for node in model.graph.nodes(handles)}
        stacks |= {name: node.stack_trace or None for name, node in nodes.items()}
        names[handles] = list(nodes), [event]
        last[row["method"], handles, row["output"], event == DELEGATE_CALL and row["instruction"]] = (
            handles,
            *pairs[int(row["pair"])],
        )
    mapping = {(handles, reference): (handles, actual) for handles, reference, actual in last.values()}
    gaps = comparator.compare(mapping, *({handles: pair[side] for handles, pair in names.items()} for side in (0, 1)))
    return (
        gaps.assign(stacktraces=[{name: stacks.get(name) for name in ops} for ops in gaps["aot_ops"]])
        if len(gaps)
        else gaps
    )


def _original_names(record: Record, method: str) -> dict[str, str]:
    """Each edge node's name in the graph that torch.export gave, if the record has that graph."""
    names: dict[str, str] = {}
    for node in (
        record.json(record.graph_name(method) or "")["graph_module"]["graph"]["nodes"]
        if ATEN_GRAPH in record.graph_names
        else ()
    ):
        with suppress(LookupError, TypeError, ValueError, RecursionError):
            origin = json.loads(node["metadata"]["from_node"])[-1]
            while origin["from_node"]:
                origin = origin["from_node"][-1]
            names[node["name"]] = str(origin["name"])
    return names
