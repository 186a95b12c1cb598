"""The calls to make of a program, from saved inputs or made-up ones."""

from collections.abc import Sequence
from typing import Any

from etscope.capture.calls import name_of, read_calls
from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.etrecord.record import EXAMPLE_INPUTS, Record
from etscope.program.model import Program
from etscope.program.signature import check_values, method_named, position_inputs
from etscope.support.caller import hint, option
from etscope.support.notes import MADE_UP_INPUTS
from etscope.targets.arranging import fitted, input_names
from etscope.targets.capturing import Step
from etscope.targets.values import leaves, made_up_inputs


def saved_steps(program: Program, record: Record | None, inputs: Any, methods: Sequence[str]) -> list[Step]:
    """`inputs` is whatever `read_calls` takes."""
    unnamed = methods[0] if methods else _default_method(program)
    steps = []
    for call in read_calls(inputs).values():
        name = call.method or unnamed
        if not methods or name in methods:
            method = method_named(program, name)
            names = input_names(record, name)
            steps.append(Step(name, fitted(method, method.inputs, call.inputs, name_of(inputs), names)))
    if not steps:
        raise UsageError(name_of(inputs), f"it has no call of {' or '.join(methods)}", f"Check {option('method')}.")
    return steps


def steps_on_ones(program: Program, methods: Sequence[str]) -> list[Step]:
    return [Step(name, made_up_inputs(method_named(program, name))) for name in methods or _working(program)]


def made_up_note(program: Program, steps: Sequence[Step], remedy: str) -> str:
    if any(position_inputs(method_named(program, step.method)) for step in steps):
        return f"{MADE_UP_INPUTS} at its largest size, and positions began at 0; {remedy}"
    return f"{MADE_UP_INPUTS}; {remedy}"


def best_steps(capture: Capture, inputs: Any, methods: Sequence[str]) -> tuple[list[Step], list[str]]:
    """On the given inputs, or else the most real ones that the capture has; and a note if they are less than that."""
    program = capture.require_program("running")
    saved = capture.files.calls if inputs is None else inputs
    if saved is not None:
        return saved_steps(program, capture.record, saved, methods), []
    suites = capture.bundle.suites if capture.bundle else []
    cases = [(suite.method_name, case) for suite in suites for case in suite.test_cases]
    if bundled := [Step(name, case.inputs) for name, case in cases if not methods or name in methods]:
        return bundled, []
    remedy = hint("{inputs} takes others.")
    if examples := _example_steps(program, capture.record, methods or _working(program)):
        return examples, [f"The inputs are the record's examples; {remedy}"]
    steps = steps_on_ones(program, methods)
    return steps, [made_up_note(program, steps, remedy)]


def uncalled_methods(program: Program, steps: Sequence[Step]) -> list[str]:
    """Those that do some work, and that no step calls."""
    called = {step.method for step in steps}
    return [name for name in program.working_methods if name not in called]


def _example_steps(program: Program, record: Record | None, methods: Sequence[str]) -> list[Step]:
    """Empty unless the record has inputs that fit each method."""
    steps = []
    for method in (method_named(program, name) for name in methods):
        graph_name = record.graph_name(method.name) if record else None
        examples = record.saved(graph_name + EXAMPLE_INPUTS) if record and graph_name else None
        try:
            inputs = leaves(() if examples is None else examples)
            check_values(method, method.inputs, inputs, program.name)
        except UsageError:
            return []
        steps.append(Step(method.name, inputs))
    return steps


def _working(program: Program) -> list[str]:
    return program.working_methods or [_default_method(program)]


def _default_method(program: Program) -> str:
    return "forward" if "forward" in program.methods else next(iter(program.methods), "forward")
