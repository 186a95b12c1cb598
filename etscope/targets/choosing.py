"""Choose a target from what the user says of where to run."""

import os
from dataclasses import dataclass, replace

from etscope.errors import UsageError
from etscope.extensions.extensions import Extensions
from etscope.files.atomic import PathLike
from etscope.ops import kinds
from etscope.ops.kernels import is_familiar
from etscope.program.model import KernelCall, Method, Program
from etscope.support.caller import option
from etscope.targets.executorch.imports import can_trace
from etscope.targets.job import RunLimits, Target

_RUNTIMES = ("reference", "executorch")
_IN_BOTH_RUNTIMES = "XnnpackBackend"


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where and how to run. Each field is the argument of `etscope.profile` that has its name."""

    runtime: str | None = None
    device: str | None = None
    runner: PathLike | None = None
    threads: int | None = None
    timeout: float | None = None

    @property
    def has_runner(self) -> bool:
        return self.device is not None or self.runner is not None

    def settled(self, *, suits_executorch: bool) -> "Place":
        """Name a runtime if none is named: ExecuTorch's if it is installed and can run the program."""
        if self.runtime is not None:
            return self
        is_real = self.has_runner or (suits_executorch and can_trace())
        return replace(self, runtime="executorch" if is_real else "reference")


def target_for(place: Place, program: Program, extensions: Extensions) -> Target:
    suits_executorch = not any(_needs_python(method, extensions) for method in program.methods.values())
    return target_at(place.settled(suits_executorch=suits_executorch))


def _needs_python(method: Method, extensions: Extensions) -> bool:
    """Whether it has a backend or an operator that the reference runtime may have, and ExecuTorch's lacks."""
    backends = {delegate.backend for delegate in method.delegates} - {_IN_BOTH_RUNTIMES}
    if any(extensions.find("execution", backend) for backend in backends):
        return True
    calls = [call for call in method.instructions if isinstance(call, KernelCall) and not call.is_primitive]
    if method.is_from_etscope:  # Its exporter takes any of torch's operators.
        return not all(is_familiar(call.operator) for call in calls)
    return any(call.operator not in kinds.BUILT_IN for call in calls)


def target_at(place: Place) -> Target:
    """Each target is imported only when chosen, since the reference runtime needs torch and a device does not."""
    if place.runtime not in (None, *_RUNTIMES):
        raise UsageError(option("runtime"), f"{place.runtime} is not known", f"Choose one of {', '.join(_RUNTIMES)}.")
    limits = RunLimits(threads=place.threads, timeout=place.timeout)
    if place.has_runner:
        if place.runtime == "reference":
            given = option("runner" if place.device is None else "device")
            raise UsageError(given, "this runs ExecuTorch's runtime, not the reference", "Leave out one of the two.")
        from etscope.targets.devices.target import DeviceTarget

        return DeviceTarget(place.device, None if place.runner is None else os.fspath(place.runner), limits)
    if place.runtime == "executorch":
        from etscope.targets.executorch.target import ExecuTorchTarget

        return ExecuTorchTarget(limits)
    from etscope.targets.reference import ReferenceTarget

    return ReferenceTarget(limits)
