"""A stand-in for Windows: `python -m tests.windows COMMAND...` is `etscope` with what Windows lacks or refuses.

Only etscope's own modules are deceived, since other packages would look for the real Windows.
"""

import builtins
import errno
import io
import os
import sys
import warnings
from contextlib import suppress
from pathlib import Path

MISSING_MODULES = ("fcntl", "resource", "termios", "pwd", "grp")
MISSING_NAMES = {
    "os": "fork getuid killpg sched_getaffinity sysconf mkfifo pread uname O_NONBLOCK",
    "signal": "SIGKILL SIGPIPE SIGHUP SIGALRM alarm",
    "mmap": "PROT_READ PROT_WRITE MAP_PRIVATE MAP_SHARED MADV_DONTNEED",
    "sys": "",
}
real_import = builtins.__import__


class WindowsModule:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        if name in MISSING_NAMES[self._module.__name__].split():
            raise AttributeError(name)
        return "win32" if name == "platform" else getattr(self._module, name)


def windows_import(name, importer=None, *arguments, **keywords):
    module = real_import(name, importer, *arguments, **keywords)
    if not (importer or {}).get("__name__", "").startswith("etscope"):
        return module
    if name in MISSING_MODULES:
        raise ModuleNotFoundError(name)
    return WindowsModule(module) if name in MISSING_NAMES else module


def held_files():
    """Those that this process has mapped or open."""
    held = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text("utf-8").splitlines()}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            held.add(os.readlink(descriptor))
    return held


def refuse_what_windows_does(event, arguments):
    if event in ("os.rename", "os.remove"):
        paths = arguments[:2] if event == "os.rename" else arguments[:1]
        if held_files() & set(map(os.path.realpath, paths)):
            raise PermissionError(errno.EACCES, "The file is being used by another process")
    if event == "open" and isinstance(arguments[0], str) and arguments[1] and os.path.isdir(arguments[0]):
        if is_called_by_etscope(depth=2):
            raise PermissionError(errno.EACCES, "Permission denied")
    if event == "ctypes.dlopen" and arguments[0] is None and is_called_by_etscope(depth=3):
        raise TypeError("there is no C library of that name")


def is_called_by_etscope(depth):
    return sys._getframe(depth).f_globals["__name__"].startswith("etscope")


def become_windows():
    builtins.__import__ = windows_import
    sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="cp1252", newline="\r\n")
    warnings.filterwarnings("error", category=EncodingWarning, module="etscope")  # With -X warn_default_encoding.
    sys.addaudithook(refuse_what_windows_does)


if __name__ == "__main__":
    become_windows()
    from etscope.cli.main import main

    main()
