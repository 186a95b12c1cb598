"""Judge a run's outputs from end to end. However sound each layer looks, these decide whether it is a match."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from etscope.accuracy.grading import Standing, against
from etscope.accuracy.levels import LEVELS, Precision, Thresholds
from etscope.accuracy.measure import compare
from etscope.accuracy.rounding import SAME_PAYLOAD
from etscope.backends.events import Arithmetic
from etscope.etrecord.graph import Port, Ref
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
from etscope.inspector.numerics.match import GraphWalk, read_as
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.result import Status, TensorOrigin
from etscope.inspector.numerics.runs import Run
from etscope.inspector.numerics.score import TensorCase, judge
from etscope.inspector.numerics.trials import RunTrials, steps_of, trials
from etscope.ops import kinds
from etscope.program.model import Tensor
from etscope.runtime.graph_runner import Values

OUTPUT = "output"  # In the `op` column, for an error that lies anywhere before it.
_LOST = "Its values were not captured."
_NO_REFERENCE = "The reference cannot compute it."
_RANDOM_REMEDY = "If that is dropout, call .eval(), and pass training=self.training to a dropout function."


@dataclass(frozen=True, kw_only=True)
class Outputs:
    """What one source says that a run returned. It may leave out the inputs that the method changed and returns."""

    values: Sequence[Any]  # None for a tensor that was lost.
    origin: TensorOrigin
    is_saved: bool = False  # From a file, where it may have any shape.

    def at(self, from_end: int) -> Any:
        return self.values[-from_end] if from_end <= len(self.values) else None


# It gives the outputs of a run of the same program whose every layer agrees with the graph, if there is one.
Twin = Callable[[], Outputs | None]


@dataclass(frozen=True, kw_only=True)
class _ReturnedValue:
    port: Port
    index: int  # Among its source's.
    from_end: int  # 1 for the last, which is the same in every source.
    value: Any
    source: Outputs


@dataclass(frozen=True, kw_only=True)
class OutputChecker:
    """Checks the outputs of a run after its walk is over."""

    run: Run
    request: Request
    thresholds: Thresholds
    model: MethodModel
    walk: GraphWalk
    start: Values
    trials: RunTrials
    backend_precision: Precision | None
    arithmetic: Arithmetic  # Of all the method's delegates.
    eager: Outputs | None  # It stands in for the graph where that cannot be run.
    replayed: Twin  # Unlike a twin, it may be wrong itself.

    def since_last_tensors(self, outputs: Outputs) -> Iterator[Comparisons]:
        """Check the outputs against the run's own inner tensors. An output that only repeats one gets no check."""
        for output in self._with_ports(outputs):
            name = getattr(output.port.value, "name", None)
            if output.value is None or name not in self.walk.local:
                continue
            case = self._local_case(output, str(name))
            if case.span.nodes or name not in self.walk.seen or case.difference.max_abs_error != 0:
                yield Comparisons(graph=self._check(self._location(output, case), case, self._pure(case.name)))

    def from_end_to_end(self, outputs: Outputs, twin: Twin) -> Iterator[Comparisons]:
        for output in self._with_ports(outputs):
            if not isinstance(output.port.value, Ref):
                yield from (Comparisons(graph=check) for check in self._literal(output))
            elif output.value is None:
                yield Comparisons(graph=self._uncertain(output, _LOST))
            elif output.port.value.name in self.walk.pure:
                yield self._whole(output, output.port.value.name, twin)
            else:
                yield Comparisons(graph=self._without_the_graph(output, output.port.value.name))

    def _with_ports(self, outputs: Outputs) -> Iterator[_ReturnedValue]:
        count = len(outputs.values)
        ports = self.run.reference.returned[len(self.run.reference.returned) - count :]
        for index, (port, value) in enumerate(zip(ports, outputs.values, strict=True)):
            yield _ReturnedValue(port=port, index=index, from_end=count - index, value=value, source=outputs)

    def _whole(self, output: _ReturnedValue, name: str, twin: Twin) -> Comparisons:
        case = self._case(output, name, self.walk.pure[name])
        check = self._check(self._location(output), case, case.expected)
        twins = None
        if check.row.is_suspect:  # It is further off than rounding explains, which passes if the program causes it.
            twins = self.replayed()
        elif not check.has_diverged and self._is_coarse(case):
            twins = twin()
        replay = self._against_twin(output, case, twins.at(output.from_end)) if twins else None
        return Comparisons(graph=check, replay=replay)

    def _without_the_graph(self, output: _ReturnedValue, name: str) -> TensorCheck:
        index, nodes = self.model.source_graph, self.run.reference.span_of(name).nodes
        if index and (draw := next((node for node in nodes if node.operator in kinds.RANDOM), None)):
            where = index.layer(draw).in_words() or "the model"
            return self._uncertain(output, f"{draw.op} in {where} draws random numbers. {_RANDOM_REMEDY}")
        eager = self.eager.at(output.from_end) if self.eager else None
        if eager is None:
            return self._uncertain(output, _NO_REFERENCE)
        case = self._case(output, name, eager)
        return self._check(self._location(output), case, case.expected)

    def _is_coarse(self, case: TensorCase) -> bool:
        """Whether so much rounding lies between it and the graph that a fault could hide there."""
        is_quantized = self.run.reference.precision_of(case.span) is Precision.QUANTIZED
        is_close = case.difference.score_db >= LEVELS[Precision.QUANTIZED].stretch
        is_real = case.expected.is_floating_point() and self.thresholds.given(Precision.QUANTIZED) is None
        return is_real and (case.backend_precision is not None or (is_quantized and not is_close))

    def _against_twin(self, output: _ReturnedValue, case: TensorCase, twin: Any) -> TensorCheck | None:
        expected = self._real(case.name, torch.as_tensor(twin).reshape(-1))
        if expected.numel() != case.actual.numel():
            return None
        expected = expected.reshape(case.actual.shape)
        close = replace(
            case,
            expected=expected,
            difference=compare(case.actual, expected),
            backend_precision=None,
            trials=partial(self.trials, steps=SAME_PAYLOAD),
            centre=lambda: case.expected,
        )
        check = self._check(self._location(output), close, case.expected)
        is_loose = case.backend_precision is not None or self.run.reference.quantizes_dynamically(case.span)
        is_static = self.run.reference.precision_of(case.span) is Precision.QUANTIZED and not is_loose
        # With fixed scales the graph rounds as the replay does, so the graph's check stands.
        return None if is_static and check.has_diverged else check

    def _check(self, location: Location, case: TensorCase, pure: Any) -> TensorCheck:
        return make_check(self.run, self.request, location, case, judge(case, self.thresholds), pure)

    def _case(self, output: _ReturnedValue, name: str, expected: Any) -> TensorCase:
        reference = self.run.reference
        span = reference.span_of(name)
        expected = self._real(name, torch.as_tensor(expected))
        actual = self._laid_out(output, name, expected)
        return TensorCase(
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
            trials=partial(self.trials, steps=steps_of(self.arithmetic)),
            arithmetic=self.arithmetic,
        )

    def _local_case(self, output: _ReturnedValue, name: str) -> TensorCase:
        reference = self.run.reference
        span = reference.span_of(name, self.walk.seen)
        roots = self.walk.roots_of(span, self.walk.seen)
        return replace(
            self._case(output, name, self.walk.local[name]),
            span=span,
            backend_precision=self.backend_precision if span.nodes else None,
            arithmetic=self.arithmetic if span.nodes else Arithmetic(),
            roots=roots,
            trials=lambda wanted: trials(reference, span, roots(), wanted, steps_of(self.arithmetic)),
        )

    def _laid_out(self, output: _ReturnedValue, name: str, expected: torch.Tensor) -> torch.Tensor:
        actual = self._real(name, torch.as_tensor(output.value))
        if actual.shape == expected.shape or actual.numel() != expected.numel():
            return actual
        if not output.source.is_saved and actual.squeeze().shape != expected.squeeze().shape:
            return actual
        layouts = [actual.reshape(expected.shape)]
        order = self._dim_order(output)
        if len(order) == expected.dim():  # An application that saves a buffer saves it as it lies.
            layouts.append(read_as(layouts[0], order))
        return max(layouts, key=lambda layout: compare(layout, expected).snr_db)

    def _dim_order(self, output: _ReturnedValue) -> tuple[int, ...]:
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

    def _literal(self, output: _ReturnedValue) -> Iterator[TensorCheck]:
        """Check an output that is a number which the export fixed."""
        wanted = output.port.value
        if isinstance(wanted, int | float) and output.value is not None:
            difference = compare(torch.as_tensor(output.value).squeeze(), wanted)
            if against(difference, LEVELS[Precision.FLOAT].stretch).standing is Standing.DIVERGED:
                row = bare_row(self.run, self._location(output), Status.DIVERGED, f"It should be {wanted}.")
                yield TensorCheck(row=replace(row, is_output=True))

    def _uncertain(self, output: _ReturnedValue, problem: str) -> TensorCheck:
        row = bare_row(self.run, self._location(output), Status.UNCERTAIN, problem)
        return TensorCheck(row=replace(row, node=output.port.value.name, is_output=True))

    def _location(self, output: _ReturnedValue, case: TensorCase | None = None) -> Location:
        """Locate an output. Given a case that began at the run's last tensors, name the layer that lies between."""
        location = Location(op=OUTPUT, origin=output.source.origin, output=output.index)
        index = self.model.source_graph
        nodes = working_nodes(index, case.span.nodes) if case and index else []
        if not nodes or index is None:
            return location
        op = nodes[-1].op if len({node.handle for node in nodes}) == 1 else OUTPUT
        return replace(location, op=op, layer=shared_layer(index, nodes))
