"""Rank a quantized graph's layers by the harm that quantizing each does.

The float model is the same graph with every quantizer switched off, so any one layer can be switched alone.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import torch

from etscope.errors import UsageError
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import Record
from etscope.files.blob import Source
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.analysis import saved_inputs
from etscope.inspector.numerics.float_weights import float_weight
from etscope.inspector.numerics.inputs import RunId, input_choices
from etscope.inspector.numerics.metrics import snr_db
from etscope.inspector.numerics.reference import Reference
from etscope.inspector.numerics.scales import affine_of, is_quantizer
from etscope.runtime.graph_runner import Unsupported, Values
from etscope.support import progress
from etscope.support.frames import REAL, TEXT, make_table
from etscope.support.results import Table, unconverted

_ACTIVATIONS = ("relu", "hardtanh", "clamp")
_COLUMNS = {"method": TEXT, "module": TEXT, "op": TEXT, "source": TEXT} | dict.fromkeys(
    ("regained_db", "snr_db", "local_snr_db", "weight_snr_db", "activation_snr_db", "clipped"), REAL
)


@dataclass
class _Layer:
    head: Node
    results: list[str]  # Its output, after its own rounding.
    weights: list[Node] = field(default_factory=list)  # Dequantize nodes.
    activations: list[Node] = field(default_factory=list)  # Quantize nodes.


def quantization_error(
    profile: Profile,
    method: str | None,
    inputs: Source | None,
    float_etrecord: Source | None,
) -> Table:
    capture, models = profile.capture, profile.models
    capture.require_unchanged()
    record = capture.require_record("--quantization")
    graphs = {name: model.graph for name, model in models.items() if method in (None, name) and model.graph}
    quantized = {
        name: graph for name, graph in graphs.items() if any(node.is_quantization for node in graph.graph.nodes)
    }
    if not quantized:
        raise UsageError(
            record.name,
            f"{method or 'its graph'} has no quantize or dequantize nodes",
            "Pass the record of the quantized export, or drop --quantization.",
        )
    saved, source = saved_inputs(capture, inputs)
    rows, notes = list[dict[str, Any]](), list[str]()
    for name, graph in quantized.items():
        reference = Reference(record, name)
        sources = [reference, *([Reference(Record(float_etrecord), name)] if float_etrecord is not None else [])]
        number = next((run for run, call in (saved or {}).items() if call.method in (None, name)), 0)
        choice = next(input_choices(capture, reference, [RunId(number, 0)], saved, source))
        try:
            with torch.no_grad():
                study = _Study(reference, graph, sources, choice.values[0])
                rows += [
                    {"method": name} | study.row(layer)
                    for layer in progress.track(study.layers, "Trying each layer in float")
                ]
        except Unsupported as reason:
            raise UsageError(
                record.name,
                f"its graph cannot be run here: {reason}",
                "Import the library that defines the operator first.",
            ) from None
        notes += [
            f"With every layer quantized, the output of {name} is at {study.output_db:.1f} dB, on {choice.origin}.",
            *study.notes(),
        ]
    rows.sort(key=lambda row: (-round(row["regained_db"], 2), row["local_snr_db"]))
    return unconverted(make_table(rows, _COLUMNS, notes))


class _Study:
    def __init__(self, reference: Reference, index: GraphIndex, sources: list[Reference], inputs: Values) -> None:
        self._reference, self._index, self._graph = reference, index, reference.graph
        self.layers = self._find_layers()
        self._float_weights: dict[Node, torch.Tensor] = {}
        self._all = {node for layer in self.layers for node in layer.weights + layer.activations}
        self._quantized = self._run(reference.weights | inputs, self._all, None)
        for layer in self.layers:
            for node in layer.weights:
                if (weight := float_weight(layer.head, self._quantized[node.outputs[0]], sources)) is not None:
                    self._float_weights[node] = weight
        self._float = self._run(reference.weights | inputs, (), None)
        self._outputs = [
            name
            for name in self._graph.output_names
            if isinstance(self._float[name], torch.Tensor) and self._float[name].is_floating_point()
        ]
        self.output_db = self._snr(self._quantized, self._outputs)

    def row(self, layer: _Layer) -> dict[str, Any]:
        def alone(nodes: list[Node]) -> float:
            return self._snr(self._run(self._float, nodes, nodes, layer.results), layer.results)

        own, place = layer.weights + layer.activations, self._index.layer(layer.head)
        spared = self._snr(self._run(self._quantized, self._all - set(own), own), self._outputs)
        judged = [node for node in layer.weights if node in self._float_weights]
        return {
            "module": place.module,
            "op": layer.head.op,
            "source": place.source,
            "regained_db": 0.0 if spared == self.output_db else spared - self.output_db,
            "snr_db": self._snr(self._quantized, layer.results),
            "local_snr_db": alone(own),
            "weight_snr_db": alone(judged) if judged else None,
            "activation_snr_db": alone(layer.activations) if layer.activations else None,
            "clipped": max(map(self._clipped, layer.activations), default=None),
        }

    def notes(self) -> list[str]:
        weights, notes = [node for layer in self.layers for node in layer.weights], []
        if unknown := len(weights) - len(self._float_weights):
            notes.append(
                f"The float weights of {unknown} of {len(weights)} layers are unknown, "
                "so there only activations are judged; pass --float-etrecord."
            )
        if any(node.target.endswith("choose_qparams.tensor") for node in self._graph.nodes):
            notes.append("The graph's dynamic quantization is per tensor; XNNPACK's is per row, and does less harm.")
        return notes

    def _find_layers(self) -> list[_Layer]:
        graph, layers = self._graph, dict[Node, _Layer]()
        for node in graph.nodes:
            is_weight = node.op.startswith("dequantize_") and node.inputs[0] in graph.weights
            if not (is_weight or is_quantizer(node)):
                continue
            frontier = self._index.served_by(node) or next(
                (user for each in graph.users(node) for user in graph.users(each)), node
            )
            head = self._head(frontier)
            layer = layers.setdefault(head, _Layer(head, list(head.outputs[:1])))
            (layer.weights if is_weight else layer.activations).append(node)
            if not is_weight and graph.producers.get(node.inputs[0]) is frontier:
                layer.results = [each.outputs[0] for each in graph.users(node)[:1]] or layer.results
        return list(layers.values())

    def _head(self, node: Node) -> Node:
        """An activation belongs to the op before it, and a weight's transposition to the op after it."""
        maker = self._graph.producers.get(node.inputs[0]) if node.inputs else None
        if node.op in _ACTIVATIONS and maker and not maker.is_quantization:
            return maker
        users = self._graph.users(node)
        return users[0] if len(users) == 1 and self._graph.constants.issuperset(node.outputs) else node

    def _run(
        self, base: Values, enabled: Collection[Node], changed: Collection[Node] | None, until: Collection[str] = ()
    ) -> Values:
        """With `changed`, only what follows from those nodes is computed anew."""
        values, fresh = dict(base), set[str]()
        for node in self._graph.nodes:
            if changed is not None and node not in changed and fresh.isdisjoint(node.inputs):
                continue
            first = values[node.inputs[0]] if node.inputs else None
            if node in self._all and node not in enabled and (is_quantizer(node) or node in self._float_weights):
                results: Any = [first if is_quantizer(node) else self._float_weights[node]]
            elif node.op.startswith("dequantize_") and first is not None and first.is_floating_point():
                results = [first]
            else:
                results = self._reference.run_node(node, values)
            values.update(zip(node.outputs, results, strict=False))
            fresh.update(node.outputs)
            if until and fresh.issuperset(until):
                break
        return values

    def _snr(self, values: Values, names: list[str]) -> float:
        return min((snr_db(values[name], self._float[name]) for name in names), default=math.inf)

    def _clipped(self, node: Node) -> float:
        x = self._quantized[node.inputs[0]]
        (scale, zero), limits = affine_of(node, self._quantized, x), torch.iinfo(self._quantized[node.outputs[0]].dtype)
        low, high = (
            limit if (given := node.argument(name)) is None else given
            for name, limit in (("quant_min", limits.min), ("quant_max", limits.max))
        )
        steps = (x / scale).round() + zero
        return float(((steps < low) | (steps > high)).float().mean())
