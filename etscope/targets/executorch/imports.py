"""ExecuTorch in the caller's own process: import it, keep what it prints, and see how the caller has set it up."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from dllist import dllist

from etscope.errors import UsageError
from etscope.support.caller import hint, option

_STDERR = 2
_log = logging.getLogger(__name__)


@contextmanager
def quietly() -> Iterator[Callable[[], str]]:
    """ExecuTorch logs to the process's standard error; yield a function that returns what it has said."""
    sys.stderr.flush()
    saved = os.dup(_STDERR)
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), _STDERR)

        def said() -> str:
            log.seek(0)
            return log.read().decode(errors="replace")

        try:
            yield said
        finally:
            sys.stderr.flush()
            os.dup2(saved, _STDERR)
            os.close(saved)
            if _log.isEnabledFor(logging.DEBUG):
                for line in said().splitlines():
                    _log.debug("%s", line)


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
