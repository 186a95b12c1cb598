"""One bisection: the whole program first, and then each call that it leaves in doubt."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

import torch

from etscope.capture.calls import read_calls
from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.experiments.bisect.calls import CallSearch, LocatedFault, problem_of
from etscope.experiments.bisect.judging import worst_of
from etscope.experiments.bisect.naming import Namer
from etscope.experiments.bisect.probes import Cutter
from etscope.experiments.bisect.probing import Prober, ProbeRun
from etscope.experiments.bisect.reference import WatchedValues
from etscope.experiments.bisect.result import KernelFault, ProbeStatus
from etscope.experiments.bisect.steps import ProbeSteps, with_weights_inside
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.replay import Spool
from etscope.inspector.numerics.runs import same_values
from etscope.program.state import is_stateful
from etscope.runtime.signature import flatten
from etscope.support.caller import hint
from etscope.targets.arranging import fitted
from etscope.targets.capturing import Step

_EARLIER_CALLS = 4  # This many of the first and of the last calls before a wrong one are searched.
_DRIFT = (
    "The outputs are further from the reference's than is usual, but each part is right: that is rounding adding up."
)
_NAN = "The reference gives NaN too, so the target is not its cause, and the outputs show nothing; `numerics` finds it."
_WRONG_ELSEWHERE = "The outputs that the capture holds are wrong, and this target's are right, so it did not make them."
_VANISHES = (
    "The fault vanishes when the program is cut, even into one piece. So suspect what only the real one has: "
    "its first state, what one call leaves for the next, or its weights files."
)


@dataclass
class BisectFindings:
    findings: list[LocatedFault] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_settled: bool = True


def search_program(profile: Profile, calls: Sequence[Step], prober: Prober) -> BisectFindings:
    program = with_weights_inside(profile.capture)
    whole = prober.whole(profile.capture, program, calls)
    worst = worst_of([ran.judgement for ran in whole])
    methods = {call.method for call in calls}
    method = calls[0].method if len(methods) == 1 else None
    prober.note(worst, whole[0].job, method=method, first_step=None, last_step=None, layers="(the whole program)")

    result = BisectFindings()
    has_failed = worst.status is ProbeStatus.FAILED
    is_independent = len(calls) == 1 or not (is_stateful(program) or has_failed)
    searched = _calls_to_search(whole, has_state=is_stateful(program))
    for number in searched:
        name = calls[number].method
        if any(finding.fault.method == name for finding in result.findings):
            continue
        steps = ProbeSteps(program.methods[name])
        namer = Namer(steps, profile.models[name], whole[number].kernels)
        history = calls[: number + 1] if is_stateful(program) else [calls[number]]
        with closing(Spool()) as spool:
            seen = WatchedValues.of(program, steps, history, profile.extensions, spool)
            search = CallSearch(prober, Cutter(program, steps), namer, seen, whole_failed=has_failed)
            result.findings += search.findings(whole[number].judgement if is_independent else None)
        result.notes += search.notes()
        result.is_settled &= search.is_settled
    if not result.findings:
        _conclude_without_a_layer(result, whole, calls)
        if not result.findings and _saved_outputs_are_wrong(profile.capture, calls, whole):
            result.is_settled = False
            result.notes.append(_WRONG_ELSEWHERE + hint(" Name the device that made them with {device}."))
        if left := len(set(_doubtful(whole)).difference(searched)):
            result.notes.append(f"Of the calls whose outputs are uncertain, {left} in the middle had no search.")
    return result


def _saved_outputs_are_wrong(capture: Capture, calls: Sequence[Step], whole: Sequence[ProbeRun]) -> bool:
    """Whether the capture shows a fault that these very calls do not have on the target."""
    if capture.files.calls is None or capture.has_stale_outputs or capture.program is None:
        return False
    saved = [call for call in read_calls(capture.files.calls).values() if call.outputs]
    for step, ran, call in zip(calls, whole, saved, strict=False):
        method = capture.program.methods[step.method]
        with suppress(UsageError):  # They are of another call, or lack the inputs that the method returns.
            inputs = flatten(fitted(method, method.inputs, call.inputs, capture.name))
            outputs = flatten(fitted(method, method.outputs, call.outputs, capture.name))
            if all(map(same_values, inputs, flatten(step.inputs))) and ran.judge and ran.judge(outputs).is_bad:
                return True
    return False


def _calls_to_search(whole: Sequence[ProbeRun], *, has_state: bool) -> list[int]:
    """Choose the calls to search. With state, an earlier call may have stored what goes wrong later."""
    bad = [number for number, ran in enumerate(whole) if ran.judgement.is_bad]
    doubtful = _doubtful(whole)
    if not has_state or not bad + doubtful:
        return bad + doubtful
    # A run that fails gives no outputs, so it may have failed in any of those calls.
    has_failed = bool(bad) and whole[bad[0]].judgement.status is ProbeStatus.FAILED
    last = bad[-1] if has_failed else (bad + doubtful)[0]
    numbers = range(last + 1)
    # If none is clearly wrong, the first doubt may be mere rounding, and hide a fault that comes later.
    later = [] if bad else doubtful[-_EARLIER_CALLS:]
    return sorted({*numbers[:_EARLIER_CALLS], *numbers[-_EARLIER_CALLS:], *later})


def _doubtful(whole: Sequence[ProbeRun]) -> list[int]:
    return [number for number, ran in enumerate(whole) if ran.judgement.status is ProbeStatus.UNCERTAIN]


def _conclude_without_a_layer(result: BisectFindings, whole: Sequence[ProbeRun], calls: Sequence[Step]) -> None:
    for call, ran in zip(calls, whole, strict=True):
        if ran.judgement.is_bad:
            problem = f"{problem_of(ran.judgement, 'The whole program')} {_VANISHES}"
            fault = KernelFault(
                method=call.method, instruction=None, module=None, op=None, source=None, kernel=None, problem=problem
            )
            result.findings.append(LocatedFault(fault=fault))
            return
    outputs = [output for ran in whole for output in ran.expected if isinstance(output, torch.Tensor)]
    if any(output.isnan().any() for output in outputs):
        result.is_settled = False
        result.notes.append(_NAN)
    elif result.is_settled and any(ran.judgement.status is ProbeStatus.UNCERTAIN for ran in whole):
        result.notes.append(_DRIFT)
