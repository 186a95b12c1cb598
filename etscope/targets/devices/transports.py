"""The ways to reach a device: how to get a shell there, and how files get in."""

import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from etscope.capture.device import Device
from etscope.errors import ExecutionError, UsageError
from etscope.files import atomic
from etscope.files.blob import Blob
from etscope.support import progress
from etscope.support.caller import option
from etscope.targets.devices.shell import OR_FAIL, Shell
from etscope.targets.devices.store import Store
from etscope.targets.devices.tools import find_tool
from etscope.targets.machine import SENSOR_FILES, Machine, cpu_in, this_computer

_QEMU = re.compile(r"qemu(?::(\w[\w.,=+-]*))?")
_SSH = re.compile(r"ssh://(?:(\w[\w.@+-]*)@)?(?:\[([0-9a-fA-F:.]+(?:%\w+)?)\]|(\w[\w.-]*))(?::([0-9]{1,5}))?/?")
_ADB = re.compile(r"adb(?::([^\s-][^\s]*))?")
_CORE = re.compile(r"^processor\s*:", re.MULTILINE)
_DEFAULT_CPU = "cortex-a76"  # As in a Raspberry Pi 5, and many phones.
_ARM_LIBRARIES = "/usr/aarch64-linux-gnu"  # Where the cross compiler keeps the C library.
_ARCHITECTURES = {"arm64": "aarch64", "AMD64": "x86_64"}
_USE_WSL = "Run etscope in WSL, or copy a trace off the device and open that."
_PIECE_BYTES = 1 << 20
# Copy `size` bytes of input to `part`. A small BusyBox has neither `head -c` nor `dd iflag=fullblock`, and may
# lack `stat`. Plain `dd` counts a short read as a block, so it is repeated for the rest, until the input ends.
_RECEIVE = f"""
    true >"$part" {OR_FAIL}
    have=0
    while [ $have -lt $size ]; do
        left=$((size - have))
        block=$((left < 65536 ? left : 65536))
        said=$(dd bs=$block count=$((left / block)) 2>&1 >>"$part") ||
            {{ echo "$said" | grep -v '^[0-9]' >&2; false; }} {OR_FAIL}
        set -- $(ls -ln "$part")
        [ $5 -gt $have ] || exit
        have=$5
    done
"""


class Transport(ABC):
    name: str  # For messages.
    remedy = "Try again."  # For a shell that ends.
    runner_remedy = "Check that it was built for this device, with its shared libraries beside it."
    sensor_files: Sequence[str] = SENSOR_FILES

    @abstractmethod
    def shell(self, folder: Path) -> Shell:
        """Start a shell on the device. `folder` is this job's folder on this computer."""

    @abstractmethod
    def describe(self, shell: Shell) -> Machine: ...

    @abstractmethod
    def place(self, shell: Shell, files: Mapping[str, Blob], folder: Path) -> None:
        """Put files under these names, which are etscope's own, into the shell's working folder."""

    def require_tools(self) -> None:  # noqa: B027
        """Raise UsageError if this computer lacks a tool that the transport needs."""

    def launcher(self) -> list[str]:
        """Return the words that go before a runner's own."""
        return []

    def architecture(self) -> str | None:
        """Return the device's architecture, if it is known without connecting."""
        return None

    def threads_in_apps(self, device: Device) -> int | None:
        """Return the default thread count of the device's own applications, if it differs from the runner's."""
        return None


class ThisComputer(Transport):
    name = "this computer"

    def require_tools(self) -> None:
        if sys.platform == "win32":
            raise UsageError(option("runner"), "a runner needs a Unix shell, and this is Windows", _USE_WSL)

    def shell(self, folder: Path) -> Shell:
        return Shell(["sh"], str(folder))

    def describe(self, shell: Shell) -> Machine:
        return this_computer([])

    def place(self, shell: Shell, files: Mapping[str, Blob], folder: Path) -> None:
        for name, blob in files.items():
            if path := blob.path():
                with atomic.writing_to(folder):
                    (folder / name).symlink_to(path)
            else:
                atomic.write(folder / name, [blob.data])

    def architecture(self) -> str:
        return _ARCHITECTURES.get(platform.machine(), platform.machine())


class Qemu(ThisComputer):
    runner_remedy = "`qemu-aarch64-static -cpu help` lists its CPUs. A runner of your own must be for aarch64 Linux."
    sensor_files = ()

    def __init__(self, cpu: str) -> None:
        self._cpu = cpu
        self.name = f"qemu:{cpu}"

    def require_tools(self) -> None:
        if sys.platform != "linux":
            remedy = "Run etscope on Linux: in WSL, a container or a virtual machine."
            raise UsageError(option("device"), "QEMU's user-mode emulator runs only on Linux", remedy)
        find_tool("qemu")

    def describe(self, shell: Shell) -> Machine:
        match = re.search(r"version (\S+)", shell.run(shlex.join([find_tool("qemu"), "--version"])))
        here = this_computer([])
        device = replace(here.device, name=self.name, is_emulated=True, system=f"{platform.system()} aarch64")
        versions = here.versions | {"qemu": match[1] if match else ""}
        return Machine(cpu=f"{self._cpu}, emulated by QEMU", versions=versions, device=device)

    def launcher(self) -> list[str]:
        return [find_tool("qemu"), "-cpu", self._cpu, "-L", os.environ.get("QEMU_LD_PREFIX", _ARM_LIBRARIES)]

    def architecture(self) -> str:
        return "aarch64"


