"""Load the kernels and backends that a job needs into the worker process."""

import ctypes
import mmap
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import executorch.runtime
from dllist import dllist

from etscope.program.model import KernelCall, Method

# The kernels that a wheel ships and does not load by itself, by their operators' namespace.
_IN_THE_WHEEL = {
    "quantized_decomposed": "kernels/quantized/*quantized_ops_aot_lib.*",
    "llama": "extension/llm/custom_ops/*custom_ops_aot_lib.*",
    "preprocess": "extension/llm/custom_ops/*custom_ops_aot_lib.*",
}
# These occur in the symbols of a library that calls `executorch::runtime::register_kernels` or the like.
_REGISTERING = (b"7runtime16register_kernels", b"7runtime16register_backend", b"register_kernels@runtime@executorch")
_SYMBOLS_WITHIN = 16 << 20  # A library's dynamic symbols come before its code.


def load_callers_libraries(paths: Sequence[str]) -> None:
    """Load those of the caller's libraries that register something with ExecuTorch."""
    loaded = set(map(os.path.realpath, dllist()))
    for path in paths:
        if os.path.realpath(path) not in loaded and _registers(path):
            _load(path)


def load_wheels_libraries(methods: Iterable[Method]) -> None:
    """Load the wheel's libraries that have a kernel which the runtime lacks for these methods.

    A kernel that the user's own library has registered is not lacking; the runtime aborts if it gets a kernel twice.
    """
    registered = set(executorch.runtime.Runtime.get().operator_registry.operator_names)
    calls = [call for method in methods for call in method.instructions if isinstance(call, KernelCall)]
    lacking = {call.operator.namespace for call in calls if call.full_name not in registered}
    package = Path(executorch.runtime.__file__).parent.parent
    for pattern in {_IN_THE_WHEEL[namespace] for namespace in _IN_THE_WHEEL if namespace in lacking}:
        for path in package.glob(pattern):
            _load(str(path))


def _registers(path: str) -> bool:
    try:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return any(data.find(symbol, 0, _SYMBOLS_WITHIN) >= 0 for symbol in _REGISTERING)
    except (OSError, ValueError):  # The system lists some that are no file.
        return False


def _load(path: str) -> None:
    try:
        ctypes.CDLL(path)
    except OSError as error:  # The runtime will name the kernels that it misses.
        # Imitate the runtime's own chatter, so that it is not taken for a failure's reason.
        print(f"I 00:00 {path} did not load: {error}", flush=True)
