"""Describe the machine that ran a job."""

import glob
import os
import platform
import re
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from etscope import __version__
from etscope.capture.device import Device

SENSOR_FILES = (
    "/sys/class/thermal/thermal_zone*/type",
    "/sys/class/thermal/thermal_zone*/temp",
    "/sys/devices/system/cpu/cpu[0-9]*/cpufreq/scaling_cur_freq",
)
Sensors = Mapping[str, str]  # The text of each of those files, by path.

_CPU_NAME = re.compile(r"^(?:model name|Hardware|CPU part)\s*:\s*(.+)$", re.MULTILINE)
_ARM_CORE = re.compile(r"^CPU implementer\s*:\s*(\w+)$.*?^CPU part\s*:\s*(\w+)$", re.MULTILINE | re.DOTALL)
_MADE_BY_ARM = "0x41"  # As "CPU implementer". Other makers number their parts differently.
_ARM_PARTS = {
    "0xd03": "Cortex-A53",
    "0xd04": "Cortex-A35",
    "0xd05": "Cortex-A55",
    "0xd07": "Cortex-A57",
    "0xd08": "Cortex-A72",
    "0xd09": "Cortex-A73",
    "0xd0a": "Cortex-A75",
    "0xd0b": "Cortex-A76",
    "0xd0c": "Neoverse-N1",
    "0xd0d": "Cortex-A77",
    "0xd40": "Neoverse-V1",
    "0xd41": "Cortex-A78",
    "0xd42": "Cortex-A78AE",
    "0xd44": "Cortex-X1",
    "0xd46": "Cortex-A510",
    "0xd47": "Cortex-A710",
    "0xd48": "Cortex-X2",
    "0xd49": "Neoverse-N2",
    "0xd4d": "Cortex-A715",
    "0xd4e": "Cortex-X3",
    "0xd4f": "Neoverse-V2",
    "0xd80": "Cortex-A520",
    "0xd81": "Cortex-A720",
    "0xd82": "Cortex-X4",
    "0xd85": "Cortex-X925",
    "0xd87": "Cortex-A725",
}
# A phone also lists its battery, its skin and its limits as thermal zones.
_CPU_ZONE = re.compile(r"^(?!.*(?:trip|step|limit))(?:.*cpu|x86_pkg|soc.thermal|big|mid|little)", re.IGNORECASE)
_HOTTEST_CREDIBLE = 150.0


@dataclass(frozen=True, kw_only=True)
class Machine:
    cpu: str
    versions: dict[str, str]
    device: Device
    threads: int | None = None

    def with_sensors(self, before: Sensors, after: Sensors) -> "Machine":
        device = replace(
            self.device,
            celsius_before=_celsius(before),
            celsius_after=_celsius(after),
            megahertz_before=_megahertz(before),
            megahertz_after=_megahertz(after),
        )
        return replace(self, device=device)


def this_computer(packages: list[str], threads: int | None = None) -> Machine:
    versions = {"etscope": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in packages}
    device = Device(system=f"{platform.system()} {platform.release()} {platform.machine()}", cores=os.cpu_count())
    return Machine(cpu=cpu_name(), versions=versions, device=device, threads=threads)


def cpu_name() -> str:
    """Return the name of this computer's CPU. Baselines store it, so its form must not change."""
    with suppress(OSError, subprocess.CalledProcessError):
        if sys.platform == "darwin":  # There `platform` calls every CPU "arm" or "i386".
            command = [shutil.which("sysctl") or "/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
            return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout.strip()
        if match := _CPU_NAME.search(Path("/proc/cpuinfo").read_text("utf-8")):
            return match[1]
    return platform.processor() or platform.machine()


def cpu_in(cpuinfo: str) -> str:
    """Return the CPU's name from a device's /proc/cpuinfo, where an Arm CPU is a list of its cores' part numbers."""
    cores = Counter(_arm_core(maker, part) for maker, part in _ARM_CORE.findall(cpuinfo))
    if cores:
        return " + ".join(f"{count} × {name}" for name, count in cores.items())
    match = _CPU_NAME.search(cpuinfo)
    return match[1] if match else ""


def sensors_here() -> Sensors:
    sensors = {}
    for path in (path for pattern in SENSOR_FILES for path in glob.glob(pattern)):
        with suppress(OSError):
            sensors[path] = Path(path).read_text("utf-8").strip()
    return sensors


def _arm_core(maker: str, part: str) -> str:
    return _ARM_PARTS[part] if maker == _MADE_BY_ARM and part in _ARM_PARTS else f"core {maker}:{part}"


def _celsius(sensors: Sensors) -> float | None:
    zones = [path for path, text in sensors.items() if path.endswith("/type") and _CPU_ZONE.search(text)]
    readings = [sensors.get(path.removesuffix("type") + "temp", "") for path in zones]
    degrees = [int(text) / 1000 for text in readings if text.isdecimal()]
    return max((celsius for celsius in degrees if 1 <= celsius <= _HOTTEST_CREDIBLE), default=None)


def _megahertz(sensors: Sensors) -> float | None:
    kilohertz = [int(text) for path, text in sensors.items() if path.endswith("_freq") and text.isdecimal()]
    return max(kilohertz) / 1000 if kilohertz else None
