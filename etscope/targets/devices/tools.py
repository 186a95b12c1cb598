"""The programs that etscope needs on this computer to reach a device, and the commands that install them."""

import platform
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etscope.errors import UsageError
from etscope.support.caller import option

_INSTALLERS = {
    "apt-get": "sudo apt-get install",
    "dnf": "sudo dnf install",
    "pacman": "sudo pacman -S",
    "brew": "brew install",
}


@dataclass(frozen=True)
class _Tool:
    what: str
    programs: Sequence[str]
    packages: Mapping[str, str]  # By installer, where it has one.


def _cross_compiler(architecture: str, packages: Mapping[str, str]) -> _Tool:
    programs = [f"{architecture}-{system}-g++" for system in ("linux-gnu", "unknown-linux-gnu", "none-linux-gnu")]
    in_brew = {"brew": f"messense/macos-cross-toolchains/{architecture}-unknown-linux-gnu"}
    return _Tool(f"a C++ compiler for {architecture} Linux", programs, {**packages, **in_brew})


_TOOLS = {
    "qemu": _Tool(
        "QEMU's user-mode emulator",
        ["qemu-aarch64-static", "qemu-aarch64"],
        dict.fromkeys(["apt-get", "dnf", "pacman"], "qemu-user-static"),
    ),
    "ssh": _Tool(
        "ssh", ["ssh"], {"apt-get": "openssh-client", "dnf": "openssh-clients", "pacman": "openssh", "brew": "openssh"}
    ),
    "adb": _Tool(
        "adb",
        ["adb"],
        {"apt-get": "adb", "dnf": "android-tools", "pacman": "android-tools", "brew": "--cask android-platform-tools"},
    ),
    "g++": _Tool("a C++ compiler", ["g++"], {"apt-get": "g++", "dnf": "gcc-c++", "pacman": "gcc"}),
    "aarch64": _cross_compiler("aarch64", {"apt-get": "g++-aarch64-linux-gnu", "pacman": "aarch64-linux-gnu-gcc"}),
    "x86_64": _cross_compiler("x86_64", {"apt-get": "g++-x86-64-linux-gnu"}),
}


def is_native(architecture: str) -> bool:
    return sys.platform == "linux" and platform.machine() == architecture


def find_compiler(architecture: str) -> str:
    return find_tool("g++" if is_native(architecture) else architecture)


def find_tool(name: str) -> str:
    """Return the tool's path, or raise UsageError with the command that installs it."""
    tool = _TOOLS[name]
    if path := next(filter(None, map(shutil.which, tool.programs)), None):
        return path
    installer = next(filter(shutil.which, tool.packages), None)
    remedy = "Install it with `{}`." if installer else "On Debian or Ubuntu, `{}` installs it."
    command = f"{_INSTALLERS[installer or 'apt-get']} {tool.packages[installer or 'apt-get']}"
    raise UsageError(option("device"), f"this needs {tool.what} ({tool.programs[0]})", remedy.format(command))
