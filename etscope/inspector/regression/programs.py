"""What differs between two programs that ran in pairs, besides their speed."""

import math
import zlib
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from etscope.accuracy.levels import LEVELS
from etscope.accuracy.measure import Difference, compare
from etscope.capture.calls import SavedCall
from etscope.inspector.attribution.precision import precision_of_method
from etscope.inspector.regression.costs import bytes_change, load_change
from etscope.inspector.regression.gate import Gate, Measure
from etscope.inspector.regression.result import ProgramChange, Verdict
from etscope.inspector.regression.sample import ProgramFacts, SideSample
from etscope.program.model import DelegateCall, KernelCall, Method, Tensor
from etscope.support.caller import hint


def program_changes(base: SideSample, new: SideSample, gate: Gate) -> Iterator[ProgramChange]:
    before, after = base.program, new.program
    if not (before and after and base.costs.file_bytes and new.costs.file_bytes):
        return
    yield bytes_change(Measure.SIZE, None, base.costs.file_bytes, new.costs.file_bytes, gate)
    asked = [name for name in before.program.methods if name in after.asked_methods or not after.asked_methods]
    working = {*before.program.working_methods, *after.program.working_methods}
    for name in asked:
        if name not in after.program.methods:
            yield _method(name, "it is gone", Verdict.REGRESSION)
        elif name in working or before.calls_of(name):
            yield from _method_changes(name, base, new, gate)
        elif (was := _constants(before.program.methods[name])) != (now := _constants(after.program.methods[name])):
            yield _outputs(name, f"different: it gave {was}, and now gives {now}", Verdict.REGRESSION)


def _method_changes(name: str, base: SideSample, new: SideSample, gate: Gate) -> Iterator[ProgramChange]:
    assert base.program and new.program
    before, after = base.program.program.methods[name], new.program.program.methods[name]
    yield bytes_change(Measure.MEMORY, name, sum(before.arena_sizes), sum(after.arena_sizes), gate)
    yield ProgramChange(method=name, what="delegate calls", base=_delegate_calls(before), new=_delegate_calls(after))
    was, now = _operators(before), _operators(after)
    moved = [f"{now.count(op) - was.count(op):+} {op}" for op in sorted({*was, *now}) if now.count(op) != was.count(op)]
    yield ProgramChange(
        method=name, what="undelegated operators", base=len(was), new=len(now), detail=", ".join(moved) or None
    )
    if not (base.program.calls_of(name) and new.program.calls_of(name)):
        remedy = hint(". Give it some with {inputs}, or leave it out with {method}")
        yield _method(name, f"it was not run, since there are no inputs for it{remedy}", Verdict.INCONCLUSIVE)
        return
    yield outputs_change(name, base.program, new.program)
    loads = len(base.costs.loads.get(name, ()))
    if loads and loads == len(new.costs.loads.get(name, ())) and not new.origin.is_emulated:
        yield load_change(name, base.costs, new.costs, gate)


def _method(name: str, detail: str, verdict: Verdict) -> ProgramChange:
    return ProgramChange(method=name, what="method", detail=detail, verdict=verdict, measure=Measure.OUTPUTS)


def _outputs(method: str, detail: str, verdict: Verdict, snr_db: float | None = None) -> ProgramChange:
    return ProgramChange(
        method=method, what="outputs", snr_db=snr_db, detail=detail, verdict=verdict, measure=Measure.OUTPUTS
    )


def _constants(method: Method) -> str:
    """Return, as text, what a method with no instructions gives."""
    values = (method.values[index] for index in method.outputs)
    return ", ".join(
        f"a {value.type} with the checksum {zlib.crc32(value.data or b''):08x}"
        if isinstance(value, Tensor)
        else repr(value)
        for value in values
    )


def _delegate_calls(method: Method) -> int:
    return sum(isinstance(instruction, DelegateCall) for instruction in method.instructions)


def _operators(method: Method) -> list[str]:
    return [call.op for call in method.instructions if isinstance(call, KernelCall) and not call.is_primitive]


def outputs_change(method: str, base: ProgramFacts, new: ProgramFacts) -> ProgramChange:
    """Outputs may differ by what the base's own number format explains, so quantizing is a change."""
    change = partial(_outputs, method)
    inputs, outputs = ([_arrays(side.calls_of(method), part) for side in (base, new)] for part in ("inputs", "outputs"))
    if len(inputs[0]) != len(inputs[1]) or not all(map(_are_equal, *inputs)):
        return change("not compared, since the inputs differ", Verdict.INCONCLUSIVE)
    if [array.shape for array in outputs[0]] != [array.shape for array in outputs[1]]:
        return change("of other shapes", Verdict.REGRESSION, -math.inf)
    worst = min(map(compare, outputs[1], outputs[0]), key=lambda difference: difference.score_db, default=Difference())
    if worst.score_db == math.inf:
        return change("identical", Verdict.UNCHANGED, math.inf)
    level = LEVELS[precision_of_method(base.program.methods[method], base.extensions)].stretch
    if worst.score_db >= level:
        return change(f"within rounding, at {worst.score_db:.1f} dB", Verdict.UNCHANGED, worst.score_db)
    return change(f"different: {_in_words(worst, level)}", Verdict.REGRESSION, worst.score_db)


def _in_words(worst: Difference, level: float) -> str:
    if worst.wrong_share:
        return f"{worst.wrong_share:.1%} of an integer output's elements"
    if worst.score_db == -math.inf:
        return "NaN, infinity or zero on one side only"
    return f"the furthest is at {worst.score_db:.1f} dB of the base's, and rounding explains {level:g} or more"


def _arrays(calls: Sequence[SavedCall], part: str) -> list[np.ndarray]:
    return [value.numpy() for call in calls for value in getattr(call, part)]


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