class Remote(Transport):
    home: str  # etscope's folder there, as the shell expands it.

    @abstractmethod
    def upload(self, shell: Shell, blob: Blob, path: str) -> None: ...

    def describe(self, shell: Shell) -> Machine:
        with progress.paused():
            shell.run(":")  # A login script may print a greeting.
        system = shell.run("uname -srm").strip()
        cpuinfo = shell.run("cat /proc/cpuinfo")
        # A phone has the property, and a board has the device tree.
        board = shell.run("{ getprop ro.product.model || cat /proc/device-tree/model; } 2>/dev/null").strip("\0\n ")
        cpu = cpu_in(cpuinfo)
        return Machine(
            cpu=f"{board} ({cpu})" if board and cpu else board or cpu,
            versions=this_computer([]).versions,
            device=Device(name=self.name, system=system, cores=len(_CORE.findall(cpuinfo)) or None),
        )

    def place(self, shell: Shell, files: Mapping[str, Blob], folder: Path) -> None:
        Store(shell, self.name, self.home).link(files, lambda blob, path: self.upload(shell, blob, path))


class Ssh(Remote):
    home = '"${XDG_CACHE_HOME:-$HOME/.cache}/etscope/device"'

    def __init__(self, user: str | None, host: str, port: str | None) -> None:
        self._words = [*(["-l", user] if user else []), *(["-p", port] if port else []), host]
        self.name = f"ssh://{f'[{host}]' if ':' in host else host}{f':{port}' if port else ''}"
        self.remedy = f"Check that `ssh {' '.join(self._words)} true` works."

    def require_tools(self) -> None:
        find_tool("ssh")

    def shell(self, folder: Path) -> Shell:
        # Refuse a terminal, even if the configuration asks for one: it would alter the bytes.
        return Shell([find_tool("ssh"), "-T", "-o", "RemoteCommand=none", *self._words, "sh"])

    def upload(self, shell: Shell, blob: Blob, path: str) -> None:
        size = len(blob.data)
        shell.start(f"part={shlex.quote(path)}; size={size}; {_RECEIVE} echo sent")
        for start in progress.track(range(0, size, _PIECE_BYTES), f"Sending {Path(blob.name).name}"):
            shell.send([blob.data[start : start + _PIECE_BYTES]])
        shell.read_until(b"sent")


class Adb(Remote):
    home = "/data/local/tmp/etscope"
    remedy = "Check that `adb devices` lists it as `device`; if it lists several, name one, as in adb:SERIAL."

    def __init__(self, serial: str | None) -> None:
        self._words = ["-s", serial] if serial else []
        self.name = f"adb:{serial}" if serial else "adb"

    def require_tools(self) -> None:
        if sys.platform == "win32":
            raise UsageError(
                option("device"), "on Windows `adb shell` alters binary data, so no job can pass", _USE_WSL
            )
        find_tool("adb")

    def threads_in_apps(self, device: Device) -> int | None:
        return device.cores // 2 if device.cores else None

    def shell(self, folder: Path) -> Shell:
        return Shell([find_tool("adb"), *self._words, "shell", "sh"])

    def upload(self, shell: Shell, blob: Blob, path: str) -> None:
        with _as_a_file(blob) as local, shell.waiting(), progress.working(f"Sending {Path(blob.name).name}"):
            command = [find_tool("adb"), *self._words, "push", local, path]
            push = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if push.returncode:
            reason = (push.stderr.strip() or push.stdout.strip()).rpartition("\n")[2]
            raise ExecutionError(self.name, f"{blob.name} could not be sent: {reason}", self.remedy)


@contextmanager
def _as_a_file(blob: Blob) -> Iterator[str]:
    if path := blob.path():
        yield os.path.realpath(path)  # adb would push a link as a link.
        return
    with tempfile.TemporaryDirectory() as folder:
        atomic.write(Path(folder, "file"), [blob.data], subject=tempfile.gettempdir())
        yield os.path.join(folder, "file")


def transport_to(device: str | None) -> Transport:
    if device is None:
        return ThisComputer()
    if match := _QEMU.fullmatch(device):
        return Qemu(match[1] or _DEFAULT_CPU)
    if match := _SSH.fullmatch(device):
        return Ssh(match[1], match[2] or match[3], match[4])
    if match := _ADB.fullmatch(device):
        return Adb(match[1])
    remedy = "Write qemu[:CPU], ssh://[USER@]HOST[:PORT] or adb[:SERIAL]."
    raise UsageError(option("device"), f"{device!r} is not understood", remedy)
