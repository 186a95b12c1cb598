"""Build etscope's runner against the libraries in an `executorch` wheel, once for each architecture and version."""

import hashlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Sequence
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from etscope.errors import ExecutionError, UsageError
from etscope.files import atomic
from etscope.files.blob import open_blob
from etscope.support import progress
from etscope.support.caller import option
from etscope.targets.devices.runners import RUNNER, Runner
from etscope.targets.devices.tools import find_compiler, is_native

SOURCE = Path(__file__).with_name("runner")

_OLDEST = (1, 5, 1)  # The first wheel with headers and libraries.
_LOADERS = {"aarch64": "ld-linux-aarch64.so.1", "x86_64": "ld-linux-x86-64.so.2"}
_PARTS = ("", "_etdump", "_backend_xnnpack", "_kernels_optimized", "_kernels_quantized", "_threadpool")
# The compiler's copies of these go with the runner, since the device's C library may be older, or not glibc.
_SYSTEM_LIBRARIES = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "libstdc++.so.6", "libgcc_s.so.1")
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
    if not folder.is_dir():
        compiler = find_compiler(architecture)
        with atomic.writing_to(folder.parent):
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.parent / "building.lock"), tempfile.TemporaryDirectory(dir=folder.parent) as work:
                if not folder.is_dir():
                    package = installed if installed and is_native(architecture) else None
                    package = package or _downloaded(architecture, version, Path(work))
                    _build(compiler, package, _LOADERS[architecture], Path(work, "built"))
                    os.rename(Path(work, "built"), folder)
    return Runner(
        files={path.name: open_blob(path) for path in sorted(folder.iterdir())},
        words=[f"./{_LOADERS[architecture]}", "--library-path", ".", f"./{RUNNER}"],
        versions={"executorch": version},
    )


def _wheel() -> tuple[str, Path | None]:
    """The installed version, which has probably exported the program, and its folder if that has the libraries."""
    oldest = ".".join(map(str, _OLDEST))
    try:
        found = distribution("executorch")
    except PackageNotFoundError:
        return oldest, None
    version = found.version.partition("+")[0]
    if tuple(int(part) for part in version.split(".")[:3] if part.isdecimal()) < _OLDEST:
        return oldest, None
    package = Path(str(found.locate_file("executorch")))
    return version, package if (package / "lib/libexecutorch.so").exists() else None


def _downloaded(architecture: str, version: str, folder: Path) -> Path:
    _log.warning("Getting executorch %s for %s with `pip download`, to build the runner once.", version, architecture)
    # Its libraries are the same in the wheel for every Python.
    wanted = ["--platform", f"manylinux_2_28_{architecture}", "--python-version", "3.11", f"executorch=={version}"]
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", str(folder)]
    with progress.working("Downloading"):
        _run([*pip, *wanted], "pip", f"Check that pip can reach its index, or pass a {option('runner')}.")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        members = [name for name in wheel.namelist() if name.startswith(("executorch/include/", "executorch/lib/"))]
        wheel.extractall(folder, members)
    return folder / "executorch"


def _build(compiler: str, package: Path, loader: str, folder: Path) -> None:
    folder.mkdir()
    include = package / "include"
    command = [compiler, *_FLAGS, str(SOURCE / "runner.cpp"), "-o", str(folder / RUNNER), f"-L{package / 'lib'}"]
    command += [f"-I{include}", f"-I{include / 'executorch/runtime/core/portable_type/c10'}"]
    command += [f"-Wl,-rpath-link,{package / 'lib'}", *(f"-lexecutorch{part}" for part in _PARTS)]
    remedy = f"It needs g++ 9 or later with glibc 2.28 or later; or pass a {option('runner')}."
    with progress.working("Building the runner"):
        _run(command, compiler, remedy)
    libraries = [package / f"lib/libexecutorch{part}.so" for part in _PARTS]
    for name in (loader, *_SYSTEM_LIBRARIES):
        libraries.append(Path(_run([compiler, f"-print-file-name={name}"], compiler, remedy).strip()))
        if not libraries[-1].is_absolute():
            raise ExecutionError(compiler, f"it has no {name} to send with the runner", remedy)
    for library in libraries:
        shutil.copy(library, folder)


def _run(command: Sequence[str], subject: str, remedy: str) -> str:
    _log.debug("%s", " ".join(command))
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode:
        _log.debug("%s", done.stderr)
        lines = done.stderr.strip().splitlines() or [f"status {done.returncode}"]
        reason = next((line for line in lines if "error" in line.lower()), lines[-1])
        raise ExecutionError(subject, f"the runner could not be built: {reason}", remedy)
    return done.stdout
