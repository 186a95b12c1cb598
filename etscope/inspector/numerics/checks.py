"""A judged tensor, as a row with what the later steps need to know of it."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import torch

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.numerics.logits import is_logits, logit_agreement
from etscope.inspector.numerics.metrics import as_real, compare
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Origin, Sample, Status, TensorRow
from etscope.inspector.numerics.runs import Run
from etscope.inspector.numerics.score import Case, Judgement

_SAMPLE_SIZE = 2000  # Points in a plot.
_ACCUMULATED = ("max_abs_error", "snr_db", "mean_abs_error", "mse", "l1", "cosine")


@dataclass(frozen=True, kw_only=True)
class Spot:
    """Where a tensor was seen."""

    op: str
    origin: Origin
    output: int
    instruction: int | None = None
    layer: Layer = Layer()


@dataclass(frozen=True, kw_only=True)
class Check:
    row: TensorRow
    nodes: tuple[Node, ...] = ()  # Those that it vouches for.
    roots: frozenset[str] = frozenset()  # The inputs, buffers and weights that reach it with no tensor in between.
    case: Case | None = None  # Of one that diverged, to find the cause with.
    is_suspect: bool = False  # It passes, and is still worse than rounding explains.
    is_departure: bool = False  # A delegate on the device did not do what its payload says.

    @property
    def has_diverged(self) -> bool:
        return self.row.status is Status.DIVERGED

    def changed(self, **columns: Any) -> "Check":
        return replace(self, row=replace(self.row, **columns))

    def without_accumulated_error(self) -> "Check":
        return self.changed(**dict.fromkeys([*_ACCUMULATED, "top1_agreement", "kl_divergence"]), metrics={})


def bare_row(run: Run, spot: Spot, status: Status, problem: str | None = None) -> TensorRow:
    return TensorRow(
        method=run.reference.method,
        run=run.number,
        instruction=spot.instruction,
        module=spot.layer.module,
        op=spot.op,
        source=spot.layer.source,
        output=spot.output,
        origin=spot.origin,
        status=status,
        problem=problem,
    )


def make_check(run: Run, request: Request, spot: Spot, case: Case, verdict: Judgement, pure: Any) -> Check:
    """`pure` is the value from the reference alone, or None if there is none."""
    graph = run.reference.graph
    row = replace(
        bare_row(run, spot, verdict.status, verdict.problem),
        node=case.name,
        local_snr_db=case.difference.snr_db,
        threshold_db=verdict.threshold_db,
        is_near_zero=verdict.is_near_zero,
        non_finite=_non_finite(case),
        reference_is_finite=not case.difference.reference_non_finite,
        is_output=case.name in run.reference.returned_names,
    )
    if pure is not None and pure.shape == case.actual.shape:
        accumulated = case.difference if pure is case.expected else compare(case.actual, pure)
        is_sampled = row.is_output or row.status is Status.DIVERGED or case.name == request.sampled
        row = replace(
            row,
            **{name: getattr(accumulated, name) for name in _ACCUMULATED},
            reference_is_finite=not accumulated.reference_non_finite,
            metrics={
                name: float(metric(case.actual.clone(), pure.clone())) for name, metric in request.metrics.items()
            },
            sample=Sample(reference=_sample(pure), runtime=_sample(case.actual)) if is_sampled else None,
        )
    if row.is_output and row.snr_db is not None and case.actual.numel() and is_logits(graph, case.name):
        row = replace(row, **asdict(logit_agreement(case.actual, pure)))
    return Check(
        row=row,
        nodes=case.span.nodes,
        roots=case.span.roots - graph.producers.keys(),
        case=case if row.status is Status.DIVERGED else None,
        is_suspect=verdict.is_suspect,
    )


def working_nodes(index: GraphIndex, nodes: tuple[Node, ...]) -> list[Node]:
    """Without those that quantize, or that only prepare weights."""
    constants = index.graph.constants
    return [node for node in nodes if not node.is_quantization and not constants.issuperset(node.outputs)]


def shared_layer(index: GraphIndex, nodes: list[Node]) -> Layer:
    """The innermost module that holds them all."""
    layers = [index.layer(node) for node in nodes]
    sources = {layer.source for layer in layers}
    module = common_ancestor({layer.module for layer in layers if layer.module is not None})
    if not module and len({layer.module for layer in layers}) > 1:  # The whole model is no answer.
        module = None
    return Layer(module=module, source=sources.pop() if len(sources) == 1 else None)


def _non_finite(case: Case) -> str | None:
    if not case.difference.non_finite:
        return None
    return "nan" if case.actual.isnan().any() else "inf"


def _sample(tensor: torch.Tensor) -> list[float]:
    values = as_real(tensor).reshape(-1)
    return values[:: max(1, len(values) // _SAMPLE_SIZE)].double().tolist()
