"""Judge the tensors inside one run, each on the runtime's own inputs to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import torch

from etscope.etrecord.layers import Layer
from etscope.etrecord.source_graph import SourceGraph
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics import rounding
from etscope.inspector.numerics.checks import Check, Spot, bare_row, make_check, shared_layer, working_nodes
from etscope.inspector.numerics.collect import Kind, Observation
from etscope.inspector.numerics.match import Pair, Walk
from etscope.inspector.numerics.metrics import compare
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Origin, Status
from etscope.inspector.numerics.runs import Run
from etscope.inspector.numerics.score import Case, judge
from etscope.inspector.numerics.thresholds import Thresholds, coarsest

_CASES_KEPT = 8  # Each holds its tensors, and only the first failures can be causes.


@dataclass(frozen=True, kw_only=True)
class InnerChecker:
    run: Run
    request: Request
    thresholds: Thresholds
    model: MethodModel
    walk: Walk

    def checks(self) -> list[Check]:
        """In running order. This walks the graph."""
        found: list[Check] = []
        failures = 0
        for pair in self.walk.pairs():
            check = self._against_payload(pair, found) if pair.observation.twin else self._against_graph(pair)
            if check is None:
                continue
            failures += check.has_diverged
            found.append(check if failures <= _CASES_KEPT else replace(check, case=None))
        found += self._unclaimed()
        departed = {check.row.instruction for check in found if check.is_departure}
        kept = [check for check in found if check.row.instruction not in departed or check.row.origin is Origin.DEVICE]
        return sorted(kept, key=lambda check: check.row.instruction or 0)

    @property
    def _index(self) -> SourceGraph:
        assert self.model.source_graph is not None
        return self.model.source_graph

    def _against_graph(self, pair: Pair) -> Check | None:
        """None for a delegate's output that only repeats its last inner tensor."""
        observation = pair.observation
        if observation.kind is Kind.BOUNDARY and not pair.span.nodes and pair.difference.max_abs_error == 0:
            return None
        case = self._case(pair)
        verdict = judge(case, self.thresholds)
        if verdict.is_tie and pair.pure is not None:  # Either choice is right, so follow the runtime's from here on.
            self.walk.pure[pair.name] = pair.actual.to(pair.pure.dtype)
        spot = self._spot(pair)
        working = working_nodes(self._index, pair.span.nodes)
        if verdict.status is Status.DIVERGED and any(map(self._index.was_dropped, working)):
            spot = replace(spot, layer=shared_layer(self._index, working))  # The error may be the pass's.
        return make_check(self.run, self.request, spot, case, verdict, pair.pure)

    def _against_payload(self, pair: Pair, earlier: list[Check]) -> Check:
        """A delegate's output on the device. Its replay was judged tensor by tensor, so it need only equal that."""
        reference, walk = self.run.reference, self.walk
        span = reference.span_of(pair.name, walk.seen_on_device)
        roots = walk.roots_of(span, walk.seen_on_device)

        def from_graph() -> torch.Tensor | None:
            value = reference.run_span(span, roots(), [pair.name]).get(pair.name)
            return pair.affine.to_real(value) if pair.affine and value is not None else value

        replayed = pair.twin if pair.twin is not None else pair.expected
        case = replace(
            self._case(pair),
            expected=replayed,
            difference=compare(pair.actual, replayed),
            span=span,
            roots=roots,
            is_stretch=True,
            backend_precision=None,
            trials=lambda wanted: rounding.trials(reference, span, roots(), wanted, rounding.SAME_PAYLOAD),
            centre=from_graph,
        )
        verdict = judge(case, self.thresholds)
        if verdict.status is not Status.DIVERGED:
            # What the replay showed no tensor of is still to be compared with the graph.
            of_replay = replace(pair, actual=replayed, difference=compare(replayed, pair.expected))
            own = self._against_graph(of_replay) if pair.span.nodes else None
            if own and own.has_diverged:
                return own
            return make_check(
                self.run, self.request, self._spot(pair), replace(case, span=pair.span), verdict, pair.pure
            )

        expected = from_graph()
        if expected is not None and self._agrees_with_graph(case, expected):
            # It is the replay that is wrong.
            earlier[:] = [each for each in earlier if each.row.instruction != pair.observation.instruction]
            whole = replace(pair, expected=expected, difference=compare(pair.actual, expected), span=span)
            case = replace(self._case(whole), roots=roots, is_stretch=True)
            return make_check(self.run, self.request, self._spot(whole), case, judge(case, self.thresholds), pair.pure)
        check = make_check(self.run, self.request, self._delegate_spot(pair.observation), case, verdict, pair.pure)
        # A payload that is wrong already may be read otherwise by the device, whose kernel is then not to blame.
        is_sound = not any(each.has_diverged and each.row.instruction == check.row.instruction for each in earlier)
        return replace(check, is_departure=is_sound)

    def _agrees_with_graph(self, case: Case, expected: torch.Tensor) -> bool:
        """As closely as it should have with its payload."""
        against_graph = replace(case, expected=expected, difference=compare(case.actual, expected), centre=None)
        return judge(against_graph, self.thresholds).status is Status.MATCH

    def _case(self, pair: Pair) -> Case:
        reference, observation, span = self.run.reference, pair.observation, pair.span
        roots = self.walk.roots_of(span, self.walk.seen)
        has_own_scales = observation.kind is not Kind.OPERATOR and reference.quantizes_dynamically(span)
        how = rounding.of_backend(observation.arithmetic, has_own_scales=has_own_scales)
        return Case(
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
            trials=lambda wanted: rounding.trials(reference, span, roots(), wanted, how),
        )

    def _is_stretch(self, pair: Pair) -> bool:
        """Whether its error may lie in any of several layers of a delegate that showed no tensors."""
        if pair.observation.kind is not Kind.BOUNDARY:
            return False
        return len({node.handle for node in working_nodes(self._index, pair.span.nodes)}) > 1

    def _spot(self, pair: Pair) -> Spot:
        observation = pair.observation
        spot = partial(Spot, origin=observation.origin, output=observation.output, instruction=observation.instruction)
        if self._is_stretch(pair):
            return spot(op="delegate", layer=shared_layer(self._index, working_nodes(self._index, pair.span.nodes)))
        node = observation.candidates[pair.name]
        return spot(op=node.op, layer=self._index.layer(node))

    def _delegate_spot(self, observation: Observation) -> Spot:
        instruction = observation.instruction
        nodes = self._index.nodes(self.model.maps.handles.get(instruction, ()))
        layer = shared_layer(self._index, working_nodes(self._index, tuple(nodes)))
        return Spot(
            op=self.model.maps.delegates[instruction].backend,
            origin=observation.origin,
            output=observation.output,
            instruction=instruction,
            layer=Layer(module=layer.module or None),
        )

    def _unclaimed(self) -> Iterator[Check]:
        for observation in self.walk.unclaimed:
            if observation.twin:
                yield from self._unplaced_output(observation)
                continue
            nodes = list(observation.candidates.values())
            spot = Spot(
                op=nodes[0].op,
                origin=observation.origin,
                output=observation.output,
                instruction=observation.instruction,
                layer=shared_layer(self._index, nodes),
            )
            yield Check(row=bare_row(self.run, spot, Status.UNMATCHED), nodes=tuple(nodes))

    def _unplaced_output(self, observation: Observation) -> Iterator[Check]:
        """A delegate's output that is none of the graph's values can still be compared with its replay."""
        assert observation.twin is not None
        reference = self.run.reference
        difference = compare(observation.load(), observation.twin())
        threshold = self.thresholds.for_one_op(
            coarsest([reference.precision_of(reference.whole), observation.precision])
        )
        if difference.snr_db < threshold:
            problem = f"Its output has an SNR of {difference.snr_db:.1f} dB, and should reach {threshold:.0f}."
            row = bare_row(self.run, self._delegate_spot(observation), Status.DIVERGED, problem)
            row = replace(row, local_snr_db=difference.snr_db, threshold_db=threshold)
            yield Check(row=row, is_departure=True)
