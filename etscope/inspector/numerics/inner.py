"""Judge the tensors inside one run, each on the runtime's own inputs to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import torch

from etscope.accuracy.grading import against
from etscope.accuracy.levels import Thresholds, coarsest
from etscope.accuracy.measure import compare
from etscope.accuracy.rounding import SAME_PAYLOAD
from etscope.etrecord.layers import Layer
from etscope.etrecord.source_graph import SourceGraph
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics.checks import (
    Comparisons,
    Location,
    TensorCheck,
    bare_row,
    make_check,
    shared_layer,
    working_nodes,
)
from etscope.inspector.numerics.collect import Observation, ObservationKind
from etscope.inspector.numerics.match import GraphWalk, TensorPair
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Status
from etscope.inspector.numerics.runs import Run
from etscope.inspector.numerics.score import TensorCase, TensorJudgement, judge, of_grade
from etscope.inspector.numerics.trials import steps_of, trials

_CASES_KEPT = 8  # Each holds its tensors, and only the first failures can be causes.


@dataclass(frozen=True, kw_only=True)
class InnerChecker:
    run: Run
    request: Request
    thresholds: Thresholds
    model: MethodModel
    walk: GraphWalk

    def comparisons(self) -> list[Comparisons]:
        """Walk the graph, and return each tensor's comparisons in running order."""
        tensors = []
        failures = 0
        for pair in self.walk.pairs():
            keeps_case = failures < _CASES_KEPT
            if pair.observation.twin:
                tensors.append(self._delegate_output(pair))
            elif check := self._against_graph(pair):
                tensors.append(Comparisons(graph=check if keeps_case else replace(check, case=None)))
                failures += check.has_diverged
        tensors += self._unclaimed()
        return sorted(tensors, key=lambda comparisons: comparisons.deciding.row.instruction or 0)

    @property
    def _index(self) -> SourceGraph:
        assert self.model.source_graph is not None
        return self.model.source_graph

    def _against_graph(self, pair: TensorPair) -> TensorCheck | None:
        """Return None for a delegate's output that only repeats its last inner tensor."""
        observation = pair.observation
        if observation.kind is ObservationKind.BOUNDARY and not pair.span.nodes and pair.difference.max_abs_error == 0:
            return None
        case = self._case(pair)
        judgement = judge(case, self.thresholds)
        if judgement.is_tie and pair.pure is not None:  # Either choice is right, so follow the runtime's from here on.
            self.walk.pure[pair.name] = pair.actual.to(pair.pure.dtype)
        location = self._location(pair)
        working = working_nodes(self._index, pair.span.nodes)
        if judgement.status is Status.DIVERGED and any(map(self._index.was_dropped, working)):
            location = replace(location, layer=shared_layer(self._index, working))  # The error may be the pass's.
        return make_check(self.run, self.request, location, case, judgement, pair.pure)

    def _delegate_output(self, pair: TensorPair) -> Comparisons:
        """The delegate's replay was judged tensor by tensor, so the device's output need only equal the replay's."""
        reference, walk = self.run.reference, self.walk
        span = reference.span_of(pair.name, walk.seen_on_device)
        roots = walk.roots_of(span, walk.seen_on_device)

        @cache
        def from_graph() -> torch.Tensor | None:
            value = reference.try_span(span, roots(), [pair.name]).get(pair.name)
            return pair.affine.to_real(value) if pair.affine and value is not None else value

        def check(location: Location, case: TensorCase, judgement: TensorJudgement) -> TensorCheck:
            return make_check(self.run, self.request, location, case, judgement, pair.pure)

        replayed = pair.twin if pair.twin is not None else pair.expected
        case = replace(
            self._case(pair),
            expected=replayed,
            difference=compare(pair.actual, replayed),
            span=span,
            roots=roots,
            is_stretch=True,
            backend_precision=None,
            trials=lambda wanted: trials(reference, span, roots(), wanted, SAME_PAYLOAD),
            centre=from_graph,
        )
        judgement = judge(case, self.thresholds)
        if judgement.status is not Status.DIVERGED:
            # What the replay showed no tensor of, and how it hands its result over, are still to be checked.
            graph = self._against_graph(replace(pair, actual=replayed, difference=compare(replayed, pair.expected)))
            replay = check(self._location(pair), replace(case, span=pair.span), judgement)
            return Comparisons(graph=graph, replay=replay)

        departure = replace(check(self._delegate_location(pair.observation), case, judgement), is_departure=True)
        expected = from_graph()
        if expected is None:
            return Comparisons(replay=departure)
        whole = replace(case, expected=expected, difference=compare(pair.actual, expected), centre=None)
        judgement = judge(whole, self.thresholds)
        graph = check(self._location(replace(pair, span=span)), whole, judgement)
        return Comparisons(graph=graph, replay=departure, refutes_replay=judgement.status is Status.MATCH)

    def _case(self, pair: TensorPair) -> TensorCase:
        reference, observation, span = self.run.reference, pair.observation, pair.span
        roots = self.walk.roots_of(span, self.walk.seen)
        return TensorCase(
            reference=reference,
            name=pair.name,
            actual=pair.actual,
            expected=pair.expected,
            difference=pair.difference,
            span=span,
            affine=pair.affine,
            # If it rounds anew, not even one op is sure to be within a step.
            is_stretch=self._is_stretch(pair) or observation.arithmetic.rounds_anew,
            arithmetic=observation.arithmetic,
            backend_precision=observation.precision,
            roots=roots,
            trials=lambda wanted: trials(reference, span, roots(), wanted, steps_of(observation.arithmetic)),
        )

    def _is_stretch(self, pair: TensorPair) -> bool:
        """Whether its error may lie in any of several layers of a delegate that showed no tensors."""
        if pair.observation.kind is not ObservationKind.BOUNDARY:
            return False
        return len({node.handle for node in working_nodes(self._index, pair.span.nodes)}) > 1

    def _location(self, pair: TensorPair) -> Location:
        observation = pair.observation
        location = partial(
            Location, origin=observation.origin, output=observation.output, instruction=observation.instruction
        )
        if self._is_stretch(pair):
            return location(op="delegate", layer=shared_layer(self._index, working_nodes(self._index, pair.span.nodes)))
        node = observation.candidates[pair.name]
        return location(op=node.op, layer=self._index.layer(node))

    def _delegate_location(self, observation: Observation) -> Location:
        instruction = observation.instruction
        nodes = self._index.nodes(self.model.maps.handles.get(instruction, ()))
        layer = shared_layer(self._index, working_nodes(self._index, tuple(nodes)))
        return Location(
            op=self.model.maps.delegates[instruction].backend,
            origin=observation.origin,
            output=observation.output,
            instruction=instruction,
            layer=Layer(module=layer.module or None),
        )

    def _unclaimed(self) -> Iterator[Comparisons]:
        for observation in self.walk.unclaimed:
            if observation.twin:
                yield from self._unplaced_output(observation, observation.twin())
                continue
            nodes = list(observation.candidates.values())
            location = Location(
                op=nodes[0].op,
                origin=observation.origin,
                output=observation.output,
                instruction=observation.instruction,
                layer=shared_layer(self._index, nodes),
            )
            yield Comparisons(graph=TensorCheck(row=bare_row(self.run, location, Status.UNMATCHED), nodes=tuple(nodes)))

    def _unplaced_output(self, observation: Observation, replayed: torch.Tensor) -> Iterator[Comparisons]:
        """A delegate's output that is none of the graph's values can still be compared with its replay."""
        reference = self.run.reference
        difference = compare(observation.load(), replayed.float())  # XNNPACK's integers stand for real numbers.
        precision = coarsest([reference.precision_of(reference.whole), observation.precision])
        judgement = of_grade(against(difference, self.thresholds.for_one_op(precision)), difference)
        if judgement.status is Status.DIVERGED:
            row = bare_row(self.run, self._delegate_location(observation), judgement.status, judgement.problem)
            row = replace(row, local_snr_db=difference.snr_db, threshold_db=judgement.threshold_db)
            yield Comparisons(replay=TensorCheck(row=row, is_departure=True))
