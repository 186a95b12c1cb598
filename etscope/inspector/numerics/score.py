"""Judge whether a tensor's difference from the reference is more than its number format explains."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace

import torch

from etscope.accuracy.grading import Grade, Standing, against, explains, grade, shortfall, worst_trial
from etscope.accuracy.levels import LEVELS, Precision, Thresholds, coarsest
from etscope.accuracy.measure import Difference, compare, root_mean_square
from etscope.backends.events import Arithmetic
from etscope.inspector.numerics.logits import is_logits, keeps_the_distribution
from etscope.inspector.numerics.reference import NodeSpan, ReferenceGraph
from etscope.inspector.numerics.result import Status
from etscope.inspector.numerics.scales import Affine, affine_of, is_quantizer
from etscope.inspector.numerics.ties import choice_behind, count_wrong
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values
from etscope.support.caller import hint

_ONE_STEP = 1.01  # With room for the rounding of the scale itself.
_ROUNDING_UNKNOWN = "what rounding explains is not known."
_ALL_ROUNDING = "rounding alone can move it as far, so it cannot be told from a wrong one."


@dataclass(frozen=True, kw_only=True)
class TensorCase:
    """A tensor to judge, and the means to run again the span that made it."""

    reference: ReferenceGraph
    name: str
    actual: torch.Tensor
    expected: torch.Tensor
    difference: Difference
    span: NodeSpan
    affine: Affine | None  # If the value is quantized; the tensors are then the real numbers.
    is_stretch: bool  # An output or a delegate's, as against one op's.
    backend_precision: Precision | None
    roots: Callable[[], Values]
    trials: Callable[[Collection[str]], Iterable[Values]]  # With rounding errors of their own.
    # Where `expected` is not the graph's own result but a replay's: that result, which the trials scatter around.
    centre: Callable[[], torch.Tensor | None] | None = None
    arithmetic: Arithmetic = Arithmetic()


@dataclass(frozen=True, kw_only=True)
class TensorJudgement:
    status: Status
    threshold_db: float | None = None  # None where it was judged exactly, or in quantization steps.
    problem: str | None = None
    is_suspect: bool = False  # It passes, and is still worse than rounding explains.
    is_tie: bool = False
    is_near_zero: bool = False  # It is all rounding, so its SNR means nothing.


def judge(case: TensorCase, thresholds: Thresholds) -> TensorJudgement:
    in_half = replace(case, backend_precision=coarsest([case.backend_precision, Precision.HALF]))
    judgement = _judge(in_half if case.arithmetic.is_half else case, thresholds)
    may_be_half = case.arithmetic.may_be_half and judgement.status is Status.DIVERGED
    if not may_be_half or _judge(in_half, thresholds).status is not Status.MATCH:
        return judgement
    problem = (
        f"Its SNR of {case.difference.snr_db:.1f} dB is right for a delegate that computes in float16, and "
        f"wrong for float32. The program{hint(' ({pte})')} says which it does."
    )
    return TensorJudgement(status=Status.UNCERTAIN, threshold_db=judgement.threshold_db, problem=problem)


def of_grade(graded: Grade, difference: Difference) -> TensorJudgement:
    problems = {
        Standing.DIVERGED: shortfall(difference, graded.threshold_db),
        Standing.UNCERTAIN: f"It has an SNR of {difference.snr_db:.1f} dB, and "
        + (_ROUNDING_UNKNOWN if graded.rounding_db is None else _ALL_ROUNDING),
    }
    status = Status(graded.standing.value)
    return TensorJudgement(status=status, threshold_db=graded.threshold_db, problem=problems.get(graded.standing))


def _judge(case: TensorCase, thresholds: Thresholds) -> TensorJudgement:
    if case.actual.shape != case.expected.shape:
        return _judge_shape(case)
    if not (case.expected.is_floating_point() or case.expected.is_complex()):
        return _judge_exactly(case)
    in_graph = case.reference.precision_of(case.span)
    precision = coarsest([in_graph, case.backend_precision])
    # Trials could not show a backend's rounding that the graph does not have.
    if thresholds.given(precision) is not None or precision is not in_graph:
        return of_grade(against(case.difference, thresholds.for_one_op(precision)), case.difference)
    step = _only_step(case)
    if step is not None and case.difference.max_abs_error <= _ONE_STEP * step:
        return TensorJudgement(status=Status.MATCH)
    if step is not None and not case.is_stretch:
        steps = case.difference.max_abs_error / step
        return TensorJudgement(status=Status.DIVERGED, problem=f"It is up to {steps:.3g} quantization steps off.")
    return _judge_with_rounding(case, precision)


def _judge_shape(case: TensorCase) -> TensorJudgement:
    problem = f"It has the shape {list(case.actual.shape)}, and the reference's {list(case.expected.shape)}."
    # How many elements a selection has may hang on one that lies at its boundary.
    shapes = (trial[case.name].shape for trial in case.trials([case.name]))
    status = Status.UNCERTAIN if case.actual.shape in shapes else Status.DIVERGED
    return TensorJudgement(status=status, problem=problem)


def _judge_exactly(case: TensorCase) -> TensorJudgement:
    actual = case.actual
    if not actual.is_floating_point():
        actual = actual.long()
    if torch.equal(actual.to(case.expected.dtype), case.expected) and case.difference.max_abs_error == 0:
        return TensorJudgement(status=Status.MATCH)
    graph = case.reference.graph
    maker = graph.producers.get(case.name)
    if maker and maker.is_quantization and case.difference.max_abs_error <= 1:  # A zero point is a rounded number.
        return TensorJudgement(status=Status.MATCH)
    choice = choice_behind(graph, case.name, case.span)
    exact = {case.name: case.expected.long()}
    wanted = [case.name]
    if choice:
        wanted += [choice.scores, choice.indices]
        exact = case.reference.try_span(case.span, case.roots(), wanted) | exact
    wrong = count_wrong(actual, case.name, exact, choice if exact.keys() >= set(wanted) else None, case.trials(wanted))
    if not wrong:
        return TensorJudgement(status=Status.MATCH, is_tie=True)
    problem = f"{wrong:,} of its {actual.numel():,} values differ from the reference's, with no tie to explain it."
    return TensorJudgement(status=Status.DIVERGED, problem=problem)


def _only_step(case: TensorCase) -> float | None:
    """Return the step of the span's only quantizer. A result that was rounded just once is right within a step."""
    graph = case.reference.graph
    quantizers = [node for node in case.span.nodes if is_quantizer(node) and node.outputs[0] not in graph.constants]
    if len(quantizers) != 1:
        return None
    if case.affine:
        return float(case.affine.scale.max())
    maker = graph.producers.get(case.name)
    if maker is None or maker.operator not in kinds.DEQUANTIZE:
        return None
    values = case.reference.try_span(case.span, case.roots(), maker.inputs[1:]) if maker.inputs[1:] else {}
    if values.keys() != set(maker.inputs[1:]):
        return None
    return float(affine_of(maker, values, case.expected).scale.max())


