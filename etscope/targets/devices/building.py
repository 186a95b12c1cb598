"""Build etscope's runner against the libraries in an `executorch` wheel, once for each architecture and version."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from etscope.errors import ExecutionError, UsageError
from etscope.files.blob import open_blob
from etscope.support import progress
from etscope.support.caller import option
from etscope.targets.devices.runners import RUNNER, Runner
from etscope.targets.devices.tools import find_compiler, is_native

SOURCE = Path(__file__).with_name("runner")

_OLDEST = (1, 5, 1)  # The first wheel with headers and libraries.
_LOADERS = {"aarch64": "ld-linux-aarch64.so.1", "x86_64": "ld-linux-x86-64.so.2"}
_PARTS = ("", "_etdump", "_backend_xnnpack", "_kernels_optimized", "_kernels_quantized", "_threadpool")
_WHEEL_LIBRARIES = tuple(f"libexecutorch{part}.so" for part in _PARTS)
# The compiler's copies of these go with the runner, since the device's C library may be older, or not glibc.
_SYSTEM_LIBRARIES = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libstdc++.so.6", "libgcc_s.so.1")
_WHEEL_FOLDERS = ("executorch/include/", "executorch/lib/")
_CHECKSUMS = "checksums"
_FLAGS = (
    "-std=c++17 -O1 -s -pthread -Wno-deprecated-declarations -DC10_USING_CUSTOM_GENERATED_MACROS "
    "-DET_EVENT_TRACER_ENABLED -Wl,--no-as-needed"  # Kernels register themselves, so nothing refers to them.
).split()
_log = logging.getLogger(__name__)


def built_runner(architecture: str, device: str) -> Runner:
    if architecture not in _LOADERS:
        cause = f"it is {architecture}, and ExecuTorch's wheels have libraries only for {' and '.join(_LOADERS)}"
        raise UsageError(device, cause, f"Build a runner for it, and pass that with {option('runner')}.")
    version, installed = _wheel()
    source = b"".join(path.read_bytes() for path in [*sorted(SOURCE.glob("*.*")), Path(__file__)])
    folder = user_cache_path("etscope") / f"runner-{architecture}-{version}-{hashlib.sha256(source).hexdigest()[:12]}"
    names = [RUNNER, _LOADERS[architecture], *_WHEEL_LIBRARIES, *_SYSTEM_LIBRARIES]
    if not _is_whole(folder, names):
        compiler = find_compiler(architecture)
        with _workspace_in(folder.parent) as work:
            if not _is_whole(folder, names):  # Another process may have built it meanwhile.
                package = installed if installed and is_native(architecture) else None
                package = package or _downloaded(architecture, version, work)
                built = work / "built"
                _build(compiler, package, _LOADERS[architecture], built)
                (built / _CHECKSUMS).write_bytes(_checksums(built, names))
                if os.path.lexists(folder):
                    os.rename(folder, work / "damaged")
                os.rename(built, folder)
    return Runner(
        files={name: open_blob(folder / name) for name in names},
        words=[f"./{_LOADERS[architecture]}", "--library-path", ".", f"./{RUNNER}"],
        versions={"executorch": version},
    )


def _is_whole(folder: Path, names: Sequence[str]) -> bool:
    """A cache cleaner, a full disk or a restored CI cache can leave a file missing, cut short or not executable."""
    try:
        return (folder / _CHECKSUMS).read_bytes() == _checksums(folder, names)
    except OSError:
        return False


def _checksums(folder: Path, names: Sequence[str]) -> bytes:
    paths = [folder / name for name in names]
    lines = [f"{zlib.crc32(path.read_bytes()):08x} {os.access(path, os.X_OK):d} {path.name}\n" for path in paths]
    return "".join(lines).encode()


@contextmanager
def _workspace_in(cache: Path) -> Iterator[Path]:
    """Yield a temporary folder on the cache's disk, to one process at a time."""
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(cache / "building.lock"), tempfile.TemporaryDirectory(dir=cache) as work:
            yield Path(work)
    except OSError as error:
        cause = f"the runner is kept in this cache folder, which cannot be written ({error.strerror})"
        raise UsageError(cache, cause, "Set XDG_CACHE_HOME to a folder that you can write to.") from error


