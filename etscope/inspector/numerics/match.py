"""Walk the graph beside one run's tensors, and pair each tensor with a value.

Each node runs twice. `pure` values come from the reference alone. `local` values are the runtime's wherever it showed
them, so a node's local result is what it should have made of the runtime's own inputs. If several captured tensors
could be a node's, the one closest to that result is taken.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch

from etscope.accuracy.levels import LEVELS, Precision, coarsest
from etscope.accuracy.measure import INCOMPARABLE, Difference, compare
from etscope.etrecord.graph import Node
from etscope.inspector.numerics.collect import Observation, ObservationKind, RunObservations
from etscope.inspector.numerics.reference import NodeSpan, ReferenceGraph
from etscope.inspector.numerics.replay import Lazy
from etscope.inspector.numerics.result import TensorOrigin
from etscope.inspector.numerics.scales import Affine, affine_of, is_quantizer, quantizer_behind
from etscope.ops import kinds
from etscope.runtime.graph_runner import Unsupported, Values
from etscope.support.garbage import return_free_memory

_SAME_DB = 90.0  # No other tensor comes so close by chance.
_RESEMBLES_DB = 6.0  # Unrelated tensors of one scale are at about -3.
_CLEAR_LEAD_DB = 10.0
_MISREAD_DB = 30.0  # Sound int8 reaches this, and another image does not.
_CHANNELS_LAST = (0, 2, 3, 1)
_BYTES_BETWEEN_TRIMS = 32 << 20


@dataclass(frozen=True, kw_only=True)
class TensorPair:
    """A tensor and the graph's value that it is. Quantized ones are given as the real numbers that they stand for."""

    observation: Observation
    name: str
    actual: torch.Tensor  # Laid out as in the graph, if it can be.
    expected: torch.Tensor  # From the runtime's own inputs to this span.
    pure: torch.Tensor | None  # From the reference alone; None after a node that it cannot compute.
    difference: Difference  # From `expected`.
    span: NodeSpan  # The nodes since the last tensors, which this one vouches for.
    affine: Affine | None
    twin: torch.Tensor | None  # The observation's, laid out like `actual`.


@dataclass(frozen=True)
class _Fit:
    observation: Observation
    order: tuple[int, ...] | None
    difference: Difference