def _judge_with_rounding(case: TensorCase, precision: Precision) -> TensorJudgement:
    levels, difference = LEVELS[precision], case.difference
    level = levels.same_program if case.centre else levels.stretch if case.is_stretch else levels.one_op
    if not case.centre and level <= difference.score_db < levels.suspect:
        rounding_db = worst_trial(difference, _trial_differences(case))
        is_suspect = rounding_db is not None and not explains(rounding_db, difference)
        return TensorJudgement(status=Status.MATCH, threshold_db=level, is_suspect=is_suspect)
    graded = grade(difference, level=level, floor=levels.floor, trials=_trial_differences(case))
    if graded.standing is Standing.UNCERTAIN and graded.rounding_db is not None:
        if precision is not Precision.QUANTIZED and _is_near_zero(case, precision):
            return TensorJudgement(status=Status.MATCH, is_near_zero=True)
        are_logits = case.name in case.reference.returned_names and is_logits(case.reference.graph, case.name)
        if are_logits and keeps_the_distribution(case.actual, case.expected):
            return TensorJudgement(status=Status.MATCH)
    return of_grade(graded, difference)


def _trial_differences(case: TensorCase) -> Iterator[Difference]:
    centre = case.centre() if case.centre else case.expected
    for trial in case.trials([case.name]) if centre is not None else ():
        yield compare(case.affine.to_real(trial[case.name]) if case.affine else trial[case.name], centre)


def _is_near_zero(case: TensorCase, precision: Precision) -> bool:
    """Whether the result, and so its error, is tiny beside the values that it was made from."""
    constants = case.reference.graph.constants
    roots = [value for name, value in case.roots().items() if name not in constants]
    sizes = [root_mean_square(root) for root in roots if isinstance(root, torch.Tensor) and root.is_floating_point()]
    tiny = max(sizes, default=0.0) * 10 ** (-LEVELS[precision].floor / 20)
    return root_mean_square(case.expected) + case.difference.max_abs_error < tiny