def _wheel() -> tuple[str, Path | None]:
    """Return the installed version, which probably exported the program, and its folder if that has the libraries."""
    oldest = ".".join(map(str, _OLDEST))
    try:
        installed = distribution("executorch")
    except PackageNotFoundError:
        return oldest, None
    version = installed.version.partition("+")[0]
    if tuple(int(part) for part in version.split(".")[:3] if part.isdecimal()) < _OLDEST:
        return oldest, None
    package = Path(str(installed.locate_file("executorch")))
    return version, package if (package / "lib/libexecutorch.so").exists() else None


def _downloaded(architecture: str, version: str, folder: Path) -> Path:
    tool, command = _download_command(architecture, folder)
    _log.warning("Getting executorch %s for %s with %s, to build the runner once.", version, architecture, tool)
    # Its libraries are the same in the wheel for every Python.
    command += ["--no-deps", "--only-binary=:all:", "--python-version", "3.11", f"executorch=={version}"]
    with progress.working("Downloading"):
        _run(command, tool, f"Check that {tool} can reach its index, or pass a {option('runner')}.")
    for path in folder.glob("*.whl"):  # uv has unpacked it already.
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(_WHEEL_FOLDERS)])
    return folder / "executorch"


def _download_command(architecture: str, folder: Path) -> tuple[str, list[str]]:
    """Return an installer's name and command. The one that made this environment knows the index, so it is first."""
    download = ["download", "--platform", f"manylinux_2_28_{architecture}", "--dest", str(folder)]
    if PathFinder.find_spec("pip"):  # Asking every finder would turn off the distutils that torch.compile needs.
        return "pip", [sys.executable, "-m", "pip", *download]
    if uv := shutil.which("uv"):
        target = ["--python-platform", f"{architecture}-manylinux_2_28", "--target", str(folder)]
        return "uv", [uv, "pip", "install", "--python", sys.executable, *target]
    if pip := shutil.which("pip3") or shutil.which("pip"):
        return "pip", [pip, *download]
    cause = f"the runner needs ExecuTorch's wheel for {architecture}, and there is neither pip nor uv to get it"
    raise UsageError(option("device"), cause, f"Put one of them on the PATH, or pass a {option('runner')}.")


def _build(compiler: str, package: Path, loader: str, folder: Path) -> None:
    folder.mkdir()
    include = package / "include"
    command = [compiler, *_FLAGS, str(SOURCE / "runner.cpp"), "-o", str(folder / RUNNER), f"-L{package / 'lib'}"]
    command += [f"-I{include}", f"-I{include / 'executorch/runtime/core/portable_type/c10'}"]
    command += [f"-Wl,-rpath-link,{package / 'lib'}", *(f"-lexecutorch{part}" for part in _PARTS)]
    remedy = f"It needs g++ 9 or later with glibc 2.28 or later; or pass a {option('runner')}."
    with progress.working("Building the runner"):
        _run(command, compiler, remedy)
    libraries = [package / "lib" / name for name in _WHEEL_LIBRARIES]
    for name in (loader, *_SYSTEM_LIBRARIES):
        libraries.append(Path(_run([compiler, f"-print-file-name={name}"], compiler, remedy).strip()))
        if not libraries[-1].is_absolute():
            raise ExecutionError(compiler, f"it has no {name} to send with the runner", remedy)
    for library in libraries:
        shutil.copy(library, folder)


def _run(command: Sequence[str], subject: str, remedy: str) -> str:
    _log.debug("%s", " ".join(command))
    process = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if process.returncode:
        _log.debug("%s", process.stderr)
        lines = process.stderr.strip().splitlines() or [f"status {process.returncode}"]
        reason = next((line for line in lines if "error" in line.lower()), lines[-1])
        raise ExecutionError(subject, f"the runner could not be built: {reason}", remedy)
    return process.stdout
