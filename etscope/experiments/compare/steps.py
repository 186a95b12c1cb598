"""The calls that both programs are given."""

from collections.abc import Sequence
from typing import Any

from etscope.capture.opening import Capture
from etscope.errors import MismatchError, UsageError
from etscope.program.signature import check_values
from etscope.targets.capturing import Step
from etscope.targets.values import leaves
from etscope.workflows.steps import best_steps, recorded_steps, uncalled_methods


def steps_of_both(
    base: Capture, new: Capture, inputs: Any, methods: Sequence[str]
) -> tuple[list[list[Step]], list[str]]:
    """Give both the same inputs, if one side's fit the other. A method that only one has is not called."""
    # Saved inputs are more real than a record's examples.
    first, second = (new, base) if new.files.calls and not base.files.calls else (base, new)
    other = second.require_program("compare")
    steps, notes = _steps(first, second, inputs, methods)
    if not steps:
        raise MismatchError(new.name, f"it has none of the methods of {base.name}", "Compare two exports of one model.")
    try:
        for step in steps:
            method = other.methods[step.method]
            check_values(method, method.inputs, leaves(step.inputs), other.name)
    except UsageError:
        if inputs is not None:
            raise
    else:
        return [steps, steps], notes
    methods = methods or list(dict.fromkeys(step.method for step in steps))
    second_steps, second_notes = _steps(second, first, inputs, methods)
    notes = [*notes, *second_notes, "The two programs do not take the same calls, so each ran on inputs of its own."]
    return [steps, second_steps] if first is base else [second_steps, steps], notes


def _steps(capture: Capture, other: Capture, inputs: Any, methods: Sequence[str]) -> tuple[list[Step], list[str]]:
    """A method that the inputs leave out gets the record's example, unless the calls are those of a generation."""
    program = capture.require_program("compare")
    steps, notes = best_steps(capture, inputs, methods)
    if capture.settings.phases is None:
        left = [name for name in uncalled_methods(program, steps) if name in methods or not methods]
        added = [step for name in left for step in recorded_steps(program, capture.record, [name])]
        steps += added
        notes += [f"{step.method} ran on the record's example." for step in added]
    return [step for step in steps if step.method in other.require_program("compare").methods], notes
