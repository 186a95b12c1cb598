"""A tensor's comparisons, with the graph and with the program's replay, and which of them decides."""

from dataclasses import asdict, dataclass, replace
from typing import Any, cast

import torch

from etscope.accuracy.measure import as_array, compare
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.numerics.logits import is_logits, logit_agreement
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import ElementSample, NumericsRow, Status, TensorOrigin
from etscope.inspector.numerics.runs import Run
from etscope.inspector.numerics.score import TensorCase, TensorJudgement

_SAMPLE_SIZE = 2000  # Points in a plot.
ACCUMULATED = ("max_abs_error", "snr_db", "score_db", "mean_abs_error", "mse", "l1", "cosine")


@dataclass(frozen=True, kw_only=True)
class Location:
    """Where a tensor was seen."""

    op: str
    origin: TensorOrigin
    output: int
    instruction: int | None = None
    layer: Layer = Layer()


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorCheck:
    """One comparison. Its row is what the result shows, unless the run's diagnosis puts the blame elsewhere."""

    row: NumericsRow
    nodes: tuple[Node, ...] = ()  # Those that it vouches for.
    roots: frozenset[str] = frozenset()  # The inputs, buffers and weights that reach it with no tensor in between.
    case: TensorCase | None = None  # Kept if it diverged, to find the cause with.
    is_departure: bool = False  # A delegate on the device did not do what its payload says.

    @property
    def has_diverged(self) -> bool:
        return self.row.status is Status.DIVERGED


@dataclass(frozen=True, kw_only=True)
class Comparisons:
    """All that is known of one tensor. It has at least one of the two checks."""

    graph: TensorCheck | None = None
    replay: TensorCheck | None = None  # Against the same tensor of the program on the reference runtime.
    refutes_replay: bool = False  # It is as close to the graph's as it should have been to the replay's.

    @property
    def deciding(self) -> TensorCheck:
        """The check that decides. The replay rounds as the device does, so it wins unless the graph finds a fault."""
        if self.graph is None or self.replay is None:
            return cast(TensorCheck, self.graph or self.replay)
        by_graph, by_replay = self.graph.row.status, self.replay.row.status
        if by_replay is Status.DIVERGED:
            return self.graph if self.refutes_replay else self.replay
        return self.replay if by_replay is Status.MATCH and by_graph is not Status.DIVERGED else self.graph


def bare_row(run: Run, location: Location, status: Status, problem: str | None = None) -> NumericsRow:
    return NumericsRow(
        method=run.reference.method,
        run=run.number,
        instruction=location.instruction,
        module=location.layer.module,
        op=location.op,
        source=location.layer.source,
        output=location.output,
        origin=location.origin,
        status=status,
        problem=problem,
    )


def make_check(
    run: Run, request: Request, location: Location, case: TensorCase, judgement: TensorJudgement, pure: Any
) -> TensorCheck:
    """`pure` is the value from the reference alone, or None if there is none."""
    graph = run.reference.graph
    row = replace(
        bare_row(run, location, judgement.status, judgement.problem),
        node=case.name,
        local_snr_db=case.difference.snr_db,
        threshold_db=judgement.threshold_db,
        is_suspect=judgement.is_suspect,
        is_near_zero=judgement.is_near_zero,
        non_finite=_non_finite(case),
        reference_is_finite=not case.difference.reference_non_finite,
        is_output=case.name in run.reference.returned_names,
    )
    if pure is not None and pure.shape == case.actual.shape:
        accumulated = case.difference if pure is case.expected else compare(case.actual, pure)
        is_sampled = row.is_output or row.status is Status.DIVERGED or case.name == request.sampled
        row = replace(
            row,
            **{name: getattr(accumulated, name) for name in ACCUMULATED},
            reference_is_finite=not accumulated.reference_non_finite,
            metrics=request.metrics_of(case.actual, pure),
            sample=ElementSample(reference=_sample(pure), runtime=_sample(case.actual)) if is_sampled else None,
        )
    if row.is_output and row.snr_db is not None and case.actual.numel() and is_logits(graph, case.name):
        row = replace(row, **asdict(logit_agreement(case.actual, pure)))
    return TensorCheck(
        row=row,
        nodes=case.span.nodes,
        roots=case.span.roots - graph.producers.keys(),
        case=case if row.status is Status.DIVERGED else None,
    )


def working_nodes(index: GraphIndex, nodes: tuple[Node, ...]) -> list[Node]:
    """Drop the nodes that quantize, or that only prepare weights."""
    constants = index.graph.constants
    return [node for node in nodes if not node.is_quantization and not constants.issuperset(node.outputs)]


def shared_layer(index: GraphIndex, nodes: list[Node]) -> Layer:
    """Return the innermost module that holds all the nodes."""
    layers = [index.layer(node) for node in nodes]
    sources = {layer.source for layer in layers}
    module = common_ancestor({layer.module for layer in layers if layer.module is not None})
    if not module and len({layer.module for layer in layers}) > 1:  # The whole model is no answer.
        module = None
    return Layer(module=module, source=sources.pop() if len(sources) == 1 else None)


def _non_finite(case: TensorCase) -> str | None:
    if not case.difference.non_finite:
        return None
    return "nan" if case.actual.isnan().any() else "inf"


def _sample(tensor: torch.Tensor) -> list[float]:
    values = as_array(tensor).reshape(-1)
    return values[:: max(1, len(values) // _SAMPLE_SIZE)].astype(float).tolist()
