"""Ask each delegate's backend what its events stand for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from etscope.backends.contradictions import without_contradictions
from etscope.backends.events import DelegateSite, EventReader, Kernel, LoggedEvent, Unexplained
from etscope.errors import Damage, FormatError
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.model import MethodModel


def event_reader(backend: str | None, extensions: Extensions) -> EventReader:
    """Return the backend's own reader, or else the general one."""
    reader_class = extensions.find("events", backend) if backend else None
    return reader_class() if reader_class else EventReader()


def backend_of(model: MethodModel, instruction: int, events: Sequence[LoggedEvent] = ()) -> str | None:
    """Name a delegate's backend from the program or the record, or else from what its events look like."""
    if model.listing and instruction in model.listing:
        return model.listing[instruction].backend
    if instruction in model.maps.delegates:
        return model.maps.delegates[instruction].backend
    for backend in model.extensions.names("events"):
        reader = event_reader(backend, model.extensions)
        if events and reader.recognises([event.name for event in events]):
            with suppress(Unexplained):
                reader.explain(DelegateSite(events))
                return backend
    return None


def explain(
    model: MethodModel, instruction: int, events: Sequence[LoggedEvent], *, with_record: bool = True, program: str = ""
) -> list[Kernel]:
    """Raises Unexplained if the events cannot be this model's. `program` is the file to blame for a damaged payload."""
    backend = backend_of(model, instruction, events)
    with reading_payload(program, model, instruction):
        site = delegate_site(model, instruction, events, with_record=with_record)
        return without_contradictions(event_reader(backend, model.extensions).explain(site), site)


def delegate_site(
    model: MethodModel, instruction: int, events: Sequence[LoggedEvent] = (), *, with_record: bool = True
) -> DelegateSite:
    payload = model.payload(instruction)
    decodings = model.payload_decodings.setdefault(instruction, {})
    if not with_record or instruction not in model.maps.delegates:
        return DelegateSite(events=events, payload=payload, decodings=decodings)
    return DelegateSite(
        events=events,
        payload=payload,
        graph=model.graph,
        handles=model.maps.handles.get(instruction, ()),
        handles_by_id=model.maps.delegates[instruction].handles_by_id,
        decodings=decodings,
    )


@contextmanager
def reading_payload(program: str, model: MethodModel, instruction: int) -> Iterator[None]:
    """Turn a backend's Damage into an error that names the program."""
    try:
        yield
    except Damage as damage:
        cause = f"the delegate payload of instruction {instruction} in {model.name} is damaged: {damage}"
        raise FormatError(program, cause, "Copy or export the program again.") from None
