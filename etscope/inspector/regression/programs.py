"""What differs between two programs besides their speed: outputs, size, planned memory and delegation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from etscope.accuracy.measure import Difference, compare
from etscope.capture.calls import SavedCall, read_calls
from etscope.capture.opening import Capture
from etscope.inspector.regression.result import ProgramChange
from etscope.program.model import DelegateCall, KernelCall, Method


@dataclass(frozen=True, kw_only=True)
class ProgramFacts:
    file_bytes: int  # With its external weights.
    methods: Mapping[str, Method]
    calls: Sequence[SavedCall]


def facts_of(capture: Capture) -> ProgramFacts | None:
    if capture.program is None or capture.files.program is None:
        return None
    return ProgramFacts(
        file_bytes=len(capture.files.program.data) + capture.external_weights.file_bytes,
        methods=capture.program.methods,
        calls=list(read_calls(capture.files.calls).values()) if capture.files.calls else [],
    )


def program_changes(base: ProgramFacts, new: ProgramFacts) -> Iterator[ProgramChange]:
    yield ProgramChange(what="size", base=base.file_bytes, new=new.file_bytes, unit="bytes")
    for name in dict.fromkeys(call.method for call in new.calls):
        if name is None or name not in base.methods or name not in new.methods:
            continue
        before, after = base.methods[name], new.methods[name]
        yield ProgramChange(
            method=name, what="planned memory", base=sum(before.arena_sizes), new=sum(after.arena_sizes), unit="bytes"
        )
        yield ProgramChange(
            method=name, what="delegate calls", base=_delegate_calls(before), new=_delegate_calls(after)
        )
        was, now = _operators(before), _operators(after)
        moved = [
            f"{now.count(op) - was.count(op):+} {op}" for op in sorted({*was, *now}) if now.count(op) != was.count(op)
        ]
        yield ProgramChange(
            method=name, what="undelegated operators", base=len(was), new=len(now), detail=", ".join(moved) or None
        )
        yield _outputs(name, *([call for call in side.calls if call.method == name] for side in (base, new)))


def _delegate_calls(method: Method) -> int:
    return sum(isinstance(each, DelegateCall) for each in method.instructions)


def _operators(method: Method) -> list[str]:
    return [each.op for each in method.instructions if isinstance(each, KernelCall) and not each.is_primitive]


def _outputs(method: str, base: Sequence[SavedCall], new: Sequence[SavedCall]) -> ProgramChange:
    def change(detail: str, snr_db: float | None = None) -> ProgramChange:
        return ProgramChange(method=method, what="outputs", snr_db=snr_db, detail=detail)

    inputs, outputs = ([_arrays(side, part) for side in (base, new)] for part in ("inputs", "outputs"))
    if not base or len(inputs[0]) != len(inputs[1]) or not all(map(_are_equal, *inputs)):
        return change("not compared, since the inputs differ")
    if [array.shape for array in outputs[0]] != [array.shape for array in outputs[1]]:
        return change("of other shapes", -math.inf)
    differences = map(compare, outputs[1], outputs[0])
    worst = min(differences, key=lambda difference: difference.score_db, default=Difference())
    if worst.score_db == math.inf:
        return change("identical", math.inf)
    if worst.wrong_share:
        return change(f"different: {worst.wrong_share:.1%} of an integer output's elements", worst.score_db)
    if worst.score_db == -math.inf:
        return change("different: NaN, infinity or zero on one side only", worst.score_db)
    return change(f"different: the furthest is at {worst.score_db:.1f} dB of the base's", worst.score_db)


def _arrays(calls: Sequence[SavedCall], part: str) -> list[np.ndarray]:
    return [value.numpy() for call in calls for value in getattr(call, part)]


def _are_equal(a: np.ndarray, b: np.ndarray) -> bool:
    return np.array_equal(a, b, equal_nan=a.dtype.kind == b.dtype.kind == "f")
