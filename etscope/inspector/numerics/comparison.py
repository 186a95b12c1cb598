"""Walk the graph beside one run's tensors.

Each node runs twice. `pure` values come from the reference alone. `local` values are the runtime's wherever it showed
them, so a node's local result is what it should have made of the runtime's own inputs. That result also settles which
tensor is whose where handle and op leave a choice: it is the node's place in the dataflow, put in numbers.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from etscope.etrecord.graph import Node
from etscope.inspector.numerics.metrics import Difference, compare
from etscope.inspector.numerics.observations import Observation
from etscope.inspector.numerics.reference import Reference, quantization_step
from etscope.inspector.numerics.scales import affine_of, is_quantizer
from etscope.inspector.numerics.thresholds import Thresholds, precision_of
from etscope.ops import kinds
from etscope.runtime.graph_runner import Unsupported, Values

Metrics = Mapping[str, Callable[[Any, Any], float]]
_SAME_DB = 90.0
_RESEMBLES_DB, _CLEAR_LEAD_DB = 6.0, 10.0
_SAMPLE_SIZE = 2000


@dataclass
class Check:
    observation: Observation
    name: str  # Of the graph's value.
    span: frozenset[Node]  # The nodes since the last observed values, which this check vouches for.
    fed_by: frozenset[str]  # The inputs and buffers that reach it with no observed value in between.
    local: Difference
    accumulated: Difference | None
    threshold: float | None  # None: judged in quantization steps.
    passed: bool
    non_finite: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    sample: tuple[list[float], list[float]] | None = None


class Comparison:
    def __init__(
        self,
        reference: Reference,
        observations: list[Observation],
        thresholds: Thresholds,
        metrics: Metrics,
        in_order: bool,
    ) -> None:
        """`in_order` says that the runtime ran the nodes in the graph's own order."""
        self._reference, self._thresholds, self._metrics, self._in_order = reference, thresholds, metrics, in_order
        self.checks: list[Check] = []
        self.sampled: str | None = None  # A value to keep a sample of, besides outputs and those that fail.
        self.failures: dict[Node, str] = {}
        self.unclaimed = dict.fromkeys(observations)
        self._offers: dict[str, list[Observation]] = defaultdict(list)
        self._rivals = Counter((each.kind, frozenset(each.candidates)) for each in observations)
        for observation in observations:
            for name in observation.candidates:
                self._offers[name].append(observation)

    def run(self, pure: Values, local: Values, unseen: set[str]) -> None:
        """Fills in `pure` and `local`, dropping each value after its last use."""
        graph = self._reference.graph
        spans: dict[str, frozenset[Node]] = {}
        sources = {name: frozenset([name]) for name in unseen}
        for node, dead in zip(graph.nodes, self._reference.dead, strict=True):
            span = frozenset([node]).union(*(spans.get(name, ()) for name in node.inputs))
            fed_by = frozenset[str]().union(*(sources.get(name, ()) for name in node.inputs))
            self._evaluate(node, pure, local)
            for name in node.outputs:
                spans[name], sources[name] = span, fed_by
                for kind in ("operator", "inner", "boundary", "result"):
                    offers = [
                        each for each in self._offers.get(name, ()) if each.kind == kind and each in self.unclaimed
                    ]
                    if offers and self._take(node, name, offers, pure, local, spans[name], sources[name]):
                        spans[name], sources[name] = frozenset(), frozenset()
            for name in dead:
                for values in (pure, local, spans, sources):
                    values.pop(name, None)

    def _evaluate(self, node: Node, pure: Values, local: Values) -> None:
        if node.operator in kinds.RANDOM or node.operator in kinds.UNINITIALISED:
            self.failures[node] = f"{node.op} has no one right answer"
            return
        shared = all(pure.get(name) is local.get(name) for name in node.inputs)
        for values in (local,) if shared else (local, pure):
            if all(name in values for name in node.inputs):
                try:
                    values.update(zip(node.outputs, self._reference.run_node(node, values), strict=False))
                except Unsupported as reason:
                    self.failures[node] = str(reason)
        if shared:
            pure.update((name, local[name]) for name in node.outputs if name in local)

    def _take(
        self,
        node: Node,
        name: str,
        offers: list[Observation],
        pure: Values,
        local: Values,
        span: frozenset[Node],
        fed_by: frozenset[str],
    ) -> bool:
        expected = local.get(name)
        if not isinstance(expected, torch.Tensor):
            if name not in local and len(offers) == 1 == len(offers[0].candidates) and not offers[0].orders:
                local[name] = pure[name] = offers[0].load()  # The reference cannot make it, but can go on from it.
                return True
            return False
        affine = affine_of(node, local, expected) if is_quantizer(node) else None

        def real(tensor: torch.Tensor, values: Values = local) -> torch.Tensor:
            if affine is None or tensor.is_floating_point():
                return tensor
            step, origin = affine if values is local else affine_of(node, values, tensor)
            return (tensor.float() - origin) * step

        wanted, step = real(expected), quantization_step(node, local)
        chosen = self._choose(
            offers, wanted, real, lambda offer, difference: self._judge(offer, difference, span, step)[1]
        )
        if chosen is None:
            return False
        observation, tensor, difference = chosen
        del self.unclaimed[observation]
        if (
            observation.kind in ("boundary", "result")
            and not span
            and difference.max_abs_error == 0
            and self._repeats(observation, name)
        ):
            return True
        check = Check(
            observation, name, span, fed_by, difference, None, *self._judge(observation, difference, span, step)
        )
        self.checks.append(check)
        if tensor is None:
            return False
        if name in pure and pure[name].shape == tensor.shape:
            self._add_accumulated(
                check, real(tensor), real(pure[name], pure), difference if pure[name] is expected else None
            )
        if affine and tensor.is_floating_point():
            tensor = (tensor / affine[0] + affine[1]).round()
        local[name] = tensor.to(expected.dtype)
        return True

    def _repeats(self, observation: Observation, name: str) -> bool:
        return (
            bool(self.checks)
            and self.checks[-1].name == name
            and self.checks[-1].observation.origin == observation.origin
        )

    def _choose(
        self, offers: list[Observation], wanted: torch.Tensor, real: Any, passes: Any
    ) -> tuple[Observation, torch.Tensor | None, Difference] | None:
        first = offers[0]
        paired = self._rivals[first.kind, frozenset(first.candidates)] == len(first.candidates) and all(
            each.candidates.keys() == first.candidates.keys() for each in offers
        )
        certain = first.kind == "result" or (
            paired and (len(first.candidates) == 1 or (self._in_order and first.kind == "operator"))
        )
        scored = []
        for offer in offers[:1] if certain else offers:
            if offer.twin and not any(
                compare(real(each), wanted).snr_db > _SAME_DB for each in _layouts(offer, offer.twin(), wanted)
            ):
                continue
            fits = [(compare(real(each), wanted), each) for each in _layouts(offer, offer.load(), wanted)]
            if fits:
                difference, tensor = max(fits, key=lambda fit: fit[0].snr_db)
                if certain or offer.twin or (passes(offer, difference) and difference.snr_db > _SAME_DB):
                    return offer, tensor, difference
                scored.append((offer, tensor, difference))
            elif certain and offer.kind in ("operator", "result"):
                return offer, None, Difference(math.inf, math.inf, math.inf, math.inf, -math.inf, math.nan)
        scored.sort(key=lambda each: -each[2].snr_db)
        if not scored:
            return None
        offer, _, difference = scored[0]
        lead = difference.snr_db - (scored[1][2].snr_db if len(scored) > 1 else -math.inf)
        # With as many tensors as nodes, each node has one, so a likeness is enough; otherwise it must agree.
        likely = paired and difference.snr_db > _RESEMBLES_DB and lead > _CLEAR_LEAD_DB
        last = (
            paired
            and len(offers) == 1
            and sum(name not in {check.name for check in self.checks} for name in offer.candidates) == 1
        )
        return scored[0] if likely or last or (passes(offer, difference) and lead > _CLEAR_LEAD_DB) else None

    def _judge(
        self, observation: Observation, difference: Difference, span: frozenset[Node], step: float | None
    ) -> tuple[float | None, bool]:
        quantizers = sum(map(is_quantizer, span))
        # A quantized result is right if it is within a step, as long as nothing before it was rounded too.
        if (
            step is not None
            and quantizers == 1
            and observation.precision is None
            and not self._thresholds.is_set("quantized")
        ):
            return None, difference.max_abs_error <= 1.01 * step
        types = self._reference.graph.types
        dtypes = (types[name].dtype for node in span for name in node.outputs if name in types)
        precision = observation.precision or precision_of(dtypes, quantizers > 0)
        threshold = self._thresholds.minimum(precision, 1000 if observation.twin or observation.far else len(span))
        return threshold, difference.snr_db >= threshold

    def _add_accumulated(
        self, check: Check, actual: torch.Tensor, reference: torch.Tensor, known: Difference | None
    ) -> None:
        check.accumulated = known or compare(actual, reference)
        check.metrics = {
            name: float(metric(actual.clone(), reference.clone())) for name, metric in self._metrics.items()
        }
        if check.accumulated.non_finite:
            check.non_finite = "nan" if actual.isnan().any() else "inf"
            check.passed = check.passed and (check.accumulated.reference_non_finite or bool(check.fed_by))
        if not check.passed or check.name in self._reference.graph.output_names or check.name == self.sampled:
            stride = max(1, actual.numel() // _SAMPLE_SIZE)
            check.sample = tuple(
                torch.real(each).reshape(-1)[::stride].double().tolist() for each in (reference, actual)
            )  # type: ignore[assignment]


def _layouts(observation: Observation, tensor: torch.Tensor, wanted: torch.Tensor) -> Iterator[torch.Tensor]:
    """The tensor in each layout that gives it the wanted shape. Sizes of 1, and flattened rows, do not count."""
    for each in (tensor, *(tensor.permute(order) for order in observation.orders if len(order) == tensor.dim())):
        squeezed = [[size for size in shape if size != 1] for shape in (each.shape, wanted.shape)]
        rows = each.numel() == wanted.numel() and each.dim() == 2 < wanted.dim() and each.shape[-1] == wanted.shape[-1]
        if squeezed[0] == squeezed[1] or rows:
            yield each.reshape(wanted.shape)
