"""Work out what a trace's clock counts, which the trace does not say.

An operating system counts nanoseconds, in 64 bits. Cortex-M, ESP32 and Cadence cores count cycles, in 32. Arduino
counts microseconds, and Zephyr its kernel's ticks.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from etscope.etdump.trace import NATIVE_PREFIX
from etscope.extensions.extensions import Extensions
from etscope.inspector.attribution.delegates import event_reader
from etscope.inspector.attribution.runs import WRAP, EventRole, Runs
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import CYCLES, UNKNOWN_TICKS
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.program.model import KernelCall

_UNIX_TIME = 10**18  # In nanoseconds, the year 2001. Cadence's operators use the date when built for a computer.
_FEW_TICKS = 10  # No event is logged in fewer nanoseconds or cycles than this.


@dataclass(frozen=True)
class Ticks:
    unit: str
    guessed_from: str | None = None  # The evidence, if it leaves doubt; it follows "since".


def weigh_evidence(timings: Timings, extensions: Extensions) -> Ticks:
    """Decide what the clock counts, trying the strongest evidence first."""
    capture = timings.capture
    runs = timings.runs
    if capture.runtime:  # etscope ran it, under an operating system.
        return Ticks("ns")
    if runs.stood_still.all():
        return Ticks(UNKNOWN_TICKS)
    if capture.from_console_log:  # Only Arm's bare-metal runner prints its trace.
        return Ticks(CYCLES)
    board = _board_operators(timings) or _board_delegate(timings, extensions)
    if _has_long_ticks(runs, is_board=board is not None):
        return Ticks(UNKNOWN_TICKS, "whole instructions take less than one, as on Zephyr")
    if board:
        return board
    if runs.host_clock_wraps:
        return Ticks(CYCLES, "it is 32 bits wide, like a microcontroller's")
    return Ticks("ns")


def _board_operators(timings: Timings) -> Ticks | None:
    if not _has_board_operators(timings):
        return None
    if _latest_timestamp(timings.runs) >= _UNIX_TIME:
        return Ticks("ns", "its timestamps are dates")
    return Ticks(CYCLES, "the model has Cortex-M or Cadence operators")


def _has_board_operators(timings: Timings) -> bool:
    program = timings.capture.program
    if program is None:
        names = [key.name.removeprefix(NATIVE_PREFIX) for key in timings.runs.keys if key.role is EventRole.NATIVE]
        return any(OpName.parse(name) in kinds.ONLY_ON_MICROCONTROLLERS for name in names)
    calls = (call for method in program.methods.values() for call in method.instructions)
    return any(isinstance(call, KernelCall) and call.operator in kinds.FOR_MICROCONTROLLERS for call in calls)


def _board_delegate(timings: Timings, extensions: Extensions) -> Ticks | None:
    for backend, compile_specs in _delegates(timings, extensions):
        unit = event_reader(backend, extensions).host_ticks(compile_specs)
        if unit is None:
            continue
        if unit == "ns":
            return Ticks("ns", f"{backend} was compiled for Linux")
        if _latest_timestamp(timings.runs) >= WRAP:
            return Ticks("ns", f"{backend} ran with timestamps too large for a microcontroller's 32 bits")
        return Ticks(unit, f"{backend} mostly runs on microcontrollers")
    return None


def _delegates(timings: Timings, extensions: Extensions) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Yield each backend, with its compile specs if the program is at hand."""
    program = timings.capture.program
    if program is not None:
        for method in program.methods.values():
            yield from ((delegate.backend, delegate.compile_specs) for delegate in method.delegates)
        return
    backends = {site.backend for site in timings.sites if site.kind == "delegate" and site.backend}
    spans = [key.name for key in timings.runs.keys if key.role is EventRole.SPAN]
    if spans:  # Ethos-U logs nothing as a delegate.
        backends |= {name for name in extensions.names("events") if event_reader(name, extensions).recognises(spans)}
    yield from ((backend, {}) for backend in sorted(backends))


def _has_long_ticks(runs: Runs, *, is_board: bool) -> bool:
    """Return whether an instruction can take less than one tick."""
    instant = np.flatnonzero(runs.event_duration == 0)
    run_of_call = runs.event_run[instant[runs.event_role[instant] == EventRole.CALL]]
    if runs.stood_still[run_of_call[run_of_call >= 0]].all():
        return False
    # A phone's clock gives 0 for a quick instruction too, but then jumps by tens of nanoseconds.
    durations = runs.event_duration[runs.event_role != EventRole.KERNEL]
    return is_board or bool(((durations > 0) & (durations < _FEW_TICKS)).any())


def _latest_timestamp(runs: Runs) -> int:
    return int(runs.trace.profile.end[runs.whole].max())
