"""Ask each delegate's backend what its events stand for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from etscope.backends.events import DelegateSite, EventReader, Kernel, LoggedEvent
from etscope.capture.opening import Capture
from etscope.errors import Damage, FormatError
from etscope.extensions import registry
from etscope.inspector.attribution.model import MethodModel


def event_reader(backend: str | None) -> EventReader:
    return ((registry.find("events", backend) if backend else None) or EventReader)()


def backend_of(model: MethodModel, instruction: int, event_names: Sequence[str]) -> str | None:
    """From the program or the record; failing both, from what the events look like."""
    if model.listing and instruction in model.listing:
        return model.listing[instruction].backend
    if instruction in model.maps.delegates:
        return model.maps.delegates[instruction].backend
    return next((name for name in registry.names("events") if event_reader(name).recognises(event_names)), None)


def host_ticks(capture: Capture) -> str | None:
    """What the trace's clock counts, if one of the capture's backends implies it."""
    backends = {
        each.backend
        for method in (capture.program.methods.values() if capture.program else ())
        for each in method.delegates
    }
    backends |= {
        each.backend
        for maps in (capture.record.methods.values() if capture.record else ())
        for each in maps.delegates.values()
    }
    if not backends and capture.trace:
        names = [capture.trace.text(code) for code in range(min(len(capture.trace.strings), 1000))]
        backends = {
            name
            for name in registry.names("events")
            if (reader := event_reader(name)).host_ticks and reader.recognises(names)
        }
    return next(filter(None, (event_reader(name).host_ticks for name in sorted(backends))), None)


def explain(
    model: MethodModel, instruction: int, events: Sequence[LoggedEvent], *, with_record: bool = True, program: str = ""
) -> list[Kernel]:
    """Raises Unexplained if the events cannot be this model's."""
    backend = backend_of(model, instruction, [event.name for event in events])
    with reading_payload(program, model, instruction):
        return event_reader(backend).explain(delegate_site(model, instruction, events, with_record=with_record))


def delegate_site(
    model: MethodModel, instruction: int, events: Sequence[LoggedEvent] = (), *, with_record: bool = True
) -> DelegateSite:
    site = DelegateSite(events, model.payload(instruction))
    if with_record and instruction in model.maps.delegates:
        site.graph, site.handles = model.graph, model.maps.handles.get(instruction, ())
        site.handles_by_id = model.maps.delegates[instruction].handles_by_id
    return site


@contextmanager
def reading_payload(program: str, model: MethodModel, instruction: int) -> Iterator[None]:
    try:
        yield
    except Damage as damage:
        cause = f"the delegate payload of instruction {instruction} in {model.name} is damaged: {damage}"
        raise FormatError(program, cause, "Copy or export the program again.") from None
