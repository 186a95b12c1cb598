"""`calculate_numeric_gap`, from etscope's own numerics."""

import json
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd

from etscope.devtools.inspector.numerical_comparator import L1Comparator, MSEComparator, SNRComparator
from etscope.devtools.inspector.numerical_comparator.numerical_comparator_base import Handles
from etscope.errors import UsageError
from etscope.etdump.trace import DELEGATE_CALL
from etscope.etrecord.graph import Node
from etscope.etrecord.record import ATEN_GRAPH, EDGE_GRAPH, Record
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.inspector import Inspector
from etscope.support.frames import records

_COMPARATORS: dict[str, Any] = {"MSE": MSEComparator, "L1": L1Comparator, "SNR": SNRComparator}


@dataclass(frozen=True, eq=False, kw_only=True)
class _GapOperands:
    """One output of one instruction, from the graph and from the run."""

    method: str
    instruction: int
    output: int
    reference: Any
    actual: Any


def choose_comparator(distance: Any) -> Any:
    """`distance` is a comparator's name, or a comparator."""
    if not isinstance(distance, str):
        return distance
    name = distance.strip().upper()
    if name not in _COMPARATORS:
        raise UsageError(
            "calculate_numeric_gap", f"{distance} is not a distance", "Choose MSE, L1 or SNR, or pass a comparator."
        )
    return _COMPARATORS[name]()


def numeric_gap(profile: Profile, comparator: Any, reference_graph: str | None) -> pd.DataFrame:
    if reference_graph not in (None, ATEN_GRAPH, EDGE_GRAPH):
        remedy = f"Choose {ATEN_GRAPH} or {EDGE_GRAPH}."
        raise UsageError("reference_graph", "only the record's own graphs can be the reference", remedy)
    pairs = _tensor_pairs(profile)
    record = profile.capture.require_record("the gap")
    tables = []
    for method in dict.fromkeys(pair.method for pair in pairs):  # Each method numbers its handles anew.
        renames = {} if reference_graph == EDGE_GRAPH else _aten_names(record, method)
        tables.append(_method_gaps(profile, comparator, [pair for pair in pairs if pair.method == method], renames))
    if not tables:
        return comparator.compare({}, {}, {})
    return pd.concat(tables, ignore_index=True)


def _method_gaps(profile: Profile, comparator: Any, pairs: list[_GapOperands], renames: dict[str, str]) -> pd.DataFrame:
    sites = [site for site in profile.timings.sites if site.kind in ("operator", "delegate")]
    event_names = {(site.method, site.instruction): site.name for site in sites}
    graph_ops: dict[Handles, list[str]] = {}
    runtime_ops: dict[Handles, list[str]] = {}
    stack_traces: dict[str, str | None] = {}
    last_pairs: dict[Hashable, tuple[Handles, _GapOperands]] = {}
    for pair in pairs:
        handles, nodes = _nodes_of(profile, pair)
        named = {renames.get(node.name, node.name): node for node in nodes}
        event = event_names.get((pair.method, pair.instruction), DELEGATE_CALL)
        graph_ops[handles] = list(named)
        runtime_ops[handles] = [event]
        stack_traces |= {name: node.stack_trace or None for name, node in named.items()}
        # Of the operators that share a handle, the last has the op's result. Each delegate call counts by itself.
        call = pair.instruction if event == DELEGATE_CALL else None
        last_pairs[handles, pair.output, call] = handles, pair

    mapping = {(handles, pair.reference): (handles, pair.actual) for handles, pair in last_pairs.values()}
    gaps = comparator.compare(mapping, graph_ops, runtime_ops)
    if gaps.empty:
        return gaps
    return gaps.assign(stacktraces=[{op: stack_traces.get(op) for op in ops} for ops in gaps["aot_ops"]])


def _tensor_pairs(profile: Profile) -> list[_GapOperands]:
    """Numerics passes both tensors only to a metric, so a metric stores them and returns their index."""
    kept: list[tuple[Any, Any]] = []

    def keep(actual: Any, reference: Any) -> int:
        kept.append((actual, reference))
        return len(kept) - 1

    table = Inspector(profile).numerics(metrics={"kept_at": keep})
    if "inputs_differ" in table["status"].tolist():
        remedy = "Call update_representative_inputs with those that it had."
        raise UsageError(profile.capture.name, "the run did not have the record's inputs", remedy)
    pairs = []
    first_runs = table.groupby("method")["run"].min()
    for row in records(table[table["run"].isin(first_runs)]):
        if row["kept_at"] is None or row["instruction"] is None:
            continue
        actual, reference = kept[int(row["kept_at"])]
        pair = _GapOperands(
            method=row["method"],
            instruction=row["instruction"],
            output=row["output"],
            reference=reference,
            actual=actual,
        )
        pairs.append(pair)
    return pairs


def _nodes_of(profile: Profile, pair: _GapOperands) -> tuple[Handles, list[Node]]:
    model = profile.models[pair.method]
    assert model.source_graph is not None  # Numerics ran it.
    handles = tuple(sorted(set(model.maps.handles.get(pair.instruction, ()))))
    return handles, model.source_graph.nodes(handles)


def _aten_names(record: Record, method: str) -> dict[str, str]:
    """Map each edge node's name to its name in torch.export's graph, if the record has that graph."""
    if ATEN_GRAPH not in record.graph_names:
        return {}
    edge_graph = record.json(record.graph_name(method) or "")["graph_module"]["graph"]
    names = {}
    for node in edge_graph["nodes"]:
        # A node whose history is missing or damaged keeps its edge name.
        with suppress(LookupError, TypeError, ValueError, RecursionError):
            origin = json.loads(node["metadata"]["from_node"])[-1]
            while origin["from_node"]:
                origin = origin["from_node"][-1]
            names[node["name"]] = str(origin["name"])
    return names
