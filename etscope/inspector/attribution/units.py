"""Turn a clock's ticks into the unit that the user asked for. Cycles stay cycles unless their rate is given."""

import math
from dataclasses import dataclass

from etscope.errors import UsageError

NANOSECONDS = {"ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}


@dataclass(frozen=True)
class Units:
    ticks: str = "ns"  # What the trace's own clock counts.
    clock_hz: float | None = None
    wanted: str = "ms"

    def __post_init__(self) -> None:
        if self.ticks not in (*NANOSECONDS, "cycles"):
            raise UsageError("--ticks", f"{self.ticks} is not a unit", "Choose ns, us, ms, s or cycles.")
        if self.wanted not in NANOSECONDS:
            raise UsageError(
                "--unit",
                f"{self.wanted} is not a unit of time",
                "Choose ns, us, ms or s; for a clock that counts cycles, pass --ticks cycles.",
            )
        if self.clock_hz is not None and not 0 < self.clock_hz < math.inf:
            raise UsageError("--clock-hz", f"{self.clock_hz} is not a rate", "Give cycles per second, such as 400e6.")

    def of(self, unit: str | None = None) -> tuple[float, str]:
        """The divisor and the name for values in `unit`, by default the trace's ticks."""
        unit = unit or self.ticks
        if unit in NANOSECONDS:
            return NANOSECONDS[self.wanted] / NANOSECONDS[unit], self.wanted
        if unit == "cycles" and self.clock_hz:
            return NANOSECONDS[self.wanted] * self.clock_hz / 1e9, self.wanted
        return 1.0, unit
