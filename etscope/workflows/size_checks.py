"""Check a dynamic program against eager PyTorch at its least, a middle and its largest size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from etscope.capture.manifest import SizeFault
from etscope.lowering.expectations import SizedCall
from etscope.support.wording import listed, shapes_in_words
from etscope.workflows.checking import Checker, ProgramCheck, Stage
from etscope.workflows.diagnosis import ExportDiagnosis, diagnose
from etscope.workflows.exporting import Exported


@dataclass(frozen=True, kw_only=True)
class SizeChecks:
    notes: Sequence[str] = ()
    fault: SizeFault | None = None  # The first.
    diagnosis: ExportDiagnosis | None = None


def check_sizes(exported: Exported, checker: Checker) -> SizeChecks:
    expectations = exported.expectations
    checks: dict[SizedCall, ProgramCheck] = {}
    notes = [
        f"No inputs could be made for {_at([sized])}: {sized.problem}." for sized in expectations.sized if sized.problem
    ]
    for example in expectations.calls[: len(expectations.examples)]:
        other_sizes = [
            (sized, sized.call) for sized in expectations.sized if sized.method == example.method and sized.call
        ]
        usual = checker.check(exported.files, [example]) if other_sizes else ProgramCheck()
        if usual.fault and not usual.is_coarse:
            notes.append(f"No other size of {example.method} is checked, since at the example's {usual.fault.reason}.")
            continue
        # At the example's size numerics can tell rounding from a fault, so the others are held to that error.
        checks |= {sized: checker.check(exported.files, [call], usual.differences) for sized, call in other_sizes}
    if right := [sized for sized, check in checks.items() if check.is_right]:
        notes.append(f"The outputs are eager PyTorch's for {_at(right)}, on inputs made from the example.")
    if unsettled := [sized for sized, check in checks.items() if not check.fault and not check.is_settled]:
        notes.append(f"The outputs for {_at(unsettled)} differ from eager PyTorch's, perhaps only by rounding or ties.")
    failed = next(((sized, check) for sized, check in checks.items() if check.fault), None)
    return _with_fault(exported, checker, *failed, notes) if failed else SizeChecks(notes=notes)


def _with_fault(
    exported: Exported, checker: Checker, sized: SizedCall, check: ProgramCheck, notes: list[str]
) -> SizeChecks:
    assert check.fault is not None
    diagnosis = diagnose(exported.export, checker, check.fault, sized.call) if exported.export else None
    guilty = diagnosis.guilty[-1].layer if diagnosis and diagnosis.guilty else None
    explanation = f"The program fails for {_at([sized])}: {check.fault.reason}."
    if diagnosis and diagnosis.guilty:
        explanation += f" That comes from {diagnosis.layers}."
    fault = SizeFault(
        method=sized.method,
        explanation=explanation,
        is_wrong=check.fault.stage is Stage.OUTPUTS,
        module=guilty.module if guilty else None,
        source=guilty.source if guilty else None,
    )
    return SizeChecks(notes=[explanation, *notes], fault=fault, diagnosis=diagnosis)


def _at(calls: Iterable[SizedCall]) -> str:
    """Return text such as `forward at 1x8 and 63x8`."""
    by_method: dict[str, list[str]] = {}
    for call in calls:
        by_method.setdefault(call.method, []).append(shapes_in_words(call.shapes))
    return listed(f"{method} at {listed(sizes)}" for method, sizes in by_method.items())
