"""Profile and debug ExecuTorch models. Importing this loads neither pandas nor torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etscope.errors import EtscopeError, ExecutionError, ExportError, FormatError, MismatchError, UsageError

if TYPE_CHECKING:
    from etscope.inspector.inspector import Inspector
    from etscope.tensors import TensorData
    from etscope.workflows.profiling import profile

__version__ = "0.1.0"
__all__ = [
    "EtscopeError",
    "ExecutionError",
    "ExportError",
    "FormatError",
    "Inspector",
    "MismatchError",
    "TensorData",
    "UsageError",
    "profile",
]

_HOMES = {
    "Inspector": "etscope.inspector.inspector",
    "TensorData": "etscope.tensors",
    "profile": "etscope.workflows.profiling",
}
_SUBPACKAGES = ("export", "runtime", "visualization")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _SUBPACKAGES:
        return import_module(f"etscope.{name}")
    raise AttributeError(f"module 'etscope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
