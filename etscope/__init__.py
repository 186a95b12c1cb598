"""Profile and debug ExecuTorch models. Importing this loads neither pandas nor torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etscope.errors import EtscopeError, ExecutionError, ExportError, FormatError, MismatchError, UsageError

if TYPE_CHECKING:
    from etscope.experiments.bench.entry import bench
    from etscope.experiments.bisect.entry import bisect
    from etscope.experiments.compare.entry import compare
    from etscope.experiments.fix.entry import fix
    from etscope.experiments.tune.entry import tune
    from etscope.extensions.extensions import Extensions
    from etscope.inspector.comparing import diff, save_baseline
    from etscope.inspector.history.entry import history
    from etscope.inspector.inspector import Inspector
    from etscope.inspector.many import load_many
    from etscope.inspector.regression.diff import Diff
    from etscope.lowering.rewrites import rewrite
    from etscope.tensors.data import TensorData
    from etscope.workflows.command_profiling import profile_command
    from etscope.workflows.profiling import profile
    from etscope.workflows.running import run

__version__ = "0.2.0"
__all__ = [
    "Diff",
    "EtscopeError",
    "ExecutionError",
    "ExportError",
    "Extensions",
    "FormatError",
    "Inspector",
    "MismatchError",
    "TensorData",
    "UsageError",
    "bench",
    "bisect",
    "compare",
    "diff",
    "fix",
    "history",
    "load_many",
    "profile",
    "profile_command",
    "rewrite",
    "run",
    "save_baseline",
    "tune",
]

_HOMES = {
    "Extensions": "etscope.extensions.extensions",
    "Inspector": "etscope.inspector.inspector",
    "Diff": "etscope.inspector.regression.diff",
    "bench": "etscope.experiments.bench.entry",
    "bisect": "etscope.experiments.bisect.entry",
    "compare": "etscope.experiments.compare.entry",
    "diff": "etscope.inspector.comparing",
    "history": "etscope.inspector.history.entry",
    "load_many": "etscope.inspector.many",
    "save_baseline": "etscope.inspector.comparing",
    "TensorData": "etscope.tensors.data",
    "tune": "etscope.experiments.tune.entry",
    "profile": "etscope.workflows.profiling",
    "profile_command": "etscope.workflows.command_profiling",
    "fix": "etscope.experiments.fix.entry",
    "rewrite": "etscope.lowering.rewrites",
    "run": "etscope.workflows.running",
}
_SUBPACKAGES = ("bundled_program", "export", "runtime", "visualization")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in _SUBPACKAGES:
        return import_module(f"etscope.{name}")
    raise AttributeError(f"module 'etscope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBPACKAGES]
