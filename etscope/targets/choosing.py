"""From a runtime's name to its target."""

from etscope.errors import UsageError
from etscope.support.caller import option
from etscope.targets.executorch import ExecuTorchTarget
from etscope.targets.job import Target
from etscope.targets.reference import ReferenceTarget

_TARGETS: dict[str, type[Target]] = {"reference": ReferenceTarget, "executorch": ExecuTorchTarget}


def target_named(runtime: str) -> Target:
    if runtime not in _TARGETS:
        raise UsageError(option("runtime"), f"{runtime} is not known", f"Choose one of {', '.join(_TARGETS)}.")
    return _TARGETS[runtime]()
