"""Step 3: judge whether a tensor's difference from the reference is more than its number format explains."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import torch

from etscope.backends.events import Arithmetic
from etscope.inspector.numerics.metrics import Difference, compare, root_mean_square
from etscope.inspector.numerics.reference import Reference, Span
from etscope.inspector.numerics.result import Status
from etscope.inspector.numerics.scales import Affine, affine_of, is_quantizer
from etscope.inspector.numerics.thresholds import LEVELS, Precision, Thresholds, coarsest
from etscope.inspector.numerics.ties import choice_behind, count_wrong
from etscope.ops import kinds
from etscope.runtime.graph_runner import Values
from etscope.support.caller import hint

_MARGIN_DB = 6.0  # A kernel may err twice as much as the worst trial.
_ONE_STEP = 1.01  # With room for the rounding of the scale itself.
_FEW_ELEMENTS_DB = 3.0  # A score this far under the SNR is the work of a few elements.


@dataclass(frozen=True, kw_only=True)
class Case:
    """A tensor to judge, and the means to run again the span that made it."""

    reference: Reference
    name: str
    actual: torch.Tensor
    expected: torch.Tensor
    difference: Difference
    span: Span
    affine: Affine | None  # If the value is quantized; the tensors are then the real numbers.
    is_stretch: bool  # An output or a delegate's, as against one op's.
    backend_precision: Precision | None
    roots: Callable[[], Values]
    trials: Callable[[Collection[str]], Iterable[Values]]  # With rounding errors of their own.
    # Where `expected` is not the graph's own result but a replay's: that result, which the trials scatter around.
    centre: Callable[[], torch.Tensor | None] | None = None
    arithmetic: Arithmetic = Arithmetic()


@dataclass(frozen=True, kw_only=True)
class Judgement:
    status: Status
    threshold_db: float | None = None  # None where it was judged exactly, or in quantization steps.
    problem: str | None = None
    is_suspect: bool = False  # It passes, and is still worse than rounding explains.
    is_tie: bool = False
    is_all_rounding: bool = False  # It is uncertain only because rounding explains so large an error.
    is_near_zero: bool = False  # It is all rounding, so its SNR means nothing.


def judge(case: Case, thresholds: Thresholds) -> Judgement:
    in_half = replace(case, backend_precision=coarsest([case.backend_precision, Precision.HALF]))
    verdict = _judge(in_half if case.arithmetic.is_half else case, thresholds)
    if case.arithmetic.may_be_half and verdict.status is Status.DIVERGED:
        if _judge(in_half, thresholds).status is Status.MATCH:
            problem = (
                f"Its SNR of {case.difference.snr_db:.1f} dB is right for a delegate that computes in float16, and "
                f"wrong for float32. The program{hint(' ({pte})')} says which it does."
            )
            return replace(verdict, status=Status.UNCERTAIN, problem=problem)
    return verdict


def _judge(case: Case, thresholds: Thresholds) -> Judgement:
    if case.actual.shape != case.expected.shape:
        return _judge_shape(case)
    if not (case.expected.is_floating_point() or case.expected.is_complex()):
        return _judge_exactly(case)
    own = case.reference.precision_of(case.span)
    precision = coarsest([own, case.backend_precision])
    if (given := thresholds.given(precision)) is not None:
        return _against(case, given, precision)
    levels = LEVELS[precision]
    if precision is not own:  # The graph does not have the backend's rounding, so trials could not show it.
        return _against(case, levels.one_op, precision)
    step = _only_step(case)
    if step is not None and case.difference.max_abs_error <= _ONE_STEP * step:
        return Judgement(status=Status.MATCH)
    if step is not None and not case.is_stretch:
        steps = case.difference.max_abs_error / step
        return Judgement(status=Status.DIVERGED, problem=f"Its output is up to {steps:.3g} quantization steps off.")
    return _judge_with_rounding(case, precision)


def _judge_shape(case: Case) -> Judgement:
    problem = f"Its output has the shape {list(case.actual.shape)}, and the reference's {list(case.expected.shape)}."
    # How many elements a selection has may hang on one that lies at its boundary.
    shapes = (trial[case.name].shape for trial in case.trials([case.name]))
    status = Status.UNCERTAIN if case.actual.shape in shapes else Status.DIVERGED
    return Judgement(status=status, problem=problem)


def _judge_exactly(case: Case) -> Judgement:
    actual = case.actual
    if not actual.is_floating_point():
        actual = actual.long()
    if torch.equal(actual.to(case.expected.dtype), case.expected) and case.difference.max_abs_error == 0:
        return Judgement(status=Status.MATCH)
    graph = case.reference.graph
    maker = graph.producers.get(case.name)
    if maker and maker.is_quantization and case.difference.max_abs_error <= 1:  # A zero point is a rounded number.
        return Judgement(status=Status.MATCH)
    choice = choice_behind(graph, case.name, case.span)
    exact = {case.name: case.expected.long()}
    wanted = [case.name]
    if choice:
        wanted += [choice.scores, choice.indices]
        exact = case.reference.run_span(case.span, case.roots(), wanted) | exact
    wrong = count_wrong(actual, case.name, exact, choice if exact.keys() >= set(wanted) else None, case.trials(wanted))
    if not wrong:
        return Judgement(status=Status.MATCH, is_tie=True)
    problem = f"{wrong:,} of its {actual.numel():,} values differ from the reference's, with no tie to explain it."
    return Judgement(status=Status.DIVERGED, problem=problem)


def _only_step(case: Case) -> float | None:
    """A quantized result is right if it is within a step, as long as nothing before it was rounded too."""
    graph = case.reference.graph
    quantizers = [node for node in case.span.nodes if is_quantizer(node) and node.outputs[0] not in graph.constants]
    if len(quantizers) != 1:
        return None
    if case.affine:
        return float(case.affine.scale.max())
    maker = graph.producers.get(case.name)
    if maker is None or maker.operator not in kinds.DEQUANTIZE:
        return None
    values = case.reference.run_span(case.span, case.roots(), maker.inputs[1:]) if maker.inputs[1:] else {}
    if values.keys() != set(maker.inputs[1:]):
        return None
    return float(affine_of(maker, values, case.expected).scale.max())


def _judge_with_rounding(case: Case, precision: Precision) -> Judgement:
    levels, score = LEVELS[precision], case.difference.score_db
    level = levels.stretch if case.is_stretch else levels.one_op
    if case.centre:
        level = levels.same_program
    if score >= level:
        is_suspect = not case.centre and score < levels.suspect and score < (_explained_db(case) or score)
        return Judgement(status=Status.MATCH, threshold_db=level, is_suspect=is_suspect)
    explained = _explained_db(case)
    threshold = levels.floor if explained is None else min(level, explained)
    if score < threshold or not math.isfinite(case.difference.max_abs_error):
        return _diverged(case, max(threshold, levels.floor), precision)
    if explained is None:
        problem = f"Its output has an SNR of {case.difference.snr_db:.1f} dB, and what rounding explains is not known."
        return Judgement(status=Status.UNCERTAIN, threshold_db=level, problem=problem)
    if score >= levels.floor:
        return Judgement(status=Status.MATCH, threshold_db=threshold)
    if _is_near_zero(case, precision):
        return Judgement(status=Status.MATCH, is_near_zero=True)
    problem = (
        f"Its output has an SNR of {case.difference.snr_db:.1f} dB, and rounding alone can move it as far, "
        "so it cannot be told from a wrong one."
    )
    return Judgement(status=Status.UNCERTAIN, threshold_db=levels.floor, problem=problem, is_all_rounding=True)


def _explained_db(case: Case) -> float | None:
    """The lowest score that rounding explains; None if no trial ran. Trials stop once they explain this tensor's."""
    centre = case.centre() if case.centre else case.expected
    explained = None
    for trial in case.trials([case.name]) if centre is not None else ():
        value = case.affine.to_real(trial[case.name]) if case.affine else trial[case.name]
        difference = compare(value, centre)
        reached = difference.score_db - _MARGIN_DB if math.isfinite(difference.max_abs_error) else math.inf
        explained = reached if explained is None else min(explained, reached)
        if explained <= case.difference.score_db:
            break
    return explained


