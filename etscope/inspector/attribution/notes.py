"""What a reader must know to trust a capture's timings."""

from collections.abc import Iterator

from etscope.backends.events import HOST_CLOCK
from etscope.inspector.attribution.runs import Role
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units


def timing_notes(timings: Timings, units: Units) -> Iterator[str]:
    capture, sites = timings.capture, timings.sites
    yield from capture.notes
    if capture.manifest and capture.manifest.runtime == "reference":
        yield "Traced on etscope's reference runtime: these are torch kernels on the host, not a device's times."
    elif capture.manifest and capture.manifest.runtime:
        yield f"Traced on the {capture.manifest.runtime} runtime, on {capture.manifest.cpu or 'an unknown CPU'}."
    yield from timings.notes
    if (timings.runs.has_tensors & timings.timed).any():
        yield "Tensor capture was on: copying tensors is inside these timings, and can double a small op's."
    if capture.record is None:
        yield "No ETRecord: with one (--etrecord), rows get their module and source line."
    elif not capture.record.methods:
        yield f"{capture.record.name} maps no instructions, so it adds no layers."
    if capture.program is None:
        delegated = any(site.kind == "kernel" for site in sites)
        adds = (
            "delegate kernels are linked through the payload, more surely"
            if delegated
            else "primitive ops get their names"
        )
        yield f"No program: with one (--pte), {adds}, and every operator gets its shapes."
    if not (timings.runs.event_role == Role.CALL).any():
        yield "The runtime timed only whole methods; set its profiling level to all events to see operators."
    if clocks := sorted({site.clock for site in sites} - {HOST_CLOCK}):
        yield (
            f"Rows on another clock ({', '.join(clocks)}) stand outside the method's total; "
            "their share is of their own clock."
        )
    if units.clock_hz is None and "cycles" in {site.unit or units.ticks for site in sites}:
        yield "Cycles are shown as cycles; --clock-hz converts them, and --ticks says what the clock counts."
    if any(each.dynamic for site in sites for each in site.outputs):
        yield "Shapes marked * are dynamic: the sizes shown are bounds or examples."
    if any(key.role is Role.SPAN and not key.name.startswith(("Program::", "Method::")) for key in timings.runs.keys):
        yield "The trace has spans of the application's own; `--by span` lists them."
