"""Which of a model's methods a run can be, by its instructions, its captured shapes and its delegates' kernels."""

from collections.abc import Mapping

from etscope.backends.events import LoggedEvent, Unexplained
from etscope.capture.opening import Capture
from etscope.errors import MismatchError
from etscope.etdump.trace import DELEGATE_CALL, OPERATOR_CALL, EventOrigin
from etscope.inspector.attribution.delegates import explain
from etscope.inspector.attribution.listing import UNKNOWN_CALL, Listing, first_difference, has_jumps
from etscope.inspector.attribution.model import WRONG_FILE_REMEDY, MethodModel
from etscope.inspector.attribution.runs import Runs
from etscope.tensors.data import TensorType

_REASONS_SHOWN = 3  # An error is one line, and a program can have dozens of methods.

_Outputs = Mapping[int, TensorType]  # The last output that each instruction logged.


def candidate_methods(
    capture: Capture, runs: Runs, models: Mapping[str, MethodModel], run: int, traced: Listing
) -> tuple[str, ...]:
    """Return the methods that fit the run, whose instructions are `traced`. Raise MismatchError if none does."""
    outputs = _captured_outputs(runs, run)
    timed = runs.times_instructions
    conflicts = {name: _conflict(model, traced, outputs, timed) for name, model in models.items()}
    fitting = [name for name in models if conflicts[name] is None]
    if len(fitting) > 1:
        program = capture.program.name if capture.program else ""
        conflicts |= {name: _kernel_conflict(models[name], traced, program) for name in fitting}
        fitting = [name for name in fitting if conflicts[name] is None]
    if fitting:
        return tuple(fitting)
    if not traced and capture.program is None:
        return ("(constant method)",)  # Methods that only return a constant are in the program, not the record.
    culprit = capture.program or capture.record
    assert culprit is not None
    reasons = [f"in {name}, {conflict}" for name, conflict in conflicts.items()]
    detail = "; ".join(reasons[:_REASONS_SHOWN])
    cause = f"this is not the model that {runs.trace.name} traced: run {run} matches no method ({detail})"
    raise MismatchError(culprit.name, cause, WRONG_FILE_REMEDY)


def _captured_outputs(runs: Runs, run: int) -> _Outputs:
    debug = runs.trace.debug
    last_row = {}
    for row in runs.values(run):
        is_tensor = debug.sizes[row] >= 0
        if is_tensor and not debug.is_output[row] and debug.origin[row] == EventOrigin.RUNTIME:
            last_row[int(debug.instruction[row])] = row
    return {instruction: runs.trace.tensor_type(row) for instruction, row in last_row.items()}


def _conflict(model: MethodModel, traced: Listing, outputs: _Outputs, times_instructions: bool) -> str | None:
    """Say why the run cannot be this method, by the program if there is one, and else by the record."""
    if model.listing is not None:
        return (
            first_difference(traced, model.listing)
            or _count_conflict(model.listing, traced, times_instructions)
            or _planned_shape_conflict(model.listing, outputs)
        )
    if times_instructions and not traced:
        return "there are instructions, and the run has none"
    return _record_conflict(model, traced, outputs)


def _count_conflict(listing: Listing, traced: Listing, times_instructions: bool) -> str | None:
    should_show_all = times_instructions and not has_jumps(traced)
    too_few = should_show_all and len(traced) < sum(entry.call != UNKNOWN_CALL for entry in listing.values())
    if too_few or not traced.keys() <= listing.keys():
        return f"there are {len(listing)} instructions, and the run has {len(traced)}"
    return None


def _planned_shape_conflict(listing: Listing, outputs: _Outputs) -> str | None:
    for number, captured in outputs.items():
        if number not in listing or not listing[number].outputs:
            continue
        planned = listing[number].outputs[-1]
        if not planned.dynamic and planned.shape != captured.shape and planned.numel and captured.numel:
            return f"instruction {number} makes a {planned}, and made a {captured} in the trace"
    return None


def _record_conflict(model: MethodModel, traced: Listing, outputs: _Outputs) -> str | None:
    links = model.links(traced)
    if links.refusal or model.graph is None:
        return links.refusal
    for number, captured in outputs.items():
        link = links.by_instruction.get(number)
        if link is None or link.node is None or traced[number].call != OPERATOR_CALL:
            continue
        recorded = model.graph.output_types(link.node)
        if len(recorded) == 1 and not recorded[0].dynamic and recorded[0].numel != captured.numel:
            return f"instruction {number} makes a {recorded[0]}, and made a {captured} in the trace"
    return None


def _kernel_conflict(model: MethodModel, traced: Listing, program: str) -> str | None:
    for number, entry in traced.items():
        if entry.call != DELEGATE_CALL or not entry.kernels:
            continue
        events = [LoggedEvent(name=name, metadata=b"", start=0, end=0, inside_call=True) for name in entry.kernels]
        try:
            explain(model, number, events, program=program)
        except Unexplained as reason:
            return str(reason)
    return None