def _is_near_zero(case: Case, precision: Precision) -> bool:
    """Whether the result, and so its error, is tiny beside the values that it was made from."""
    constants = case.reference.graph.constants
    roots = [value for name, value in case.roots().items() if name not in constants]
    sizes = [root_mean_square(each) for each in roots if isinstance(each, torch.Tensor) and each.is_floating_point()]
    tiny = max(sizes, default=0.0) * 10 ** (-LEVELS[precision].floor / 20)
    return (
        precision is not Precision.QUANTIZED and root_mean_square(case.expected) + case.difference.max_abs_error < tiny
    )


def _against(case: Case, threshold: float, precision: Precision) -> Judgement:
    """By the SNR alone, with no allowance for rounding."""
    if case.difference.snr_db >= threshold:
        return Judgement(status=Status.MATCH, threshold_db=threshold)
    return _diverged(case, threshold, precision)


def _diverged(case: Case, threshold: float, precision: Precision) -> Judgement:
    return Judgement(status=Status.DIVERGED, threshold_db=threshold, problem=_problem(case, threshold, precision))


def _problem(case: Case, threshold: float, precision: Precision) -> str:
    difference = case.difference
    if not math.isfinite(difference.max_abs_error):
        return "Its output and the reference's have NaN or infinity in different places."
    if difference.snr_db >= threshold and difference.score_db < difference.snr_db - _FEW_ELEMENTS_DB:
        return (
            f"A few of its elements are wrong, by up to {difference.max_abs_error:.3g}, "
            f"though its SNR is {difference.snr_db:.1f} dB."
        )
    return f"Its output has an SNR of {difference.snr_db:.1f} dB; {precision} should reach {threshold:.0f} here."
