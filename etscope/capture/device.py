"""What a capture records of the machine that ran it, besides its CPU and its software."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Device:
    name: str = ""  # As `--device` takes it; empty for the computer that etscope ran on.
    is_emulated: bool = False
    system: str = ""  # Such as "Linux 6.1.0 aarch64".
    cores: int | None = None
    # These are of the hottest and the fastest core, where they can be read.
    celsius_before: float | None = None
    celsius_after: float | None = None
    megahertz_before: float | None = None
    megahertz_after: float | None = None


@dataclass(frozen=True, kw_only=True)
class PeakMemory:
    """The resident bytes of the process that ran a program."""

    at_start: int = 0
    after_loading: int = 0  # This and the next are peaks up to that point.
    after_running: int = 0
