"""What a reader must know to trust a capture's timings."""

from collections.abc import Iterator

from etscope.backends.events import HOST_CLOCK
from etscope.capture.opening import Capture
from etscope.inspector.attribution.runs import Role
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import CYCLES, Units
from etscope.support.caller import for_caller, hint, option

_RUNTIME_SPANS = ("Program::", "Method::")  # How the names of ExecuTorch's own spans begin.


def timing_notes(timings: Timings, units: Units) -> Iterator[str]:
    yield from timings.capture.notes
    yield from _whose_times(timings.capture)
    yield from timings.notes
    if (timings.runs.has_tensors & timings.timed).any():
        yield "Tensor capture was on: copying tensors is inside these timings, and can double a small op's."
    yield from _missing_files(timings)
    if not timings.runs.times_instructions:
        yield "The runtime timed only whole methods; set its profiling level to all events to see operators."
    yield from _clocks(timings, units)
    if any(output.dynamic for site in timings.sites for output in site.outputs):
        yield "Shapes marked * are dynamic: the sizes shown are bounds or examples."
    if any(key.role is Role.SPAN and not key.name.startswith(_RUNTIME_SPANS) for key in timings.runs.keys):
        # The whole command, since `etscope memory` has a --by of its own.
        span_table = for_caller(command="`etscope inspect --by span`", python='`table("span")`')
        yield f"The trace has spans of the application's own; {span_table} lists them."


def counts_cycles(timings: Timings, units: Units) -> bool:
    """Whether the trace's clock does, or any delegate's."""
    return units.ticks == CYCLES or any(site.unit == CYCLES for site in timings.sites)


def only_delegates_count_cycles(timings: Timings, units: Units) -> bool:
    """Then a clock rate does nothing to a method's total. If nothing at all counts cycles, `timing_notes` says so."""
    return units.ticks != CYCLES and counts_cycles(timings, units)


def _whose_times(capture: Capture) -> Iterator[str]:
    if capture.runtime == "reference":
        yield "Traced on etscope's reference runtime: these are torch kernels on the host, not a device's times."
    elif capture.runtime:
        yield f"Traced on the {capture.runtime} runtime, on {capture.cpu or 'an unknown CPU'}."


def _missing_files(timings: Timings) -> Iterator[str]:
    capture = timings.capture
    if capture.record is None:
        yield f"No ETRecord: with one{hint(' ({etrecord})')}, rows get their module and source line."
    elif not capture.record.methods:
        yield f"{capture.record.name} maps no instructions, so it adds no layers."
    if capture.program is None:
        if any(site.kind == "kernel" for site in timings.sites):
            gain = "delegate kernels are linked through the payload, more surely"
        else:
            gain = "primitive ops get their names"
        yield f"No program: with one{hint(' ({pte})')}, {gain}, and every operator gets its shapes."


def _clocks(timings: Timings, units: Units) -> Iterator[str]:
    other_clocks = sorted({site.clock for site in timings.sites} - {HOST_CLOCK})
    if other_clocks:
        yield (
            f"Rows on another clock ({', '.join(other_clocks)}) stand outside the method's total; "
            "their share is of their own clock."
        )
    if units.clock_hz is None and counts_cycles(timings, units):
        advice = hint("; {clock_hz} converts them, and {ticks} says what the clock counts")
        yield f"Cycles are shown as cycles{advice}."
    yield from idle_rate_notes(timings, units)


def idle_rate_notes(timings: Timings, units: Units) -> Iterator[str]:
    if units.clock_hz is not None and not counts_cycles(timings, units):
        manifest = timings.capture.manifest
        was_saved = manifest is not None and manifest.clock_hz == units.clock_hz
        rate = "The clock rate that was saved with the capture" if was_saved else option("clock_hz")
        advice = hint(" If the trace's clock does, pass {ticks=cycles}.")
        yield f"{rate} has no effect, since nothing here is known to count cycles.{advice}"
