"""Rank a quantized graph's layers by the harm that quantizing each does."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import torch

from etscope.accuracy.measure import snr_db, whole_snr_db
from etscope.errors import MismatchError, UsageError
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import QUANTIZED_GRAPH, Record
from etscope.files.blob import Source
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.logits import LogitAgreement, agreement_in_words, is_logits, logit_agreement, pooled
from etscope.inspector.numerics.reference import ReferenceGraph
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.scales import affine_of
from etscope.inspector.numerics.sources import RunPosition, input_sources, read_saved
from etscope.inspector.quantization.float_weights import find_float_weight, stored_weight
from etscope.inspector.quantization.switching import QuantizedLayer, Switchboard, quantized_layers
from etscope.program.bundle import cases_of
from etscope.runtime.graph_runner import Unsupported, Values
from etscope.support import progress
from etscope.support.caller import hint
from etscope.support.results import Result

_RANKED_DECIMALS = 2  # Of a decibel; smaller differences are noise, and the layer's own error then decides.
# Sparing a layer changes how every later one rounds, by more than a layer with less of the noise than this regains.
_MEASURABLE_SHARE = 0.05
_WORST_DB = -100.0  # Stands for an output that is not finite.


@dataclass(frozen=True, kw_only=True)
class HarmRow:
    method: str
    module: str | None
    op: str
    source: str | None
    regained_db: float | None  # None if the method has no float output, as is output_snr_db.
    snr_db: float
    local_snr_db: float
    weight_snr_db: float | None
    activation_snr_db: float | None
    clipped: float | None
    output_snr_db: float | None


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantizationHarm(Result[HarmRow]):
    row_type = HarmRow
    minor_columns = ("source", "snr_db", "clipped")
    top1_agreement: float | None
    kl_divergence: float | None
    worst_input: Mapping[str, int]  # For each method, the call among its own that has the least accurate output.


def quantization_error(
    profile: Profile, method: str | None, inputs: Any, float_etrecord: Source | None
) -> QuantizationHarm:
    profile.capture.require_unchanged()
    record = profile.capture.require_record("measuring quantization")
    float_record = None if float_etrecord is None else Record(float_etrecord)
    rows: list[HarmRow] = []
    notes: list[str] = []
    agreements: list[LogitAgreement] = []
    worst_inputs: dict[str, int] = {}
    for reference, index in _quantized_graphs(profile, record, method):
        name = reference.method
        calls, origin = _all_inputs(profile, reference, inputs)
        try:
            with torch.no_grad():
                study = _Study(reference, index, float_record, calls)
                rows += study.rows()
        except Unsupported as reason:
            remedy = hint("Add the operator with {extensions}.", "Import the library that defines the operator first.")
            raise UsageError(record.name, f"its graph cannot be run here: {reason}", remedy) from None
        worst_inputs[name] = study.worst_call
        worst = f"the worst of the {len(calls)} calls in {origin}, number {study.worst_call}"
        on = origin if len(calls) == 1 else worst
        if study.has_float_output:
            notes.append(f"With every layer quantized, the output of {name} is at {study.output_db:.1f} dB, on {on}.")
        else:
            notes.append(f"{name} has no float output, so its layers are ranked by their own error, on {on}.")
        notes += study.notes()
        agreements += study.agreements
    rows.sort(key=_rank)
    overall = pooled(agreements)
    return QuantizationHarm(
        rows=rows,
        notes=notes,
        top1_agreement=overall.top1_agreement if overall else None,
        kl_divergence=overall.kl_divergence if overall else None,
        worst_input=worst_inputs,
    )


def _rank(row: HarmRow) -> tuple[float, float, float]:
    """The most harmful layer comes first."""
    output_db = math.inf if row.output_snr_db is None else row.output_snr_db
    return -round(row.regained_db or 0.0, _RANKED_DECIMALS), output_db, row.local_snr_db


def _quantized_graphs(profile: Profile, record: Record, method: str | None) -> list[tuple[ReferenceGraph, GraphIndex]]:
    graphs = []
    for name, model in profile.models.items():
        member = f"{QUANTIZED_GRAPH}/{name}" if f"{QUANTIZED_GRAPH}/{name}" in record.graph_names else None
        index = GraphIndex(record.graph(member)) if member else model.source_graph
        if method in (None, name) and index and quantized_layers(index):
            graphs.append((ReferenceGraph(record, name, profile.extensions, member=member), index))
    if not graphs:
        cause = f"{method or 'its graph'} has no quantize or dequantize nodes"
        raise UsageError(record.name, cause, "Pass the record of the quantized export.")
    return graphs


def _all_inputs(profile: Profile, reference: ReferenceGraph, given: Any) -> tuple[list[Values], str]:
    """Return the inputs of each call of the method in order, and where they are from."""
    method = reference.method
    saved = read_saved(profile, Request(inputs=given))
    calls = saved.inputs or saved.folder
    bundle = profile.capture.bundle if saved.inputs is None else None
    numbers = [number for number, call in calls.by_number.items() if call.method in (None, method)] if calls else []
    if bundle:
        numbers = list(range(len(cases_of(bundle, method))))
    places = [RunPosition(number=run, process=0, index=run, ordinal=run, method=method) for run in numbers or [0]]
    source = input_sources(profile, {method: reference}, places, saved)[0]
    inputs = [source.inputs(place) for place in (places[:1] if source.is_guess else places)]
    return inputs, bundle.name if bundle else source.origin(places[0])


class _Study:
    def __init__(
        self, reference: ReferenceGraph, index: GraphIndex, float_record: Record | None, calls: Sequence[Values]
    ) -> None:
        self._reference = reference
        self._index = index
        self._layers = quantized_layers(index)
        self._switches = {node for layer in self._layers for node in layer.switches}
        self._board = Switchboard(reference, dict(self._float_weights(float_record)))
        self._quantized = self._board.run_all(calls, off=())
        self._float = self._board.run_all(calls, off=self._switches)
        results = {name: self._float[0][name] for name in reference.returned_names or reference.graph.output_names}
        self._outputs = [
            name for name, value in results.items() if torch.is_tensor(value) and value.is_floating_point()
        ]
        self.has_float_output = bool(self._outputs)
        self.output_db, self.worst_call = min(zip(self._snrs(self._quantized, self._outputs), count()))
        self.agreements = [
            logit_agreement(quantized[name], exact[name])
            for name in self._outputs
            if is_logits(reference.graph, name)
            for quantized, exact in zip(self._quantized, self._float, strict=True)
        ]

    def rows(self) -> list[HarmRow]:
        alone = {}
        for layer in progress.track(self._layers, "Quantizing each layer alone"):
            alone[layer] = self._output_db(self._float, layer, off=self._switches - set(layer.switches))
        noise = {layer: 10 ** (-max(level, _WORST_DB) / 10) for layer, level in alone.items()}
        total = sum(noise.values()) or 1.0
        return [self._row(layer, alone[layer], noise[layer] / total) for layer in self._layers]

    def notes(self) -> Iterator[str]:
        if agreement := pooled(self.agreements):
            yield f"Against the float model, {agreement_in_words(agreement)}."
        weights = [node for layer in self._layers for node in layer.weights]
        if unknown := len(weights) - len(self._board.float_weights):
            yield (
                f"The float weights of {unknown} of {len(weights)} layers are unknown, so there only activations are "
                "judged" + hint("; pass {float_etrecord}.", ".")
            )

    def _row(self, layer: QuantizedLayer, output_db: float, share_of_noise: float) -> HarmRow:
        place = self._index.layer(layer.head)
        judged = [node for node in layer.weights if node in self._board.float_weights]
        return HarmRow(
            method=self._reference.method,
            module=place.module,
            op=layer.head.op,
            source=place.source,
            regained_db=self._regained_db(layer, share_of_noise) if self.has_float_output else None,
            snr_db=self._inner_db(self._quantized, layer),
            local_snr_db=self._local_db(layer, layer.switches),
            weight_snr_db=self._local_db(layer, judged) if judged else None,
            activation_snr_db=self._local_db(layer, layer.activations) if layer.activations else None,
            clipped=max(map(self._clipped, layer.activations), default=None),
            output_snr_db=output_db if self.has_float_output else None,
        )

    def _regained_db(self, layer: QuantizedLayer, share_of_noise: float) -> float:
        if share_of_noise < _MEASURABLE_SHARE:
            return 10 * math.log10(1 / (1 - share_of_noise))
        spared = self._output_db(self._quantized, layer, off=layer.switches)
        return 0.0 if spared == self.output_db else spared - self.output_db

    def _float_weights(self, float_record: Record | None) -> Iterator[tuple[Node, torch.Tensor]]:
        """Yield the float weight behind each quantized one. Raise MismatchError for a float record of other weights."""
        given = [ReferenceGraph(float_record, self._reference.method)] if float_record else []
        matrices = matched = 0
        weights = [(layer, node) for layer in self._layers for node in layer.weights]
        for layer, node in weights:
            weight, step = stored_weight(node, self._reference)
            search = find_float_weight(layer.head, weight, step, given or [self._reference])
            if search.found is not None:
                yield node, search.found
            if weight.dim() < 2:  # A bias may have had anything folded into it.
                continue
            matrices += 1
            matched += search.found is not None
            if float_record and search.had_rivals and search.found is None:
                raise _not_the_float_model(float_record, f"the weights of {layer.head.module or layer.head.op} are")
        if float_record and matrices and not matched:
            raise _not_the_float_model(float_record, "the quantized weights are")

    def _output_db(self, base: Sequence[Values], layer: QuantizedLayer, *, off: Collection[Node]) -> float:
        return self._snr(self._board.run_again(base, layer.switches, off=off), self._outputs)

    def _local_db(self, layer: QuantizedLayer, on: Sequence[Node]) -> float:
        return self._inner_db(self._board.run_locally(self._float, layer, on), layer)

    def _inner_db(self, calls: Iterable[Values], layer: QuantizedLayer) -> float:
        pairs = zip(calls, self._float, strict=True)
        levels = (whole_snr_db(values[name], exact[name]) for values, exact in pairs for name in layer.results)
        return min(levels, default=math.inf)

    def _snr(self, calls: Iterable[Values], names: Collection[str]) -> float:
        return min(self._snrs(calls, names))

    def _snrs(self, calls: Iterable[Values], names: Collection[str]) -> Iterator[float]:
        """Yield, for each call, the SNR of the worst of these values."""
        for values, exact in zip(calls, self._float, strict=True):
            yield min((snr_db(values[name], exact[name]) for name in names), default=math.inf)

    def _clipped(self, node: Node) -> float:
        limits = torch.iinfo(self._quantized[0][node.outputs[0]].dtype)
        low, high = node.argument("quant_min"), node.argument("quant_max")
        sources = [(values, values[node.inputs[0]]) for values in self._quantized]
        steps = torch.cat([affine_of(node, values, source).to_steps(source).flatten() for values, source in sources])
        is_outside = (steps < (limits.min if low is None else low)) | (steps > (limits.max if high is None else high))
        return float(is_outside.float().mean())


def _not_the_float_model(record: Record, what: str) -> MismatchError:
    remedy = "Pass the record of the very model that was quantized, with the same checkpoint."
    return MismatchError(record.name, f"this is not the float model's record: {what} no rounding of its own", remedy)
