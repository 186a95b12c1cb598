"""A Profile: a capture with its files joined. Every analysis takes one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from etscope.capture.opening import Capture
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.inspector.attribution.delegates import host_ticks
from etscope.inspector.attribution.fit import require_fit
from etscope.inspector.attribution.model import MethodModel, method_models
from etscope.inspector.attribution.notes import timing_notes
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import Units
from etscope.support.garbage import gc_paused


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Which runs an analysis counts."""

    method: str | None = None
    warmup: int = 0  # Drops the first runs of each method in each process.


ALL_RUNS = Selection()


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile:
    capture: Capture
    models: Mapping[str, MethodModel]
    units: Units
    extensions: Extensions
    timings_if_any: Timings | None  # None for a program that comes with no trace.

    @property
    def timings(self) -> Timings:
        if self.timings_if_any is None:
            raise self.capture.no_trace()
        return self.timings_if_any

    @property
    def notes(self) -> list[str]:
        """What a reader must know to trust the timings."""
        return list(dict.fromkeys(timing_notes(self.timings, self.units)))

    def select(self, selection: Selection) -> np.ndarray:
        """A mask of the runs."""
        return self.timings.select(selection.method, selection.warmup)


@gc_paused()
def join(capture: Capture, extensions: Extensions = NO_EXTENSIONS) -> Profile:
    """Raises MismatchError if the capture's files do not belong together."""
    if capture.program is None and capture.trace is None:
        raise capture.no_trace()
    if capture.program:
        capture.external_weights.require_fit(capture.program, extensions)
    settings = capture.settings
    ticks = settings.ticks or host_ticks(capture, extensions) or capture.ticks
    units = Units(ticks=ticks, clock_hz=settings.clock_hz)
    models = method_models(capture, extensions)
    timings = None if capture.trace is None else Timings(capture, models, settings.run_methods, extensions)
    require_fit(models)  # After the trace, which can tell that the program is the odd one out.
    return Profile(capture=capture, models=models, units=units, extensions=extensions, timings_if_any=timings)
