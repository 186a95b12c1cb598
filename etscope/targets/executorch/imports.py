"""ExecuTorch in the caller's own process: import it, keep what it prints, and see how the caller has set it up."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib import import_module
from typing import Any

from dllist import dllist

from etscope.errors import UsageError
from etscope.files.streams import STDERR, captured
from etscope.support.caller import hint, option


def quietly() -> AbstractContextManager[Callable[[], str]]:
    """ExecuTorch logs to the process's standard error."""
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
    """The size of ExecuTorch's thread pool, if the caller has loaded it and so may have set it."""
    bindings = sys.modules.get("executorch.extension.pybindings.portable_lib")
    if bindings is None:
        return None
    with quietly():
        return int(bindings._threadpool_get_thread_count())


def loaded_libraries() -> list[str]:
    return [os.path.abspath(path) for path in dllist() if path]
