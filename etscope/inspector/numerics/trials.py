"""Trials of the record's graph: runs with every op's result nudged as `accuracy.rounding` says."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Protocol

import torch

from etscope.accuracy.rounding import ROUNDED_ANEW, SAME_SCALES, TRIALS, Nudger
from etscope.backends.events import Arithmetic
from etscope.etrecord.graph import Node
from etscope.inspector.numerics.reference import NodeSpan, ReferenceGraph, State
from etscope.inspector.numerics.scales import affine_of, is_quantizer
from etscope.ops import kinds
from etscope.runtime.graph_runner import Unsupported, Values


def steps_of(arithmetic: Arithmetic) -> float:
    return ROUNDED_ANEW if arithmetic.rounds_anew else SAME_SCALES


def trials(
    reference: ReferenceGraph, span: NodeSpan, roots: Values, wanted: Collection[str], steps: float
) -> Iterator[Values]:
    """Yield the `wanted` values of each trial. A trial that the nudges send out of bounds is left out."""
    for trial in range(TRIALS):
        try:
            yield _RoundingTrial(trial, steps).run(reference, span, roots, wanted)
        except (Unsupported, KeyError):
            continue


class RunTrials(Protocol):
    def __call__(self, wanted: Collection[str], steps: float) -> Iterator[Values]: ...


class SessionTrials:
    """Trials of whole runs. Each keeps a state of its own, since rounding builds up in a cache too."""

    def __init__(self, runs: Sequence[tuple[ReferenceGraph, Values]], is_stateful: bool) -> None:
        self._runs = runs
        self._is_stateful = is_stateful
        self._latest: dict[tuple[int, float], tuple[int, State, Values]] = {}

    def of_run(self, position: int, wanted: Collection[str], steps: float) -> Iterator[Values]:
        for trial in range(TRIALS):
            try:
                yield self._advance(trial, position, wanted, steps)
            except (Unsupported, KeyError):
                continue

    def _advance(self, trial: int, position: int, wanted: Collection[str], steps: float) -> Values:
        done, state, values = self._latest.get((trial, steps), (-1, {}, {}))
        if done > position or (done == position and not values.keys() >= set(wanted)):
            done, state = -1, {}
        first = done + 1 if self._is_stateful else max(position, done + 1)
        for reference, inputs in self._runs[first : position + 1]:
            kept = [*reference.graph.output_names, *wanted]
            values = _RoundingTrial(trial, steps).run(reference, reference.whole, reference.start(inputs, state), kept)
            if self._is_stateful:
                state = state | reference.state_after(values)
        self._latest[trial, steps] = position, state, values
        return values


class _RoundingTrial:
    def __init__(self, number: int, steps: float) -> None:
        self._nudger = Nudger(number)
        self._steps = steps

    def run(self, reference: ReferenceGraph, span: NodeSpan, roots: Values, wanted: Collection[str]) -> Values:
        return reference.run_span(span, roots, wanted, partial(self._run_nudged, reference))

    def _run_nudged(self, reference: ReferenceGraph, node: Node, values: Values) -> Sequence[object]:
        inputs = {name: values[name] for name in node.inputs}
        if reference.graph.constants.issuperset(node.outputs):
            return reference.run_node(node, inputs)
        if is_quantizer(node):
            source = inputs[node.inputs[0]]
            step = affine_of(node, inputs, source).scale
            inputs[node.inputs[0]] = self._nudger.before_quantizing(source, step, self._steps)
            return reference.run_node(node, inputs)
        if self._steps == ROUNDED_ANEW and _is_before_a_clamp(reference, node):
            (real,) = reference.run_node(node, inputs)  # A fused clamp takes it unrounded, even if that is shown.
            return [real + self._nudger.noise(real) * affine_of(node, inputs, real).scale * self._steps]
        if node.operator in kinds.EXACT:
            return reference.run_node(node, inputs)
        if node.operator in kinds.SUMS:  # Terms may cancel, so a sum errs by their size and not by its own.
            varying = [name for name in inputs if name not in reference.graph.constants]
            inputs |= {name: self._nudger.result(inputs[name]) for name in varying}
        results = reference.run_node(node, inputs)
        if node.operator in kinds.ADD_TO_ONE:
            results = [self._nudger.beside_one(results[0])]
        terms = _terms(node, inputs, results[0]) if results else 1
        return [self._nudger.result(result, terms) for result in results]


def _is_before_a_clamp(reference: ReferenceGraph, node: Node) -> bool:
    is_dequantizer = node.operator in kinds.DEQUANTIZE
    return is_dequantizer and any(user.operator in kinds.CLAMPS for user in reference.graph.users(node))


def _terms(node: Node, inputs: Values, result: object) -> float:
    """Count the terms that are added up for each element of the result."""
    tensors = [value for value in inputs.values() if isinstance(value, torch.Tensor) and value.dim()]
    if node.operator not in kinds.SUMS or not tensors or not isinstance(result, torch.Tensor) or not result.numel():
        return 1
    if node.operator in kinds.CONVOLUTIONS:
        weight = tensors[1] if len(tensors) > 1 else tensors[0]
        return weight[0].numel()
    if node.operator in kinds.BIAS_FIRST and len(tensors) > 1:
        return tensors[1].shape[-1]
    if node.operator in kinds.MATRIX_PRODUCTS or tensors[0].numel() == result.numel():
        return tensors[0].shape[-1]
    return tensors[0].numel() / result.numel()