class GraphWalk:
    def __init__(
        self, reference: ReferenceGraph, collected: RunObservations, pure: Values, local: Values, in_order: bool
    ) -> None:
        """`in_order` says that the runtime ran the nodes in the graph's own order."""
        observations = collected.observations
        self.reference = reference
        self._debug_buffer = collected.debug_buffer
        self._bytes_since_trim = 0
        self.pure = {name: value for name, value in pure.items() if value is not None}
        self.local = {name: value for name, value in local.items() if value is not None}
        self.failures: dict[Node, str] = {}
        self.unclaimed = dict.fromkeys(observations)
        self.seen: dict[str, Lazy] = {}  # The runtime's values, in the graph's layout and types.
        self.seen_on_device: dict[str, Lazy] = {}
        self._start = dict(self.local)
        self._in_order = in_order
        self._offers: dict[str, list[Observation]] = defaultdict(list)
        self._rivals = Counter((observation.kind, frozenset(observation.candidates)) for observation in observations)
        for observation in observations:
            for name in observation.candidates:
                self._offers[name].append(observation)

    def pairs(self) -> Iterator[TensorPair]:
        """Yield the pairs. This fills in `pure` and `local` on the way, and drops each value after its last use."""
        for node, dead in zip(self.reference.graph.nodes, self.reference.dead, strict=True):
            self._evaluate(node)
            for name in node.outputs:
                self._count(self.local.get(name))
                yield from self._pairs_of(node, name)
            for name in dead:
                self.pure.pop(name, None)
                self.local.pop(name, None)

    def roots_of(self, span: NodeSpan, seen: dict[str, Lazy]) -> Callable[[], Values]:
        """Return a function that reads the values that the span starts from, as they are now."""
        loads = {name: seen[name] for name in span.roots if name in seen}
        return lambda: {name: loads[name]() if name in loads else self._start.get(name) for name in span.roots}

    def affine_of(self, name: str, values: Values) -> Affine | None:
        """Return the value's scale and zero point, if it is a quantized tensor's integers."""
        graph, tensor = self.reference.graph, values.get(name)
        if not isinstance(tensor, torch.Tensor) or tensor.is_floating_point():
            return None
        node = graph.producers.get(name)
        if node and is_quantizer(node) and values.keys() >= set(node.inputs):
            return affine_of(node, values, tensor)
        behind = quantizer_behind(graph, name)
        return affine_of(behind, values, tensor) if behind else None

    def _count(self, value: object) -> None:
        """Count a tensor that was made or read. Every so many bytes, give free memory back to the system."""
        self._bytes_since_trim += value.nbytes if isinstance(value, torch.Tensor) else 0
        if self._bytes_since_trim > _BYTES_BETWEEN_TRIMS:
            self._bytes_since_trim = 0
            return_free_memory()
            if self._debug_buffer:
                self._debug_buffer.release_pages()

    def _evaluate(self, node: Node) -> None:
        if node.operator in kinds.RANDOM:
            self.failures[node] = f"{node.op} has no one right answer"
            return
        if all(self.pure.get(name) is self.local.get(name) for name in node.inputs):
            results = self._run(node, self.local)
            self.local |= results
            self.pure |= results
        else:
            self.local |= self._run(node, self.local)
            self.pure |= self._run(node, self.pure)

    def _run(self, node: Node, values: Values) -> Values:
        if not all(name in values for name in node.inputs):
            return {}
        try:
            results = self.reference.run_node(node, values)
        except Unsupported as reason:
            self.failures[node] = str(reason)
            return {}
        if node.operator in kinds.UNINITIALISED:
            results = [result.zero_() for result in results]
        return dict(zip(node.outputs, results, strict=False))

    def _pairs_of(self, node: Node, name: str) -> Iterator[TensorPair]:
        for kind in ObservationKind:
            offers = [offer for offer in self._offers.get(name, ()) if offer.kind is kind and offer in self.unclaimed]
            if not offers:
                continue
            if name not in self.local:
                self._go_on_from(offers, name)
            elif node.operator in kinds.UNINITIALISED:
                del self.unclaimed[offers[0]]
            elif isinstance(self.local[name], torch.Tensor):
                yield from self._take(offers, name)

    def _go_on_from(self, offers: list[Observation], name: str) -> None:
        """The reference cannot make this value, but can check what follows it if the runtime's is certain."""
        offer = offers[0]
        if len(offers) == 1 and len(offer.candidates) == 1 and not offer.orders:
            self._adopt(name, offer.load, offer.origin)
            del self.unclaimed[offer]

    def _take(self, offers: list[Observation], name: str) -> Iterator[TensorPair]:
        computed = self.local[name]
        affine = self.affine_of(name, self.local)
        expected = _real(computed, affine)
        span = self.reference.span_of(name, self.seen)
        fit = self._choose(offers, expected, affine, span)
        if fit is None:
            return
        del self.unclaimed[fit.observation]
        tensor = fit.observation.load()
        twin = fit.observation.twin() if fit.observation.twin else None
        if fit.order is not None:
            tensor = tensor.permute(fit.order).reshape(computed.shape)
            twin = _laid_out_twin(twin, fit.order, computed, affine)
        pure = self.pure.get(name)
        if pure is not None:
            pure = expected if pure is computed else _real(pure, self.affine_of(name, self.pure))
        yield TensorPair(
            observation=fit.observation,
            name=name,
            actual=_real(tensor, affine),
            expected=expected,
            pure=pure,
            difference=fit.difference,
            span=span,
            affine=affine,
            twin=twin,
        )
        if fit.order is not None:
            load = partial(_as_in_graph, fit.observation.load, fit.order, computed.shape, computed.dtype, affine)
            self._adopt(name, load, fit.observation.origin)

    def _adopt(self, name: str, load: Lazy, origin: TensorOrigin) -> None:
        self.local[name] = load()
        self.seen[name] = load
        if origin is TensorOrigin.DEVICE:
            self.seen_on_device[name] = load

    def _choose(
        self, offers: list[Observation], expected: torch.Tensor, affine: Affine | None, span: NodeSpan
    ) -> _Fit | None:
        first = offers[0]
        # With as many tensors as nodes, each node has one.
        one_each = self._rivals[first.kind, frozenset(first.candidates)] == len(first.candidates) and all(
            offer.candidates.keys() == first.candidates.keys() for offer in offers
        )
        if one_each and (len(first.candidates) == 1 or (self._in_order and first.kind is ObservationKind.OPERATOR)):
            fit = _best_fit(first, first.load(), expected, affine)
            if fit is None and first.kind is ObservationKind.OPERATOR:
                return _Fit(first, None, INCOMPARABLE)
            return fit
        fits = []
        for offer in offers:
            self._count(expected)
            fit = _best_fit(offer, offer.load(), expected, affine)
            if fit is None:
                continue
            is_same = fit.difference.snr_db > _SAME_DB
            if is_same or _twin_is(offer, expected, affine) or _is_misread(offer, expected, affine):
                return fit
            fits.append(fit)
        return self._likeliest(fits, span, one_each)

    def _likeliest(self, fits: list[_Fit], span: NodeSpan, one_each: bool) -> _Fit | None:
        if not fits:
            return None
        best, *others = sorted(fits, key=lambda fit: -fit.difference.snr_db)
        if one_each and not others and sum(name not in self.seen for name in best.observation.candidates) == 1:
            return best
        lead = best.difference.snr_db - (others[0].difference.snr_db if others else -math.inf)
        arithmetic = best.observation.arithmetic
        half = Precision.HALF if arithmetic.is_half or arithmetic.may_be_half else None
        precision = coarsest([self.reference.precision_of(span), best.observation.precision, half])
        needed = _RESEMBLES_DB if one_each else LEVELS[precision].one_op
        return best if best.difference.snr_db > needed and lead > _CLEAR_LEAD_DB else None


