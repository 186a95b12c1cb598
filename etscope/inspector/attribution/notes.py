"""What a reader must know to trust a capture's timings."""

from collections.abc import Iterator

import numpy as np

from etscope.backends.events import HOST_CLOCK
from etscope.capture.device import Device
from etscope.capture.opening import Capture
from etscope.inspector.attribution.runs import EventRole, Runs
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import CYCLES, UNKNOWN_TICKS, Units
from etscope.program.unknown import NEWER, has_unknown_fields, unknown_parts
from etscope.support.caller import for_caller, hint, option
from etscope.support.notes import EMULATED_TIMES, REFERENCE_TIMES
from etscope.support.wording import listed

_RUNTIME_SPANS = ("Program::", "Method::")  # How the names of ExecuTorch's own spans begin.
STOPPED_CLOCK_REMEDY = (
    "Have the board's et_pal_current_ticks() return a running counter, or a finer one, and trace again."
)


def timing_notes(timings: Timings, units: Units) -> Iterator[str]:
    yield from doubts_about_the_clock(timings, units)
    yield from timings.capture.notes
    yield from whose_times(timings.capture)
    yield from timings.notes
    if (timings.runs.has_tensors & timings.timed).any():
        yield "Tensor capture was on: copying tensors is inside these timings, and can double a small op's."
    yield from _missing_files(timings)
    yield from unknown_part_notes(timings.capture)
    if not timings.runs.times_instructions:
        yield "The runtime timed only whole methods; set its profiling level to all events to see operators."
    yield from _clocks(timings, units)
    if any(output.dynamic for site in timings.sites for output in site.outputs):
        yield "Shapes marked * are dynamic: the sizes shown are bounds or examples."
    if any(key.role is EventRole.SPAN and not key.name.startswith(_RUNTIME_SPANS) for key in timings.runs.keys):
        # The whole command, since `etscope memory` has a --by of its own.
        span_table = for_caller(command="`etscope inspect --by span`", python='`table("span")`')
        yield f"The trace has spans that the application or a backend added; {span_table} lists them."


def doubts_about_the_clock(timings: Timings, units: Units) -> Iterator[str]:
    if timings.runs.stood_still.any():
        yield f"These times are wrong: {stopped_clock(timings.runs)}, which count as 0. {STOPPED_CLOCK_REMEDY}"
    yield from guessed_unit_notes(units)


def stopped_clock(runs: Runs) -> str:
    """Return a clause that says in how many runs the clock stood still, and at what value."""
    times = np.unique(runs.trace.profile.end[runs.whole[runs.stood_still]])
    at = f" at {times[0]}" if len(times) == 1 else ""
    return f"the clock stands still{at} in {runs.stood_still.sum():,} of {len(runs):,} runs"


def guessed_unit_notes(units: Units) -> Iterator[str]:
    if units.guessed_from is None:
        return
    if units.ticks == UNKNOWN_TICKS:
        advice = hint(" Give their rate with {clock_hz}, or their unit with {ticks}.")
        yield f"Times are in ticks of an unknown length, since {units.guessed_from}.{advice}"
        return
    advice = hint(
        " {ticks} settles it: cycles on bare metal, us on Arduino, ns under Linux. "
        "On Zephyr, give the rate of its ticks with {clock_hz}."
    )
    yield f"It is a guess that the clock counts {units.ticks}, since {units.guessed_from}.{advice}"


def counts_cycles(timings: Timings, units: Units) -> bool:
    """Return whether the trace's clock, or any delegate's, counts cycles."""
    return units.ticks == CYCLES or any(site.unit == CYCLES for site in timings.sites)


def whose_times(capture: Capture) -> Iterator[str]:
    yield from stand_in_notes(capture)
    if capture.runtime and capture.runtime != "reference":
        assert capture.manifest is not None
        device = capture.manifest.device or Device()
        place = f"{device.name}: " if device.name and not device.is_emulated else ""
        threads = capture.manifest.options.get("threads")  # From a file, so it may be no number.
        using = f", with {threads} thread{'' if threads == 1 else 's'}" if threads else ""
        yield f"Traced on the {capture.runtime} runtime, on {place}{capture.cpu or 'an unknown CPU'}{using}."
        yield from _conditions(device)


def stand_in_notes(capture: Capture) -> list[str]:
    """Return a note if the capture's times are no device's."""
    return [REFERENCE_TIMES] if capture.runtime == "reference" else emulation_notes(capture)


def emulation_notes(capture: Capture) -> list[str]:
    device = capture.manifest.device if capture.manifest else None
    return [EMULATED_TIMES] if device and device.is_emulated else []


def _conditions(device: Device) -> Iterator[str]:
    changes = []
    if device.celsius_before and device.celsius_after:
        changes.append(f"the hottest core went from {device.celsius_before:.0f} to {device.celsius_after:.0f} °C")
    if device.megahertz_before and device.megahertz_after:
        changes.append(f"the top clock went from {device.megahertz_before:,.0f} to {device.megahertz_after:,.0f} MHz")
    if changes and device.name:
        yield f"From before the runs to after them, {' and '.join(changes)}."


def unknown_part_notes(capture: Capture) -> Iterator[str]:
    program = capture.program
    if program is None:
        return
    for method in program.methods.values():
        if parts := unknown_parts(method):
            yield (
                f"{method.name} has {listed(parts)}, which etscope does not know, so it cannot be replayed, and its "
                f"tensors' sizes and lifetimes may be off. {NEWER}"
            )
    if has_unknown_fields(program):
        yield f"{program.name} has fields that etscope does not know, and does not use. {NEWER}"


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
    if any(site.role == "profiling" for site in timings.sites):
        yield "A delegate dumps its profile inside its call, so the call and the method are slower than in real use."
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
