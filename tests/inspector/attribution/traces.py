"""Small traces with chosen events and times. Needs no torch."""

from typing import NamedTuple

from etscope.backends.events import EventReader, Kernel
from etscope.etdump.trace import Blocks, EventOrigin, ProfileEvents, Trace, from_rows
from etscope.etdump.writer import encode_trace


class Event(NamedTuple):
    name: str
    start: int
    end: int
    instruction: int = 0
    origin: EventOrigin = EventOrigin.RUNTIME


def kernel(name, start, end):
    return Event(name, start, end, origin=EventOrigin.DELEGATE_BY_NAME)


def operator_run(op="add", *, start=1000, time=600):
    """One operator that takes `time`, in a call that adds 100, in a run that adds 200."""
    return [
        Event(f"native_call_{op}.out", start + 150, start + 150 + time),
        Event("OPERATOR_CALL", start + 100, start + 200 + time),
        Event("Method::execute", start, start + 300 + time),
    ]


def delegate_run(*kernels):
    return [*kernels, Event("DELEGATE_CALL", 1000, 9000), Event("Method::execute", 500, 9500)]


def load(time):
    return [Event("Program::load_method", 10, 10 + time)]


def encoded(*blocks):
    """An ETDump with a block for each list of events."""
    codes = {"Execute": 0}
    rows = []
    for block, events in enumerate(blocks):
        for event in events:
            code = codes.setdefault(event.name, len(codes))
            rows.append((block, code, event.origin, 0, event.instruction, -1, event.start, event.end))
    trace = Trace(
        "trace",
        strings=[name.encode() for name in codes],
        blocks=from_rows(Blocks, [(0, -1)] * len(blocks)),
        profile=from_rows(ProfileEvents, rows),
    )
    return encode_trace(trace)


class NpuEvents(EventReader):
    """A user's backend, whose events count cycles on a clock of its own."""

    id = "NpuBackend"

    def recognises(self, names):
        return any(name.startswith("npu:") for name in names)

    def explain(self, site):
        return [Kernel(event.name.removeprefix("npu:"), clock="npu", unit="cycles") for event in site.events]


NPU_RUN = delegate_run(kernel("npu:gemm", 0, 3000), kernel("npu:pool", 0, 1000))
