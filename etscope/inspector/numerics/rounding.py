"""How far rounding alone can move a value: run the reference again, with every op's result nudged as a kernel might.

No fixed threshold suits every model. A normalisation of a constant image magnifies the last bit into the whole result,
and one flipped step in a quantized network flips many more after it.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from etscope.backends.events import Arithmetic
from etscope.etrecord.graph import Node
from etscope.inspector.numerics.reference import Reference, Span, State
from etscope.inspector.numerics.scales import affine_of, is_quantizer
from etscope.ops import kinds
from etscope.runtime.graph_runner import Unsupported, Values, last_uses

# Trials come in pairs with opposite nudges, so that one of them crosses any boundary that a value lies next to.
TRIALS = 8
# The typical relative error of one op. Half formats err by their last bit; float32 kernels approximate functions too.
_RELATIVE_ERROR = {torch.float64: 1e-6, torch.float32: 1e-6, torch.float16: 4e-4, torch.bfloat16: 3.2e-3}
_TERMS_PER_ERROR = 8  # A sum of n terms errs by about the root of n / 8 such errors, if it is kept in the same format.
_SMALL_WHOLE_NUMBERS = 256  # Every format holds these exactly, and they are often indices or counts.
_MASK = 6e4  # Kernels leave a mask's value as it is.


@dataclass(frozen=True)
class Rounding:
    """How differently two sound implementations round a quantized activation, in steps."""

    steps: float
    fuses_clamps: bool = False  # A clamp may take the result of the op before it unrounded, even if that is shown.


# Integer kernels round their biases and sums, and so flip a few results.
SAME_SCALES = Rounding(0.1)
# A device and its payload's replay have the same integers, and differ only where a value lies on a boundary.
SAME_PAYLOAD = Rounding(0.02)
# XNNPACK chooses a dynamic scale for each row where the graph has one for the tensor, so nothing rounds alike.
OTHER_SCALES = Rounding(0.35)
# QNN's HTP skips roundings between the ops that it fuses, and its own are not to the nearest step.
ROUNDED_ANEW = Rounding(0.35, fuses_clamps=True)


def of_backend(arithmetic: Arithmetic, *, has_own_scales: bool) -> Rounding:
    if arithmetic.rounds_anew:
        return ROUNDED_ANEW
    return OTHER_SCALES if has_own_scales else SAME_SCALES


def trials(
    reference: Reference, span: Span, roots: Values, wanted: Collection[str], rounding: Rounding
) -> Iterator[Values]:
    """The `wanted` values of each trial. A trial that the nudges send out of bounds is left out."""
    for trial in range(TRIALS):
        try:
            yield _Trial(trial, rounding).run(reference, span, roots, wanted)
        except (Unsupported, KeyError):
            continue


class RunTrials(Protocol):
    def __call__(self, wanted: Collection[str], rounding: Rounding) -> Iterator[Values]: ...


class SessionTrials:
    """Trials of whole runs. Each keeps a state of its own, since rounding builds up in a cache too."""

    def __init__(self, runs: Sequence[tuple[Reference, Values]], is_stateful: bool) -> None:
        self._runs = runs
        self._is_stateful = is_stateful
        self._latest: dict[tuple[int, Rounding], tuple[int, State, Values]] = {}

    def of_run(self, position: int, wanted: Collection[str], rounding: Rounding) -> Iterator[Values]:
        for trial in range(TRIALS):
            try:
                yield self._advance(trial, position, wanted, rounding)
            except (Unsupported, KeyError):
                continue

    def _advance(self, trial: int, position: int, wanted: Collection[str], rounding: Rounding) -> Values:
        done, state, values = self._latest.get((trial, rounding), (-1, {}, {}))
        if done > position or (done == position and not values.keys() >= set(wanted)):
            done, state = -1, {}
        first = done + 1 if self._is_stateful else max(position, done + 1)
        for reference, inputs in self._runs[first : position + 1]:
            kept = [*reference.graph.output_names, *wanted]
            values = _Trial(trial, rounding).run(reference, reference.whole, reference.start(inputs, state), kept)
            if self._is_stateful:
                state = state | reference.state_after(values)
        self._latest[trial, rounding] = position, state, values
        return values


class _Trial:
    def __init__(self, number: int, rounding: Rounding) -> None:
        self._random = torch.Generator().manual_seed(number // 2)
        self._sign = -1 if number % 2 else 1
        self._rounding = rounding

    def run(self, reference: Reference, span: Span, roots: Values, wanted: Collection[str]) -> Values:
        values = dict(roots)
        constants = reference.graph.constants
        dead = last_uses(((node.inputs, node.outputs) for node in span.nodes), wanted)
        for node, finished in zip(span.nodes, dead, strict=True):
            inputs = {name: values[name] for name in node.inputs}
            if constants.issuperset(node.outputs):
                results = reference.run_node(node, inputs)
            else:
                results = self._run_nudged(reference, node, inputs)
            values.update(zip(node.outputs, results, strict=False))
            for name in finished:
                values.pop(name, None)
        return {name: values[name] for name in wanted if name in values}

    def _run_nudged(self, reference: Reference, node: Node, inputs: Values) -> Sequence[object]:
        if is_quantizer(node):
            source = inputs[node.inputs[0]]
            step = affine_of(node, inputs, source).scale
            nudge = self._noise(source) * step * self._rounding.steps
            # Zero is a whole step, and the commonest value after a ReLU or padding.
            inputs[node.inputs[0]] = source + nudge.where(source != 0, 0).to(source.dtype)
            return reference.run_node(node, inputs)
        if self._rounding.fuses_clamps and _is_before_a_clamp(reference, node):
            (real,) = reference.run_node(node, inputs)
            return [real + self._noise(real) * affine_of(node, inputs, real).scale * self._rounding.steps]
        if node.operator in kinds.EXACT:
            return reference.run_node(node, inputs)
        if node.operator in kinds.SUMS:  # Terms may cancel, so a sum errs by their size and not by its own.
            varying = [name for name in inputs if name not in reference.graph.constants]
            inputs |= {name: self._nudged(inputs[name], 1) for name in varying}
        results = reference.run_node(node, inputs)
        errors = math.sqrt(max(_terms(node, inputs, results[0]) / _TERMS_PER_ERROR, 1)) if results else 1
        return [self._nudged(each, errors) for each in results]

    def _nudged(self, value: object, errors: float) -> object:
        if not isinstance(value, torch.Tensor) or value.dtype not in _RELATIVE_ERROR:
            return value
        size = value.abs()
        stays = (size >= _MASK) | ((size <= _SMALL_WHOLE_NUMBERS) & (value == value.round()))
        nudged = value * (1 + self._noise(value) * (_RELATIVE_ERROR[value.dtype] * errors))
        return value.where(stays, nudged.to(value.dtype))

    def _noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=self._random) * self._sign


def _is_before_a_clamp(reference: Reference, node: Node) -> bool:
    is_dequantizer = node.operator in kinds.DEQUANTIZE
    return is_dequantizer and any(user.operator in kinds.CLAMPS for user in reference.graph.users(node))


def _terms(node: Node, inputs: Values, result: object) -> float:
    """How many terms are added up for each element of the result."""
    tensors = [each for each in inputs.values() if isinstance(each, torch.Tensor) and each.dim()]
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
