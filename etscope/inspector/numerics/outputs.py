"""Judge a run's outputs from end to end. However sound each layer looks, these decide whether it is a match."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from etscope.backends.events import Arithmetic
from etscope.etrecord.graph import Port, Ref
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.numerics import rounding
from etscope.inspector.numerics.checks import Check, Spot, bare_row, make_check, shared_layer, working_nodes
from etscope.inspector.numerics.logits import keeps_the_distribution
from etscope.inspector.numerics.match import Walk
from etscope.inspector.numerics.metrics import compare
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Origin, Status
from etscope.inspector.numerics.rounding import RunTrials
from etscope.inspector.numerics.runs import Run
from etscope.inspector.numerics.score import Case, judge
from etscope.inspector.numerics.thresholds import LEVELS, Precision, Thresholds
from etscope.ops import kinds
from etscope.program.model import Tensor
from etscope.runtime.graph_runner import Values

OUTPUT = "output"  # In the `op` column, for an error that lies anywhere before it.
_LOST = "Its values were not captured."
_NO_REFERENCE = "The reference cannot compute it."


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What one source says that a run returned. It may leave out the inputs that the method changed and returns."""

    values: Sequence[Any]  # None for a tensor that was lost.
    origin: Origin
    is_saved: bool = False  # From a file, where it may have any shape.

    def at(self, from_end: int) -> Any:
        return self.values[-from_end] if from_end <= len(self.values) else None


@dataclass(frozen=True, kw_only=True)
class _Output:
    port: Port
    index: int  # Among its source's.
    from_end: int  # 1 for the last, which is the same in every source.
    value: Any
    source: Outputs