def _real(tensor: torch.Tensor, affine: Affine | None) -> torch.Tensor:
    return affine.to_real(tensor) if affine else tensor


def _laid_out_twin(
    twin: torch.Tensor | None, order: tuple[int, ...], like: torch.Tensor, affine: Affine | None
) -> torch.Tensor | None:
    if twin is None or twin.numel() != like.numel() or twin.dim() != len(order):
        return None
    return _real(twin.permute(order).reshape(like.shape), affine)


def _as_in_graph(
    load: Lazy, order: tuple[int, ...], shape: torch.Size, dtype: torch.dtype, affine: Affine | None
) -> torch.Tensor:
    tensor = load().permute(order).reshape(shape)
    return (affine.to_steps(tensor) if affine else tensor).to(dtype).contiguous()


def _twin_is(offer: Observation, expected: torch.Tensor, affine: Affine | None) -> bool:
    """A delegate's output is this value if the same output of its replay is, however wrong the device's may be."""
    fit = _best_fit(offer, offer.twin(), expected, affine) if offer.twin else None
    return fit is not None and fit.difference.snr_db > _SAME_DB


def _is_misread(offer: Observation, expected: torch.Tensor, affine: Affine | None) -> bool:
    """Whether a delegate hands over this very image with its channels last, under the plain order's sizes."""
    if offer.kind is not ObservationKind.BOUNDARY or expected.dim() != len(_CHANNELS_LAST):
        return False
    tensor = _real(offer.load(), affine)
    return tensor.shape == expected.shape and compare(read_as(tensor, _CHANNELS_LAST), expected).snr_db > _MISREAD_DB


def read_as(tensor: torch.Tensor, order: tuple[int, ...]) -> torch.Tensor:
    """Return what a tensor's bytes stand for if they lie with its dimensions in this order."""
    back = sorted(range(len(order)), key=order.__getitem__)
    return tensor.reshape([tensor.shape[axis] for axis in order]).permute(back).contiguous()


def _best_fit(offer: Observation, tensor: torch.Tensor, expected: torch.Tensor, affine: Affine | None) -> _Fit | None:
    if (
        offer.kind is ObservationKind.INNER
        and not affine
        and expected.is_floating_point()
        and not tensor.is_floating_point()
    ):
        return None  # Quantized, by a scale that the graph does not have.
    orders = [tuple(range(tensor.dim())), *(order for order in offer.orders if len(order) == tensor.dim())]
    fits = [
        _Fit(offer, order, compare(_real(tensor.permute(order).reshape(expected.shape), affine), expected))
        for order in orders
        if _has_shape(tensor.permute(order), expected)
    ]
    return max(fits, key=lambda fit: fit.difference.snr_db, default=None)


def _has_shape(tensor: torch.Tensor, expected: torch.Tensor) -> bool:
    """Sizes of 1 do not count, and backends flatten a matrix product's rows."""
    if [size for size in tensor.shape if size != 1] == [size for size in expected.shape if size != 1]:
        return True
    is_flattened = tensor.dim() == 2 and expected.dim() > 2 and tensor.shape[-1] == expected.shape[-1]
    return is_flattened and tensor.numel() == expected.numel()
