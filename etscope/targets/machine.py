"""What a capture records about where it was made."""

import platform
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from etscope import __version__

_CPU_NAME = re.compile(r"^(?:model name|Hardware|CPU part)\s*:\s*(.+)$", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Machine:
    cpu: str
    versions: dict[str, str]
    threads: int | None = None


def this_computer(packages: list[str], threads: int | None = None) -> Machine:
    versions = {"etscope": __version__, "python": platform.python_version()}
    return Machine(cpu=cpu_name(), versions=versions | {name: version(name) for name in packages}, threads=threads)


def cpu_name() -> str:
    with suppress(OSError):
        if found := _CPU_NAME.search(Path("/proc/cpuinfo").read_text()):
            return found[1]
    return platform.processor() or platform.machine()
