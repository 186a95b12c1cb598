"""Make a Site of each event that a delegate logged, with its backend's help."""

import numpy as np

from etscope.backends.events import Kernel, LoggedEvent, Unexplained
from etscope.capture.opening import Capture
from etscope.errors import MismatchError
from etscope.inspector.attribution.delegates import backend_of, explain
from etscope.inspector.attribution.method_events import MethodEvents
from etscope.inspector.attribution.model import WRONG_FILE_REMEDY, MethodModel
from etscope.inspector.attribution.runs import WRAP
from etscope.inspector.attribution.sites import UNKNOWN_BACKEND, Site


def kernel_sites(events: MethodEvents, model: MethodModel, instruction: int, numbers: list[int]) -> dict[int, Site]:
    """Make a Site for each of the keys `numbers`, which are all that one delegate instruction logged."""
    logged = [_logged_event(events, number) for number in numbers]
    backend = backend_of(model, instruction, logged) or UNKNOWN_BACKEND
    sites = {}
    for number, kernel in zip(numbers, _explain(events, model, instruction, logged), strict=True):
        sites[number] = Site(
            method=events.label,
            instruction=instruction,
            name=kernel.name,
            kind="kernel",
            backend=backend,
            op=kernel.op,
            layer=kernel.layer,
            nodes=kernel.nodes,
            fused=kernel.fused or tuple(node.op for node in kernel.nodes[1:] if not node.is_quantization),
            role=kernel.role,
            inputs=kernel.inputs,
            outputs=kernel.outputs,
            channels_last=kernel.channels_last,
            weight_bits=kernel.weight_bits,
            clock=kernel.clock,
            unit=kernel.unit,
            details=kernel.details,
            parent_key=None if kernel.parent is None else numbers[kernel.parent],
            charged_keys=tuple((numbers[position], share) for position, share in kernel.charges),
            note=kernel.note,
        )
    return sites


def _logged_event(events: MethodEvents, number: int) -> LoggedEvent:
    """An event that lies inside its delegate's call is timed from the start of that call."""
    trace = events.runs.trace
    key = events.keys[number]
    event = events.first[number]
    start = int(trace.profile.start[event])
    inside_call = True  # If calls were not timed, nothing speaks against it.
    if key.instruction in events.call_keys:
        offset = _offset_in_call(events, event, events.call_keys[key.instruction])
        inside_call = offset is not None
        if offset is not None:
            start = offset
    metadata = int(trace.profile.metadata[event])
    return LoggedEvent(
        name=key.name,
        metadata=trace.strings[metadata] if metadata >= 0 else b"",
        start=start,
        end=start + int(events.runs.event_duration[event]),
        inside_call=inside_call,
    )


def _offset_in_call(events: MethodEvents, event: int, call_key: int) -> int | None:
    """Return how long after its call's start an event starts, or None if it lies outside the call."""
    runs = events.runs
    starts = runs.trace.profile.start
    if starts[event] == 0:  # Only a duration was logged.
        return None
    call = events.first[call_key]
    if call < event:  # A call is written after its events, so this event is in a later call than the first.
        end_of_run = runs.events(int(runs.event_run[event])).stop
        call = event + int(np.argmax(runs.event_key[event:end_of_run] == call_key))
    offset = int(starts[event]) - int(starts[call])
    if runs.wraps:
        offset %= WRAP
    latest = int(runs.event_duration[call]) - int(runs.event_duration[event])
    return offset if 0 <= offset <= latest else None


def _explain(events: MethodEvents, model: MethodModel, instruction: int, logged: list[LoggedEvent]) -> list[Kernel]:
    program = events.capture.program
    try:
        return explain(model, instruction, logged, program=program.name if program else "")
    except Unexplained as reason:
        cause = (
            f"this is not the model that {events.runs.trace.name} traced: "
            f"in instruction {instruction} of {events.label}, {reason}"
        )
        culprit = _file_to_blame(events.capture, model, instruction, logged)
        raise MismatchError(culprit, cause, WRONG_FILE_REMEDY) from None


def _file_to_blame(capture: Capture, model: MethodModel, instruction: int, logged: list[LoggedEvent]) -> str:
    """With both files, the record is the wrong one if the program alone explains the events."""
    if capture.program is None or capture.record is None:
        return (capture.program or capture.record or capture).name
    try:
        explain(model, instruction, logged, with_record=False, program=capture.program.name)
    except Unexplained:
        return capture.program.name
    return capture.record.name
