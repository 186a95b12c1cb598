"""What each source shows of one run: the device, the program's replay on the reference runtime, or eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from etscope.inspector.attribution.captured import CapturedValue, captured_values, missing_notes
from etscope.inspector.attribution.listing import list_events
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.numerics.collect import RunObservations, as_torch, collect
from etscope.inspector.numerics.outputs import Outputs
from etscope.inspector.numerics.replay import ReplayedProgram, Spool
from etscope.inspector.numerics.result import TensorOrigin
from etscope.inspector.numerics.runs import Run, same_values


@dataclass(frozen=True, kw_only=True)
class Testimony:
    inner: RunObservations | None = None
    own: Outputs | None = None  # Of the very run that the inner tensors came from.
    others: Sequence[Outputs] = ()
    inputs_are_certain: bool = False
    notes: Sequence[str] = ()


def of_device(profile: Profile, run: Run, spool: Spool) -> Testimony:
    logged = [] if run.trace_run is None else captured_values(profile.timings, run.trace_run)
    traced = _traced_outputs(run, logged)
    saved = [Outputs(values=values, origin=TensorOrigin.DEVICE, is_saved=True) for values in run.saved_outputs]
    # The inputs that were saved with some outputs are the trace's too if it has the same outputs.
    are_certain = run.inputs_are_certain and (traced is None or any(_same(traced, outputs) for outputs in saved))
    distinct = _distinct([traced, *saved] if traced else saved)
    notes = missing_notes(profile.timings, logged) if logged else []
    if run.trace_run is None or not _has_inner_tensors(logged):
        return Testimony(others=distinct, inputs_are_certain=are_certain, notes=notes)
    return Testimony(
        inner=_collect(profile, run, profile.timings, run.trace_run, TensorOrigin.DEVICE, spool),
        own=traced,
        others=[outputs for outputs in distinct if outputs is not traced],
        inputs_are_certain=are_certain,
        notes=notes,
    )


def of_replay(profile: Profile, run: Run, replay: ReplayedProgram, number: int, spool: Spool) -> Testimony:
    """`number` is the run's place in the replay."""
    inner = _collect(profile, run, replay.timings, number, TensorOrigin.REPLAY, spool)
    return Testimony(inner=inner, own=Outputs(values=replay.outputs[number], origin=TensorOrigin.REPLAY))


def eager_outputs(run: Run) -> Outputs | None:
    return (
        None
        if run.eager_outputs is None
        else Outputs(values=run.eager_outputs, origin=TensorOrigin.EAGER, is_saved=True)
    )


def _traced_outputs(run: Run, logged: list[CapturedValue]) -> Outputs | None:
    values = [as_torch(captured.value) for captured in logged if captured.role == "result"]
    is_whole = len(values) == len(run.reference.returned) and any(value is not None for value in values)
    return Outputs(values=values, origin=TensorOrigin.DEVICE) if is_whole else None


def _collect(
    profile: Profile, run: Run, timings: Timings, number: int, origin: TensorOrigin, spool: Spool
) -> RunObservations:
    model = profile.models[run.reference.method]
    listing = list_events(timings.runs.keys[key] for key in timings.runs.first_events(number))
    collected = collect(profile.capture, model, model.links(listing), captured_values(timings, number), origin, spool)
    return replace(collected, debug_buffer=timings.capture.debug_buffer)


def _has_inner_tensors(logged: list[CapturedValue]) -> bool:
    return any(item.role != "result" and item.type is not None and item.value is not None for item in logged)


def _same(first: Outputs, second: Outputs) -> bool:
    pairs = zip(reversed(first.values), reversed(second.values), strict=False)
    return all(same_values(left, right) for left, right in pairs)


def _distinct(sources: list[Outputs]) -> list[Outputs]:
    return [new for count, new in enumerate(sources) if not any(_same(old, new) for old in sources[:count])]