@dataclass(frozen=True, kw_only=True)
class OutputChecker:
    """For a run whose walk is over."""

    run: Run
    request: Request
    thresholds: Thresholds
    model: MethodModel
    walk: Walk
    start: Values
    trials: RunTrials
    backend_precision: Precision | None
    arithmetic: Arithmetic  # Of all the method's delegates.
    eager: Outputs | None
    replayed: Callable[[], Outputs | None]  # From the same program on the reference runtime.

    def since_last_tensors(self, outputs: Outputs) -> Iterator[Check]:
        """Against the run's own inner tensors. An output that only repeats one gets no check."""
        for output in self._each(outputs):
            name = getattr(output.port.value, "name", None)
            if output.value is None or name not in self.walk.local:
                continue
            case = self._local_case(output, str(name))
            if case.span.nodes or name not in self.walk.seen or case.difference.max_abs_error != 0:
                verdict = judge(case, self.thresholds)
                yield make_check(self.run, self.request, self._spot(output, case), case, verdict, self._pure(case.name))

    def from_end_to_end(self, outputs: Outputs, twin: Outputs | None) -> Iterator[Check]:
        """`twin` is from a run of the same program whose every layer agrees with the graph."""
        for output in self._each(outputs):
            if not isinstance(output.port.value, Ref):
                yield from self._literal(output)
            elif output.value is None:
                yield self._uncertain(output, _LOST)
            else:
                yield self._whole(output, output.port.value.name, twin.at(output.from_end) if twin else None)

    def of_the_export(self) -> Iterator[Check]:
        """Those of eager PyTorch's outputs that the graph does not give."""
        for output in self._each(self.eager) if self.eager else ():
            name = getattr(output.port.value, "name", None)
            if name in self.walk.pure and output.value is not None:
                case = replace(self._case(output, str(name), self.walk.pure[name]), backend_precision=None)
                case = replace(
                    case, trials=partial(self.trials, rounding=rounding.SAME_SCALES), arithmetic=Arithmetic()
                )
                check = self._judged(output, case)
                if check.has_diverged:
                    yield check

    def _each(self, outputs: Outputs) -> Iterator[_Output]:
        count = len(outputs.values)
        ports = self.run.reference.returned[len(self.run.reference.returned) - count :]
        for index, (port, value) in enumerate(zip(ports, outputs.values, strict=True)):
            yield _Output(port=port, index=index, from_end=count - index, value=value, source=outputs)

    def _whole(self, output: _Output, name: str, twin: Any) -> Check:
        eager = self.eager.at(output.from_end) if self.eager else None
        if name not in self.walk.pure:
            is_random = any(node.operator in kinds.RANDOM for node in self.run.reference.span_of(name).nodes)
            if eager is None or is_random:
                return self._uncertain(output, _NO_REFERENCE)
            return self._judged(output, self._case(output, name, eager))
        case = self._case(output, name, self.walk.pure[name])
        check = self._judged(output, case)
        if check.is_suspect and output.source.origin is Origin.DEVICE and (replayed := self.replayed()):
            # It is further off than rounding explains. That may be the program's own doing, and then passes.
            return self._beside_twin(output, case, replace(check, is_suspect=False), replayed.at(output.from_end))
        if twin is None or check.has_diverged or not self._is_coarse(case):
            return check
        return self._beside_twin(output, case, check, twin)

    def _is_coarse(self, case: Case) -> bool:
        """Whether so much rounding lies between it and the graph that a fault could hide there."""
        is_quantized = self.run.reference.precision_of(case.span) is Precision.QUANTIZED
        is_close = case.difference.score_db >= LEVELS[Precision.QUANTIZED].stretch
        is_real = case.expected.is_floating_point() and not self.thresholds.given(Precision.QUANTIZED)
        return is_real and (case.backend_precision is not None or (is_quantized and not is_close))

    def _beside_twin(self, output: _Output, case: Case, check: Check, twin: Any) -> Check:
        """The twin rounds as the device should, so it settles what the graph leaves open."""
        expected = self._real(case.name, torch.as_tensor(twin).reshape(-1))
        if expected.numel() != case.actual.numel():
            return check
        expected = expected.reshape(case.actual.shape)
        close = replace(
            case,
            expected=expected,
            difference=compare(case.actual, expected),
            backend_precision=None,
            trials=partial(self.trials, rounding=rounding.SAME_PAYLOAD),
            centre=lambda: case.expected,
        )
        verdict = judge(close, self.thresholds)
        if verdict.status is Status.MATCH and check.row.status is Status.UNCERTAIN:
            return check.changed(status=Status.MATCH, problem=None, threshold_db=None)
        is_loose = case.backend_precision is not None or self.run.reference.quantizes_dynamically(case.span)
        is_static = self.run.reference.precision_of(case.span) is Precision.QUANTIZED and not is_loose
        if verdict.status is Status.DIVERGED and not is_static:
            return make_check(self.run, self.request, self._spot(output), close, verdict, case.expected)
        return check

    def _judged(self, output: _Output, case: Case) -> Check:
        verdict = judge(case, self.thresholds)
        check = make_check(self.run, self.request, self._spot(output), case, verdict, case.expected)
        has_logits = check.row.kl_divergence is not None
        if verdict.is_all_rounding and has_logits and keeps_the_distribution(case.actual, case.expected):
            return check.changed(status=Status.MATCH, problem=None, threshold_db=None)
        return check

    def _case(self, output: _Output, name: str, expected: Any) -> Case:
        reference = self.run.reference
        span = reference.span_of(name)
        has_own_scales = bool(self.model.maps.delegates) and reference.quantizes_dynamically(span)
        how = rounding.of_backend(self.arithmetic, has_own_scales=has_own_scales)
        expected = self._real(name, torch.as_tensor(expected))
        actual = self._laid_out(output, name, expected)
        return Case(
            reference=reference,
            name=name,
            actual=actual,
            expected=expected,
            difference=compare(actual, expected),
            span=span,
            affine=self.walk.affine_of(name, self.walk.pure),
            is_stretch=True,
            backend_precision=self.backend_precision,
            roots=lambda: {root: self.start.get(root) for root in span.roots},
            trials=partial(self.trials, rounding=how),
            arithmetic=self.arithmetic,
        )

    def _local_case(self, output: _Output, name: str) -> Case:
        reference = self.run.reference
        span = reference.span_of(name, self.walk.seen)
        roots = self.walk.roots_of(span, self.walk.seen)
        how = rounding.of_backend(self.arithmetic, has_own_scales=False)
        return replace(
            self._case(output, name, self.walk.local[name]),
            span=span,
            backend_precision=self.backend_precision if span.nodes else None,
            arithmetic=self.arithmetic if span.nodes else Arithmetic(),
            roots=roots,
            trials=lambda wanted: rounding.trials(reference, span, roots(), wanted, how),
        )

    def _laid_out(self, output: _Output, name: str, expected: torch.Tensor) -> torch.Tensor:
        actual = self._real(name, torch.as_tensor(output.value))
        if actual.shape == expected.shape or actual.numel() != expected.numel():
            return actual
        if not output.source.is_saved and actual.squeeze().shape != expected.squeeze().shape:
            return actual
        layouts = [actual.reshape(expected.shape)]
        order = self._dim_order(output)
        if len(order) == expected.dim():  # An application that saves a buffer saves it as it lies.
            as_it_lay = actual.reshape([expected.shape[axis] for axis in order])
            layouts.append(as_it_lay.permute(sorted(range(len(order)), key=order.__getitem__)))
        return max(layouts, key=lambda each: compare(each, expected).snr_db)

    def _dim_order(self, output: _Output) -> tuple[int, ...]:
        method = self.model.method
        if method is None or output.from_end > len(method.outputs):
            return ()
        spec = method.values[method.outputs[-output.from_end]]
        return spec.dim_order if isinstance(spec, Tensor) else ()

    def _real(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        affine = self.walk.affine_of(name, self.walk.pure)
        return affine.to_real(tensor) if affine else tensor

    def _pure(self, name: str) -> torch.Tensor | None:
        return self._real(name, torch.as_tensor(self.walk.pure[name])) if name in self.walk.pure else None

    def _literal(self, output: _Output) -> Iterator[Check]:
        """A number that export worked out once and for all."""
        wanted = output.port.value
        if isinstance(wanted, int | float) and output.value is not None:
            if compare(torch.as_tensor(output.value).squeeze(), wanted).score_db < LEVELS[Precision.FLOAT].stretch:
                problem = f"It should be {wanted}."
                yield Check(
                    row=replace(bare_row(self.run, self._spot(output), Status.DIVERGED, problem), is_output=True)
                )

    def _uncertain(self, output: _Output, problem: str) -> Check:
        row = bare_row(self.run, self._spot(output), Status.UNCERTAIN, problem)
        return Check(row=replace(row, node=output.port.value.name, is_output=True))

    def _spot(self, output: _Output, case: Case | None = None) -> Spot:
        """With a case that began at the run's last tensors, in the layer that lies between."""
        spot = Spot(op=OUTPUT, origin=output.source.origin, output=output.index)
        index = self.model.source_graph
        nodes = working_nodes(index, case.span.nodes) if case and index else []
        if not nodes or index is None:
            return spot
        op = nodes[-1].op if len({node.handle for node in nodes}) == 1 else OUTPUT
        return replace(spot, op=op, layer=shared_layer(index, nodes))
