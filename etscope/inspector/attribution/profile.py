"""A Profile: a capture with its files joined. Every analysis takes one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from etscope.capture.opening import Capture
from etscope.errors import FormatError
from etscope.extensions.extensions import NO_EXTENSIONS, Extensions
from etscope.inspector.attribution.fit import require_fit
from etscope.inspector.attribution.layer_times import LayerTimes, layer_times
from etscope.inspector.attribution.model import MethodModel, method_models
from etscope.inspector.attribution.notes import STOPPED_CLOCK_REMEDY, stopped_clock, timing_notes, whose_times
from etscope.inspector.attribution.phases import Part, Phases
from etscope.inspector.attribution.selection import ALL_RUNS, Selection, choose_runs
from etscope.inspector.attribution.ticks import weigh_evidence
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.attribution.units import CYCLES, UNKNOWN_TICKS, Units
from etscope.inspector.attribution.work_clock import WorkClocks
from etscope.support.garbage import gc_paused

__all__ = ["ALL_RUNS", "Profile", "Selection", "join"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Profile:
    capture: Capture
    models: Mapping[str, MethodModel]
    units: Units
    extensions: Extensions
    timings_if_any: Timings | None  # None for a program that comes with no trace.
    # This caches the runs that were last asked for, since a report asks for the same ones several times.
    _layer_times: dict[bytes, list[LayerTimes]] = field(default_factory=dict, init=False, repr=False)

    @property
    def timings(self) -> Timings:
        if self.timings_if_any is None:
            raise self.capture.no_trace()
        return self.timings_if_any

    @cached_property
    def clocks(self) -> WorkClocks:
        return WorkClocks(self.timings)

    @cached_property
    def phases(self) -> Phases:
        return Phases(self.timings, self.capture.settings.phases)

    @property
    def notes(self) -> list[str]:
        """What a reader must know to trust the timings."""
        return list(dict.fromkeys([*timing_notes(self.timings, self.units), *self.phases.notes]))

    @property
    def origin_notes(self) -> list[str]:
        """Whose times these are. It is for a table that has no other notes on the timings."""
        return list(whose_times(self.capture))

    def notes_on(self, selection: Selection) -> list[str]:
        """Return the notes on which runs are counted, followed by `notes`."""
        return [*choose_runs(self.timings, self.phases, selection).notes, *self.notes]

    def notes_on_runs(self, selection: Selection) -> list[str]:
        """Return only the notes on which runs are counted, and in which phase."""
        return [*choose_runs(self.timings, self.phases, selection).notes, *self.phases.notes]

    def require_running_clock(self) -> None:
        """Refuse a clock that stands still, which would pass every check on times."""
        runs = self.timings.runs
        if runs.stood_still.any():
            raise FormatError(
                self.capture.name, f"{stopped_clock(runs)}, so its times prove nothing", STOPPED_CLOCK_REMEDY
            )

    def select(self, selection: Selection) -> np.ndarray:
        """Return a mask of the selected runs."""
        return choose_runs(self.timings, self.phases, selection).runs

    def parts(self, selection: Selection) -> list[Part]:
        """Group the selected runs by method and phase."""
        return self.phases.parts(self.select(selection))

    def layer_times(self, selected: np.ndarray) -> list[LayerTimes]:
        """Return the times of each part in the mask `selected` on each of its clocks, the one with the work first."""
        key = selected.tobytes()
        if (times := self._layer_times.get(key)) is None:
            parts = self.phases.parts(selected)
            times = [layer_times(self.timings, part, clock) for part in parts for clock in self.clocks.of(part.method)]
            self._layer_times.clear()
            self._layer_times[key] = times
        return times


@gc_paused()
def join(capture: Capture, extensions: Extensions = NO_EXTENSIONS) -> Profile:
    """Raises MismatchError if the capture's files do not belong together."""
    if capture.program is None and capture.trace is None:
        raise capture.no_trace()
    if capture.program:
        capture.external_weights.require_fit(capture.program, extensions)
    settings = capture.settings
    units = Units(ticks=settings.ticks or "ns", clock_hz=settings.clock_hz)
    models = method_models(capture, extensions)
    timings = None if capture.trace is None else Timings(capture, models, settings.run_methods, extensions)
    require_fit(models)  # After the trace, which can tell that the program is the odd one out.
    if timings and not settings.ticks:
        units = _by_evidence(units, timings, extensions)
    profile = Profile(capture=capture, models=models, units=units, extensions=extensions, timings_if_any=timings)
    if timings and settings.phases is not None:
        _ = profile.phases  # Labels that do not fit the runs are refused at once.
    return profile


def _by_evidence(units: Units, timings: Timings, extensions: Extensions) -> Units:
    ticks = weigh_evidence(timings, extensions)
    if units.clock_hz and ticks.unit in (CYCLES, UNKNOWN_TICKS):  # Whatever they are, the caller knows their rate.
        return replace(units, ticks=CYCLES)
    return replace(units, ticks=ticks.unit, guessed_from=ticks.guessed_from)
