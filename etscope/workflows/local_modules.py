"""Forget the user's own modules once they are edited, so that the next import runs what the files say now."""

import importlib
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path

from etscope.files.ownership import file_fingerprint

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
# These cannot be imported twice, even where they run from a checkout in the user's folder.
_NEVER_AGAIN = ("__main__", "etscope", "executorch", "torch", "torchao")


@dataclass(frozen=True)
class _Source:
    path: Path
    fingerprint: str | None  # None if it had been edited by the time that it was first seen.


_sources: dict[str, _Source] = {}  # By module name.


@contextmanager
def tracking_edits(folder: Path) -> Iterator[None]:
    """Forget edited modules. Watch those in `folder`, and any other of the user's that the block imports."""
    _watch({name: path for name, path in _local_modules().items() if path.is_relative_to(folder)})
    _forget_edited(folder)
    before = set(sys.modules)
    try:
        yield
    finally:
        imported = {name: path for name, path in _local_modules().items() if name not in before}
        _sources.update({name: _Source(path, file_fingerprint(path)) for name, path in imported.items()})


def _local_modules() -> dict[str, Path]:
    """Return the user's modules in the order in which their imports ended, so each follows those that it imports."""
    files = {name: getattr(module, "__dict__", {}).get("__file__") for name, module in list(sys.modules.items())}
    return {
        name: Path(file)
        for name, file in files.items()
        if isinstance(file, str) and file.endswith(".py") and not file.startswith(_INSTALLED)
        if name.partition(".")[0] not in _NEVER_AGAIN
    }


def _watch(modules: dict[str, Path]) -> None:
    """Fingerprint the modules. If the user imported one, only its bytecode's age says whether it was edited since."""
    for name, path in modules.items():
        if path.exists() and (name not in _sources or _sources[name].path != path):
            bytecode = _bytecode(path)
            is_edited = bytecode.exists() and bytecode.stat().st_mtime_ns < path.stat().st_mtime_ns
            _sources[name] = _Source(path, None if is_edited else file_fingerprint(path))


def _forget_edited(folder: Path) -> None:
    """Forget modules from the first outdated one on. Earlier ones stay, since operators may not register twice."""
    watched = [name for name, path in _local_modules().items() if name in _sources and _sources[name].path == path]
    first = next((place for place, name in enumerate(watched) if _is_outdated(name, folder)), len(watched))
    packages = tuple(f"{name}." for name in watched[first:])
    for name in [*watched[first:], *(name for name in watched[:first] if name.startswith(packages))]:
        del sys.modules[name]
        package, _, attribute = name.rpartition(".")
        getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
        with suppress(OSError):  # Python trusts bytecode whose source has the same size, and time in whole seconds.
            _bytecode(_sources.pop(name).path).unlink()
    importlib.invalidate_caches()


def _is_outdated(name: str, folder: Path) -> bool:
    """Whether it was edited, or was imported from another folder when this one has a module of the same name."""
    source = _sources[name]
    stem = folder.joinpath(*name.split("."))
    namesakes = [path.resolve() for path in (stem.with_name(f"{stem.name}.py"), stem / "__init__.py") if path.is_file()]
    if namesakes and source.path.resolve() not in namesakes:
        return True
    return source.path.exists() and file_fingerprint(source.path) != source.fingerprint


def _bytecode(source: Path) -> Path:
    return Path(cache_from_source(str(source)))
