"""The calls to make of a program, from saved inputs or made-up ones."""

from collections.abc import Sequence
from typing import Any

from etscope.capture.calls import name_of, read_calls
from etscope.capture.input_origins import InputOrigin, known_inputs, recorded_inputs
from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.etrecord.record import Record
from etscope.program.model import Method, Program
from etscope.program.signature import cache_position, check_values, method_named
from etscope.support.caller import hint, option
from etscope.support.notes import Note, NoteCode, with_code
from etscope.support.wording import listed
from etscope.targets.arranging import fitted, input_names
from etscope.targets.capturing import Step
from etscope.targets.values import leaves, made_up_inputs
from etscope.tensors.data import type_of


def saved_steps(program: Program, record: Record | None, inputs: Any, methods: Sequence[str]) -> list[Step]:
    """`inputs` is whatever `read_calls` takes."""
    unnamed = methods[0] if methods else _default_method(program)
    steps = []
    for call in read_calls(inputs).values():
        name = call.method or unnamed
        if not methods or name in methods:
            method = method_named(program, name)
            values = fitted(method, method.inputs, call.inputs, name_of(inputs), input_names(record, name))
            steps.append(Step(name, values))
    if not steps:
        raise UsageError(name_of(inputs), f"it has no call of {' or '.join(methods)}", f"Check {option('method')}.")
    return steps


def best_steps(capture: Capture, inputs: Any, methods: Sequence[str]) -> tuple[list[Step], list[str]]:
    """Return calls on the given inputs; or else on the most real ones in the capture, with a note that says which."""
    program = capture.require_program("running")
    if inputs is not None:
        return saved_steps(program, capture.record, inputs, methods), []
    for origin in known_inputs(capture):
        if steps := _steps_from(origin, capture, methods):
            break
    was_made_up = origin is InputOrigin.SAVED and with_code(capture.notes, NoteCode.MADE_UP_INPUTS)
    calls = f"{listed(map(_in_words, steps))}.{hint(' {inputs} takes others.')}"
    if origin is not InputOrigin.ONES and not was_made_up:
        return steps, [f"The inputs are {origin.value}: {calls}"]
    has_positions = any(cache_position(method_named(program, step.method)) is not None for step in steps)
    detail = " at its largest size, and positions began at 0" if has_positions else ""
    return steps, [Note(f"Every input was all ones{detail}: {calls}", NoteCode.MADE_UP_INPUTS)]


def _steps_from(origin: InputOrigin, capture: Capture, methods: Sequence[str]) -> list[Step]:
    """Return the calls from one origin, or none if it has no inputs for these methods."""
    program = capture.require_program("running")
    wanted = methods or program.working_methods or [_default_method(program)]
    if origin is InputOrigin.BUNDLE and capture.bundle:
        suites = [suite for suite in capture.bundle.suites if not methods or suite.method_name in methods]
        return [Step(suite.method_name, case.inputs) for suite in suites for case in suite.test_cases]
    if origin is InputOrigin.SAVED:
        return saved_steps(program, capture.record, capture.files.calls, methods)
    if origin is InputOrigin.RECORD:
        return recorded_steps(program, capture.record, wanted)
    return [Step(name, made_up_inputs(method_named(program, name))) for name in wanted]


def _in_words(step: Step) -> str:
    return f"{step.method}({', '.join(str(type_of(value) or value) for value in leaves(step.inputs))})"


def uncalled_methods(program: Program, steps: Sequence[Step]) -> list[str]:
    """List the methods that do some work, and that no step calls."""
    called = {step.method for step in steps}
    return [name for name in program.working_methods if name not in called]


def recorded_steps(program: Program, record: Record | None, methods: Sequence[str]) -> list[Step]:
    """Return a call of each method on the record's inputs, or none unless it has inputs that fit them all."""
    steps = []
    for method in (method_named(program, name) for name in methods):
        saved = [leaves(values) for values in recorded_inputs(record, method.name).values() if values is not None]
        inputs = next((values for values in (*saved, []) if _fits(method, values)), None)
        if inputs is None:
            return []
        steps.append(Step(method.name, inputs))
    return steps


def _fits(method: Method, inputs: list[Any]) -> bool:
    try:
        check_values(method, method.inputs, inputs, method.name)
    except UsageError:
        return False
    return True


def _default_method(program: Program) -> str:
    return "forward" if "forward" in program.methods else next(iter(program.methods), "forward")
