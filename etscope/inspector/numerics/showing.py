"""What each run of a session shows of itself: on the device where it logged values, or else in a replay."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from etscope.errors import EtscopeError
from etscope.files.atomic import WriteError
from etscope.inspector.attribution.captured import Captured, captured_values, missing_notes
from etscope.inspector.attribution.listing import list_events
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.numerics.collect import Collected, as_torch, collect
from etscope.inspector.numerics.outputs import Outputs
from etscope.inspector.numerics.replay import ReplayedProgram, Spool, replay_program
from etscope.inspector.numerics.result import Origin
from etscope.inspector.numerics.runs import Run, Session, same_values


@dataclass(frozen=True, kw_only=True)
class Shown:
    inner: Collected
    origin: Origin | None  # Of the inner tensors, if there are any.
    own: Outputs | None  # Of the very run that those came from.
    from_device: Sequence[Outputs]  # Any others.
    inputs_are_certain: bool
    notes: Sequence[str]


class Showing:
    def __init__(self, profile: Profile, session: Session, *, ignore_device: bool) -> None:
        self._profile = profile
        self._runs = session.runs
        self._logged = [[] if ignore_device else self._logged_by(run) for run in session.runs]
        self._ignore_device = ignore_device
        self._is_replayed = self._choose_replayed(session.is_stateful)
        self.replay_failure: EtscopeError | None = None

    def of_run(self, position: int, spool: Spool) -> Shown:
        run, logged = self._runs[position], self._logged[position]
        traced = self._traced_outputs(run, logged)
        saved = [] if self._ignore_device else run.saved_outputs
        others = [Outputs(values=each, origin=Origin.DEVICE, is_saved=True) for each in saved]
        # The inputs that were saved with some outputs are the trace's too if it has the same outputs.
        are_certain = run.inputs_are_certain and (traced is None or any(_same(traced, each) for each in others))
        others = _distinct([traced, *others] if traced else others)
        notes = missing_notes(self._profile.timings, logged) if logged else []
        inner, origin, own = Collected(), None, None
        if _has_inner_tensors(logged):
            assert run.trace_run is not None
            inner = self._collect(run, self._profile.timings, run.trace_run, Origin.DEVICE, spool)
            origin, own = Origin.DEVICE, traced
            others = [each for each in others if each is not traced]
        elif self._is_replayed[position] and self._replay:
            inner = self._collect(run, self._replay.timings, position, Origin.REPLAY, spool)
            origin, own = Origin.REPLAY, self.replayed_outputs(position)
        return Shown(
            inner=inner, origin=origin, own=own, from_device=others, inputs_are_certain=are_certain, notes=notes
        )

    def replayed_outputs(self, position: int) -> Outputs | None:
        return Outputs(values=self._replay.outputs[position], origin=Origin.REPLAY) if self._replay else None

    @cached_property
    def _replay(self) -> ReplayedProgram | None:
        try:
            return replay_program(self._profile, self._runs, self._is_replayed)
        except WriteError:
            raise
        except EtscopeError as error:
            self.replay_failure = error
            return None

    def _logged_by(self, run: Run) -> list[Captured]:
        return [] if run.trace_run is None else captured_values(self._profile.timings, run.trace_run)

    def _choose_replayed(self, is_stateful: bool) -> list[bool]:
        """A state is followed on one runtime alone, from its first run on."""
        wanted = [
            run.is_detailed and not _has_inner_tensors(each) for run, each in zip(self._runs, self._logged, strict=True)
        ]
        if not is_stateful:
            return wanted
        if any(map(_has_inner_tensors, self._logged)):
            return [False] * len(wanted)
        return [any(wanted[position:]) for position in range(len(wanted))]

    def _traced_outputs(self, run: Run, logged: list[Captured]) -> Outputs | None:
        values = [as_torch(each.value) for each in logged if each.role == "result"]
        is_whole = len(values) == len(run.reference.returned) and any(each is not None for each in values)
        return Outputs(values=values, origin=Origin.DEVICE) if is_whole else None

    def _collect(self, run: Run, timings: Timings, number: int, origin: Origin, spool: Spool) -> Collected:
        model = self._profile.models[run.reference.method]
        listing = list_events(timings.runs.keys[key] for key in timings.runs.first_events(number))
        values = captured_values(timings, number)
        return collect(self._profile.capture, model, model.links(listing), values, origin, spool)


def _has_inner_tensors(logged: list[Captured]) -> bool:
    return any(each.role != "result" and each.type is not None and each.value is not None for each in logged)


def _same(first: Outputs, second: Outputs) -> bool:
    pairs = zip(reversed(first.values), reversed(second.values), strict=False)
    return all(same_values(ours, theirs) for ours, theirs in pairs)


def _distinct(outputs: list[Outputs]) -> list[Outputs]:
    return [each for number, each in enumerate(outputs) if not any(_same(other, each) for other in outputs[:number])]
