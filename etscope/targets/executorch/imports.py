"""ExecuTorch in the caller's own process: import it, keep what it prints, and see how the caller has set it up."""

import os
import re
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from dllist import dllist

from etscope.errors import UsageError
from etscope.files.blob import open_blob
from etscope.files.streams import STDERR, captured
from etscope.support.caller import hint, option

# A wheel has the runtime in a library of its own, and a build from source may have it inside the bindings.
_RUNTIME_FILES = ("lib/*executorch*", "extension/pybindings/_*")
_BINARY_SUFFIXES = (".so", ".dylib", ".dll", ".pyd")
_TRACED_EVENT = re.compile(b"OPERATOR_CALL\0")  # Without the tracer, the compiler drops this event's name.


def can_trace() -> bool:
    """Whether ExecuTorch is installed with its event tracer, which Windows wheels lack. It imports nothing."""
    try:
        package = find_spec("executorch")
    except (ImportError, ValueError):  # The caller has blocked it, or put something else in its place.
        return False
    folders = package.submodule_search_locations if package else None
    files = (path for folder in folders or () for pattern in _RUNTIME_FILES for path in Path(folder).glob(pattern))
    binaries = sorted(path for path in files if path.suffix in _BINARY_SUFFIXES and path.is_file())
    return any(_TRACED_EVENT.search(open_blob(path).data) for path in binaries)


def quietly() -> AbstractContextManager[Callable[[], str]]:
    """Capture the process's standard error, where ExecuTorch logs."""
    return captured(STDERR)


def import_executorch(module: str) -> Any:
    try:
        with quietly():
            return import_module(f"executorch.{module}")
    except ImportError as error:
        raise cannot_import(str(error)) from error


def cannot_import(reason: str) -> UsageError:
    remedy = "Install executorch 1.5.1 or later, built for your torch (the `executorch` extra)"
    remedy += hint(", or use {runtime=reference}.", ".")
    return UsageError(option("runtime"), f"executorch cannot be imported ({reason})", remedy)


def callers_threads() -> int | None:
    """Return the size of ExecuTorch's thread pool, if the caller has loaded it and so may have set it."""
    bindings = sys.modules.get("executorch.extension.pybindings.portable_lib")
    if bindings is None:
        return None
    with quietly():
        return int(bindings._threadpool_get_thread_count())


def loaded_libraries() -> list[str]:
    return [os.path.abspath(path) for path in dllist() if path]
