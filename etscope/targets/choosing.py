"""From what the user says of where to run, to a target."""

import os
from dataclasses import dataclass

from etscope.errors import UsageError
from etscope.files.atomic import PathLike
from etscope.support.caller import option
from etscope.targets.job import Limits, Target

_RUNTIMES = ("reference", "executorch")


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


def target_at(place: Place) -> Target:
    """Each kind is imported only now: the reference runtime needs torch, and a device does not."""
    if place.runtime not in (None, *_RUNTIMES):
        raise UsageError(option("runtime"), f"{place.runtime} is not known", f"Choose one of {', '.join(_RUNTIMES)}.")
    limits = Limits(threads=place.threads, timeout=place.timeout)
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
