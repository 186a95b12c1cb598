"""A checked run as rows, a coverage and notes."""

from typing import Any

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics.comparison import Check
from etscope.inspector.numerics.observations import Observation
from etscope.inspector.numerics.run_check import RunCheck
from etscope.support.frames import REAL, TEXT, WHOLE

COLUMNS = {
    "method": TEXT, "run": WHOLE, "instruction": WHOLE, "module": TEXT, "op": TEXT, "source": TEXT, "output": WHOLE,
    "origin": TEXT, "max_abs_error": REAL, "snr_db": REAL, "local_snr_db": REAL, "status": TEXT, "threshold_db": REAL,
    "non_finite": TEXT, "mean_abs_error": REAL, "mse": REAL, "l1": REAL, "cosine": REAL, "node": TEXT,
}  # fmt: skip
_ACCUMULATED = ("max_abs_error", "snr_db", "mean_abs_error", "mse", "l1", "cosine")


def rows_of(result: RunCheck, model: MethodModel) -> list[dict[str, Any]]:
    """In running order."""
    assert model.graph is not None
    graph, keyed = model.graph, []
    departed = {each.instruction for each in result.observed.departures}
    for check in result.comparison.checks:
        if check.observation.instruction not in departed:
            keyed.append((check.observation.position, _checked(check, result, graph)))
    for each in unmatched(result):
        row = _identity(
            each, _shared_layer(graph, list(each.candidates.values())), next(iter(each.candidates.values())).op
        )
        keyed.append((each.position, row | {"status": "unmatched"}))
    for departure in result.observed.departures:
        layer = _shared_layer(graph, graph.nodes(model.maps.handles.get(departure.instruction, ())))
        row = {
            "instruction": departure.instruction,
            "module": layer.module or None,
            "op": departure.backend,
            "output": departure.output,
        }
        row |= {
            "origin": "device",
            "local_snr_db": departure.difference.snr_db,
            "max_abs_error": departure.difference.max_abs_error,
            "status": "diverged",
        }
        keyed.append((departure.position - 0.5, row))  # type: ignore[arg-type]
    return [row for _, row in sorted(keyed, key=lambda pair: pair[0])]


def unmatched(result: RunCheck) -> list[Observation]:
    """A replayed delegate's output, or a method's, only repeats what another row has or lacks."""
    return [each for each in result.comparison.unclaimed if each.twin is None and each.kind != "result"]


def covered_nodes(result: RunCheck) -> int:
    checked = {
        node
        for check in result.comparison.checks
        if check.observation.position not in result.other_inputs
        for node in check.span
    }
    checked -= result.observed.lost | result.comparison.failures.keys()
    doubtful = {node for each in unmatched(result) for node in each.candidates.values()} & checked
    return len(checked) - min(len(doubtful), len(unmatched(result)))


def _checked(check: Check, result: RunCheck, graph: GraphIndex) -> dict[str, Any]:
    observation = check.observation
    node = observation.candidates[check.name]
    layer, op = graph.layer(node), node.op
    working = [
        each for each in check.span if not each.is_quantization and not graph.graph.constants.issuperset(each.outputs)
    ]
    if observation.far or (observation.kind in ("boundary", "result") and len({each.handle for each in working}) > 1):
        # The error lies somewhere in a stretch that showed no tensors.
        layer, op = (
            Layer() if observation.far else _shared_layer(graph, working),
            "delegate" if observation.kind == "boundary" else "output",
        )
    status = "inputs_differ" if observation.position in result.other_inputs else "match" if check.passed else "diverged"
    row = _identity(observation, layer, op) | {
        "status": status,
        "threshold_db": check.threshold,
        "non_finite": check.non_finite,
        "node": check.name,
    }
    if status != "inputs_differ":
        row["local_snr_db"] = check.local.snr_db
    if check.accumulated and not result.other_inputs:
        row |= {name: getattr(check.accumulated, name) for name in _ACCUMULATED} | check.metrics
    return row | {"_check": check}


def _identity(observation: Observation, layer: Layer, op: str) -> dict[str, Any]:
    return {
        "instruction": observation.instruction,
        "module": layer.module,
        "op": op,
        "source": layer.source,
        "output": observation.output,
        "origin": observation.origin,
    }


def _shared_layer(graph: GraphIndex, nodes: list[Node]) -> Layer:
    layers = [graph.layer(node) for node in nodes]
    sources = {layer.source for layer in layers}
    return Layer(
        common_ancestor({layer.module for layer in layers if layer.module is not None}),
        sources.pop() if len(sources) == 1 else None,
    )
