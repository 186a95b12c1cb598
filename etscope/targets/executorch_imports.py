"""Import ExecuTorch, and keep what it prints."""

import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from etscope.errors import UsageError
from etscope.program.model import KernelCall, Method
from etscope.support.caller import hint, option

_STDERR = 2
# The kernels that a wheel ships and does not load by itself, by their operators' namespace.
_KERNEL_LIBRARIES = {
    "quantized_decomposed": "kernels.quantized",
    "llama": "extension.llm.custom_ops.custom_ops",
    "preprocess": "extension.llm.custom_ops.custom_ops",
}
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
        remedy = "Install executorch 1.5.1 or later, built for your torch (the `executorch` extra)"
        remedy += hint(", or use {runtime=reference}.", ".")
        raise UsageError(option("runtime"), f"executorch cannot be imported ({error})", remedy) from error


def load_kernels_for(methods: Iterable[Method]) -> None:
    """Load those of the wheel's libraries that have a kernel which the runtime lacks for these methods.

    One that the user's own library has registered is not lacking; the runtime aborts if it gets a kernel twice.
    """
    registered = set(import_executorch("runtime").Runtime.get().operator_registry.operator_names)
    calls = [each for method in methods for each in method.instructions if isinstance(each, KernelCall)]
    lacking = {call.operator.namespace for call in calls if call.full_name not in registered}
    for namespace, module in _KERNEL_LIBRARIES.items():
        if namespace in lacking:
            try:
                import_executorch(module)
            except (UsageError, AssertionError, OSError) as error:  # The runtime will name the missing kernels.
                _log.debug("This wheel has no %s: %s", module, error)
