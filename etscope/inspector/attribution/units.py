"""Turn a clock's ticks into the unit that the user asked for. Cycles stay cycles unless their rate is given."""

import math
from dataclasses import dataclass

from etscope.errors import UsageError
from etscope.support.caller import hint, option

NANOSECONDS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}
CYCLES = "cycles"
UNKNOWN_TICKS = "ticks"


@dataclass(frozen=True)
class Units:
    ticks: str = "ns"  # What the trace's own clock counts.
    clock_hz: float | None = None
    wanted: str = "ms"
    guessed_from: str | None = None  # The evidence for `ticks`, if it leaves doubt.

    def __post_init__(self) -> None:
        if self.ticks not in (*NANOSECONDS, CYCLES, UNKNOWN_TICKS):
            raise UsageError(option("ticks"), f"{self.ticks} is not a unit", "Choose ns, us, ms, s or cycles.")
        if self.wanted not in NANOSECONDS:
            for_cycles = hint("; for a clock that counts cycles, pass {ticks=cycles}")
            remedy = f"Choose ns, us, ms or s{for_cycles}."
            raise UsageError(option("unit"), f"{self.wanted} is not a unit of time", remedy)
        if self.clock_hz is not None and not 0 < self.clock_hz < math.inf:
            remedy = "Give cycles per second, such as 400e6."
            raise UsageError(option("clock_hz"), f"{self.clock_hz} is not a rate", remedy)

    def of(self, unit: str | None = None) -> tuple[float, str]:
        """Return the divisor and the name for values in `unit`, by default the trace's ticks."""
        unit = unit or self.ticks
        if unit in NANOSECONDS:
            return NANOSECONDS[self.wanted] / NANOSECONDS[unit], self.wanted
        if unit == CYCLES and self.clock_hz:
            return NANOSECONDS[self.wanted] * self.clock_hz / NANOSECONDS["s"], self.wanted
        return 1.0, unit
