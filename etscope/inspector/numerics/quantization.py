"""Rank a quantized graph's layers by the harm that quantizing each does."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from etscope.errors import MismatchError, UsageError
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import Record
from etscope.files.blob import Source
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.float_weights import find_float_weight
from etscope.inspector.numerics.metrics import snr_db
from etscope.inspector.numerics.reference import Reference
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.scales import affine_of
from etscope.inspector.numerics.sources import Place, input_sources, read_saved
from etscope.inspector.numerics.switching import QuantizedLayer, Switchboard, quantized_layers
from etscope.runtime.graph_runner import Unsupported, Values
from etscope.support import progress
from etscope.support.caller import hint
from etscope.support.results import Result

_RANKED_DECIMALS = 2  # Of a decibel; smaller differences are noise, and the layer's own error then decides.
_PER_ROW = "The graph's dynamic quantization is per tensor; XNNPACK's is per row, and does less harm."


@dataclass(frozen=True, kw_only=True)
class HarmRow:
    method: str
    module: str | None
    op: str
    source: str | None
    regained_db: float
    snr_db: float
    local_snr_db: float
    weight_snr_db: float | None
    activation_snr_db: float | None
    clipped: float | None


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizationHarm(Result[HarmRow]):
    row_type = HarmRow


def quantization_error(
    profile: Profile, method: str | None, inputs: Any, float_etrecord: Source | None
) -> QuantizationHarm:
    profile.capture.require_unchanged()
    record = profile.capture.require_record("measuring quantization")
    float_record = None if float_etrecord is None else Record(float_etrecord)
    rows: list[HarmRow] = []
    notes: list[str] = []
    for name, index in _quantized_graphs(profile, method).items():
        reference = Reference(record, name, profile.extensions)
        values, origin = _first_inputs(profile, reference, inputs)
        try:
            with torch.no_grad():
                study = _Study(reference, index, float_record, values)
                rows += map(study.row, progress.track(study.layers, "Trying each layer in float"))
        except Unsupported as reason:
            remedy = hint("Add the operator with {extensions}.", "Import the library that defines the operator first.")
            raise UsageError(record.name, f"its graph cannot be run here: {reason}", remedy) from None
        notes.append(f"With every layer quantized, the output of {name} is at {study.output_db:.1f} dB, on {origin}.")
        notes += study.notes()
    rows.sort(key=lambda row: (-round(row.regained_db, _RANKED_DECIMALS), row.local_snr_db))
    return QuantizationHarm(rows=rows, notes=notes)


def _quantized_graphs(profile: Profile, method: str | None) -> dict[str, GraphIndex]:
    graphs = {name: model.source_graph for name, model in profile.models.items() if method in (None, name)}
    found: dict[str, GraphIndex] = {
        name: index
        for name, index in graphs.items()
        if index and any(node.is_quantization for node in index.graph.nodes)
    }
    if not found:
        cause = f"{method or 'its graph'} has no quantize or dequantize nodes"
        remedy = "Pass the record of the quantized export."
        raise UsageError(profile.capture.require_record("numerics").name, cause, remedy)
    return found


def _first_inputs(profile: Profile, reference: Reference, given: Any) -> tuple[Values, str]:
    saved = read_saved(profile, Request(inputs=given))
    calls = saved.inputs or saved.folder
    own = (
        [number for number, call in calls.by_number.items() if call.method in (None, reference.method)] if calls else []
    )
    number = min(own, default=0)
    place = Place(number=number, process=0, index=number, ordinal=0, method=reference.method)
    source = input_sources(profile, {reference.method: reference}, [place], saved)[0]
    return source.inputs(place), source.origin(place)


class _Study:
    def __init__(self, reference: Reference, index: GraphIndex, float_record: Record | None, inputs: Values) -> None:
        self._reference = reference
        self._index = index
        self.layers = quantized_layers(index)
        self._switches = {node for layer in self.layers for node in layer.switches}
        start = reference.start(inputs, {})
        self._quantized = Switchboard(reference, {}).run(start, off=())
        self._board = Switchboard(reference, dict(self._float_weights(float_record)))
        self._float = self._board.run(start, off=self._switches)
        outputs = {name: self._float[name] for name in reference.graph.output_names}
        self._outputs = [name for name, each in outputs.items() if torch.is_tensor(each) and each.is_floating_point()]
        self.output_db = self._snr(self._quantized, self._outputs)

    def row(self, layer: QuantizedLayer) -> HarmRow:
        place = self._index.layer(layer.head)
        spared = self._snr(self._board.run(self._quantized, off=layer.switches, changed=layer.switches), self._outputs)
        judged = [node for node in layer.weights if node in self._board.float_weights]
        return HarmRow(
            method=self._reference.method,
            module=place.module,
            op=layer.head.op,
            source=place.source,
            regained_db=0.0 if spared == self.output_db else spared - self.output_db,
            snr_db=self._snr(self._quantized, layer.results),
            local_snr_db=self._alone(layer, layer.switches),
            weight_snr_db=self._alone(layer, judged) if judged else None,
            activation_snr_db=self._alone(layer, layer.activations) if layer.activations else None,
            clipped=max(map(self._clipped, layer.activations), default=None),
        )

    def notes(self) -> Iterator[str]:
        weights = [node for layer in self.layers for node in layer.weights]
        if unknown := len(weights) - len(self._board.float_weights):
            yield (
                f"The float weights of {unknown} of {len(weights)} layers are unknown, so there only activations are "
                "judged" + hint("; pass {float_etrecord}.", ".")
            )
        if any(node.target.endswith("choose_qparams.tensor") for node in self._reference.graph.nodes):
            yield _PER_ROW

    def _float_weights(self, float_record: Record | None) -> Iterator[tuple[Node, torch.Tensor]]:
        """Raises MismatchError for a float record of other weights."""
        given = [Reference(float_record, self._reference.method)] if float_record else []
        matrices = found = 0
        for layer, node in [(each, node) for each in self.layers for node in each.weights]:
            weight = self._quantized[node.outputs[0]]
            step = affine_of(node, self._quantized, weight).scale
            search = find_float_weight(layer.head, weight, step, given or [self._reference])
            if search.found is not None:
                yield node, search.found
            if weight.dim() < 2:  # A bias may have had anything folded into it.
                continue
            matrices += 1
            found += search.found is not None
            if float_record and search.had_rivals and search.found is None:
                raise _not_the_float_model(float_record, f"the weights of {layer.head.module or layer.head.op} are")
        if float_record and matrices and not found:
            raise _not_the_float_model(float_record, "the quantized weights are")

    def _alone(self, layer: QuantizedLayer, nodes: Sequence[Node]) -> float:
        """The layer's SNR with only these switched on."""
        values = self._board.run(self._float, off=self._switches - set(nodes), changed=nodes, until=layer.results)
        return self._snr(values, layer.results)

    def _snr(self, values: Values, names: Collection[str]) -> float:
        return min((snr_db(values[name], self._float[name]) for name in names), default=math.inf)

    def _clipped(self, node: Node) -> float:
        source = self._quantized[node.inputs[0]]
        steps = affine_of(node, self._quantized, source).to_steps(source)
        limits = torch.iinfo(self._quantized[node.outputs[0]].dtype)
        low, high = node.argument("quant_min"), node.argument("quant_max")
        is_outside = (steps < (limits.min if low is None else low)) | (steps > (limits.max if high is None else high))
        return float(is_outside.float().mean())


def _not_the_float_model(record: Record, what: str) -> MismatchError:
    remedy = "Pass the record of the very model that was quantized, with the same checkpoint."
    return MismatchError(record.name, f"this is not the float model's record: {what} no rounding of its own", remedy)
