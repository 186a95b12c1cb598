"""Choose the runs to check, and gather what is known of each: its inputs, and outputs that were saved."""

import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from etscope.errors import UsageError
from etscope.inspector.attribution.captured import captured_values
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.timings import Timings
from etscope.inspector.numerics.reference import ReferenceGraph
from etscope.inspector.numerics.request import Request
from etscope.inspector.numerics.sources import CallFile, CallFiles, InputSource, RunPosition, input_sources
from etscope.program.state import methods_sharing_state
from etscope.runtime.graph_runner import Values
from etscope.support.caller import hint, option
from etscope.tensors.data import TensorData


@dataclass(frozen=True, kw_only=True)
class Run:
    reference: ReferenceGraph
    number: int
    trace_run: int | None  # The run of the trace, if it logged values.
    inputs: Values
    inputs_origin: str
    inputs_are_guessed: bool
    # Saved from this very call with its outputs, or by etscope as it made the call.
    inputs_are_certain: bool = False
    saved_outputs: Sequence[list[Any]] = ()  # From each file that has them.
    eager_outputs: list[Any] | None = None
    is_checked: bool = True  # Otherwise it only builds up the state.
    is_detailed: bool = True  # Its inner tensors get rows, even if that takes a replay.


@dataclass(frozen=True, kw_only=True)
class RunSession:
    """Runs in the order in which they happened, of one method or of methods that share their state."""

    runs: Sequence[Run]
    is_stateful: bool
    notes: Sequence[str] = ()


def with_saved_methods(profile: Profile, saved: CallFiles) -> Profile:
    """Where the trace cannot tell methods apart, saved calls that name one for each of its runs can."""
    timings, calls = profile.timings_if_any, saved.inputs or saved.outputs or saved.folder
    if timings is None or calls is None or all(len(names) == 1 for names in timings.possible_methods.values()):
        return profile
    methods = [calls.by_number[run].method if run in calls.by_number else None for run in range(len(timings.runs))]
    if timings.process.any() or not all(timings.may_be(run, name) for run, name in enumerate(methods)):
        return profile
    stated = Timings(profile.capture, profile.models, list(map(str, methods)), profile.extensions)
    return replace(profile, timings_if_any=stated)


def ways_to_share_state(profile: Profile, references: Mapping[str, ReferenceGraph]) -> list[list[str]]:
    """List the methods that share their buffers. Only the program says, so without it there may be two answers."""
    if profile.capture.program:
        return [methods_sharing_state(profile.capture.program)]
    changed = {buffer for reference in references.values() for buffer in reference.mutated}
    holders = [
        name for name, reference in references.items() if not changed.isdisjoint(reference.graph.weights.values())
    ]
    return [[], holders] if len(holders) > 1 else [[]]


def plan_sessions(
    profile: Profile, references: Mapping[str, ReferenceGraph], request: Request, saved: CallFiles, sharing: list[str]
) -> Iterator[list[RunSession]]:
    """For each group of methods, yield a session for each guess at its inputs, or just one if they are known."""
    places = _traced_places(profile, saved) if profile.timings_if_any else _untraced_places(references, request, saved)
    anchors = _anchors(profile, places, references, request)
    for group in _groups(sharing, anchors):
        in_group = [anchors[method] for method in group if method in anchors]
        for process in dict.fromkeys(anchor.process for anchor in in_group):
            line = [place for place in places if place.process == process and place.method in group]
            line += _saved_beyond(places, process, group, saved.inputs or saved.folder)
            line = [place for place in line if place.method in references]
            in_process = [anchor for anchor in in_group if anchor.process == process]
            planner = _SessionPlanner(profile, references, request, saved, in_process)
            yield [planner.session(line, source) for source in input_sources(profile, references, line, saved)]


class _SessionPlanner:
    def __init__(
        self,
        profile: Profile,
        references: Mapping[str, ReferenceGraph],
        request: Request,
        saved: CallFiles,
        anchors: list[RunPosition],
    ) -> None:
        self._profile = profile
        self._references = references
        self._request = request
        self._saved = saved
        self._anchors = anchors

    def session(self, line: list[RunPosition], source: InputSource) -> RunSession:
        is_stateful = not self._request.reset_state and any(self._references[place.method].mutated for place in line)
        checked = [place for place in line if self._is_checked(place, source)]
        needed = line[: line.index(checked[-1]) + 1] if is_stateful else checked
        chosen = set(checked)
        runs = [self._run(place, source, is_stateful, is_checked=place in chosen) for place in needed]
        return RunSession(runs=runs, is_stateful=is_stateful, notes=self._unchecked_notes(line, chosen))

    def _unchecked_notes(self, line: list[RunPosition], checked: set[RunPosition]) -> list[str]:
        """Note the unchecked runs whose outputs the trace has, unless they repeat those of a run that is checked."""
        left = [place for place in line if place.has_values and place not in checked and self._is_wanted(place)]
        if not left or self._request.run is not None:
            return []
        known = {self._results(place) for place in checked if place.has_values}
        count = sum(self._results(place) not in known for place in left)
        remedy = hint(" Pass them with {inputs}.")
        note = f"{count} more runs logged other values, and are not checked: their inputs are not known.{remedy}"
        return [note] if count else []

    def _results(self, place: RunPosition) -> tuple[object, ...]:
        logged = captured_values(self._profile.timings, place.number)
        values = (captured.value for captured in logged if captured.role == "result")
        return tuple(zlib.crc32(value.bits().tobytes()) if isinstance(value, TensorData) else value for value in values)

    def _is_wanted(self, place: RunPosition) -> bool:
        return self._request.method in (None, place.method)

    def _is_checked(self, place: RunPosition, source: InputSource) -> bool:
        if place in self._anchors:
            return True
        if self._request.run is not None or not self._is_wanted(place) or not source.knows(place):
            return False
        files = (self._saved.outputs, self._saved.inputs, self._saved.folder)
        saved_outputs = any(calls and (call := calls.exactly(place)) and call.outputs for calls in files)
        return place.has_values or saved_outputs

    def _run(self, place: RunPosition, source: InputSource, is_stateful: bool, *, is_checked: bool) -> Run:
        reference = self._references[place.method]
        inputs = source.inputs(place)
        outputs = []
        is_certain = False
        if self._saved.outputs and (place in self._anchors or self._saved.outputs.exactly(place)):
            outputs.append(self._saved.outputs.outputs(place, reference))
        for calls in filter(None, (self._saved.inputs, self._saved.folder)):
            call = calls.exactly(place) or (None if is_stateful else calls.serving(place))
            if call and call.outputs and _has_these_inputs(calls, place, reference, inputs):
                outputs.append(calls.outputs(place, reference))
                is_certain = is_certain or bool(call.inputs)
        eager = self._saved.eager
        has_eager = eager and eager.exactly(place) and _has_these_inputs(self._saved.folder, place, reference, inputs)
        return Run(
            reference=reference,
            number=place.number,
            trace_run=place.number if place.has_values else None,
            inputs=inputs,
            inputs_origin=source.origin(place),
            inputs_are_guessed=source.is_guess,
            inputs_are_certain=is_certain,
            saved_outputs=outputs if is_checked else (),
            eager_outputs=eager.outputs(place, reference) if eager and has_eager and is_checked else None,
            is_checked=is_checked,
            is_detailed=place in self._anchors,
        )


def _has_these_inputs(calls: CallFile | None, place: RunPosition, reference: ReferenceGraph, inputs: Values) -> bool:
    """A call that saved only outputs counts as having them."""
    call = calls.serving(place) if calls else None
    if calls is None or call is None or not call.inputs:
        return True
    saved = calls.inputs(place, reference)
    return all(same_values(saved[name], value) for name, value in inputs.items())


def same_values(first: Any, second: Any) -> bool:
    """Whether all elements are equal, with NaN equal to NaN."""
    if not all(isinstance(value, torch.Tensor | int | float) for value in (first, second)):
        return type(first) is type(second) and first == second
    first, second = (torch.as_tensor(value).reshape(-1) for value in (first, second))
    if len(first) != len(second):
        return False
    return bool(((first == second) | ((first != first) & (second != second))).all())


def _traced_places(profile: Profile, saved: CallFiles) -> list[RunPosition]:
    """An application may number the calls that it saves without those of constant methods, such as get_max_seq_len."""
    places = _every_run(profile)
    calls = saved.inputs or saved.outputs or saved.folder
    recorded = {name for name, model in profile.models.items() if model.source_graph}
    constant = {place for place in places if recorded.isdisjoint(profile.timings.possible_methods[place.method])}
    in_their_place = [calls.by_number.get(place.index) for place in constant] if calls else []
    if not any(call and call.method in (None, *recorded) for call in in_their_place):
        return places
    counted = Counter[int]()
    renumbered = []
    for place in places:
        if place not in constant:
            renumbered.append(replace(place, index=counted[place.process]))
            counted[place.process] += 1
    return renumbered


def _every_run(profile: Profile) -> list[RunPosition]:
    timings = profile.timings
    trace, blocks = timings.runs.trace, timings.runs.block
    starts = timings.process.searchsorted(timings.process).tolist()
    # Another program's tensors say nothing of this one.
    is_stale = profile.capture.ran_another_program and profile.capture.manifest is not None
    has_values = (np.isin(blocks, trace.debug.block) & (not is_stale)).tolist()
    cases = trace.blocks.bundled_input[blocks].tolist()
    ordinals = timings.ordinal().tolist()
    return [
        RunPosition(
            number=number,
            process=process,
            index=number - starts[number],
            ordinal=ordinals[number],
            method=timings.methods[method],
            has_values=has_values[number],
            bundled_case=cases[number] if cases[number] >= 0 else None,
        )
        for number, (process, method) in enumerate(zip(timings.process.tolist(), timings.method_of_run, strict=True))
    ]


def _untraced_places(references: Mapping[str, ReferenceGraph], request: Request, saved: CallFiles) -> list[RunPosition]:
    """With no trace, the runs are the saved calls, or else one of each method."""
    default = request.method or next(iter(references))
    calls = saved.inputs or saved.outputs or saved.folder
    if calls:
        methods = {number: call.method or default for number, call in calls.by_number.items()}
    elif request.run is not None:
        methods = dict.fromkeys(range(max(request.run, 0) + 1), default)
    else:
        methods = dict(enumerate(references))
    places: list[RunPosition] = []
    for number, method in methods.items():
        ordinal = sum(place.method == method for place in places)
        places.append(RunPosition(number=number, process=0, index=number, ordinal=ordinal, method=method))
    return places


def _saved_beyond(
    places: list[RunPosition], process: int, group: list[str], calls: CallFile | None
) -> list[RunPosition]:
    """Return the saved calls that came after the last traced one."""
    traced = [place for place in places if place.process == process]
    later = {index: call for index, call in calls.by_number.items() if index > traced[-1].index} if calls else {}
    added: list[RunPosition] = []
    for index, call in later.items():
        if call.method in group:
            ordinal = sum(place.method == call.method for place in [*traced, *added])
            number = traced[-1].number + index - traced[-1].index
            added.append(
                RunPosition(number=number, process=process, index=index, ordinal=ordinal, method=str(call.method))
            )
    return added


def _anchors(
    profile: Profile, places: list[RunPosition], references: Mapping[str, ReferenceGraph], request: Request
) -> dict[str, RunPosition]:
    """Choose each method's run to check in detail: the one asked for, or else the first that logged values."""
    name = profile.capture.name
    if request.run is None:
        candidates = sorted(places, key=lambda place: not place.has_values)
    else:
        candidates = [place for place in places if place.number == request.run]
    if not candidates:
        raise UsageError(name, f"there is no run {request.run}", f"Its runs are 0 to {places[-1].number}.")
    anchors: dict[str, RunPosition] = {}
    for place in candidates:
        possible = profile.timings.possible_methods[place.method] if profile.timings_if_any else ()
        if len(possible) > 1 and not references.keys().isdisjoint(possible):
            remedy = hint("Name each run's method with {run_methods}.")
            raise UsageError(name, f"run {place.number} may be any of {place.method}", remedy)
        if place.method in references and request.method in (None, place.method):
            anchors.setdefault(place.method, place)
    if not anchors:
        remedy = f"Check {option('run')} and {option('method')}."
        raise UsageError(name, "no such run is of a method that the record has", remedy)
    return anchors


def _groups(sharing: list[str], anchors: Mapping[str, RunPosition]) -> list[list[str]]:
    alone = [[method] for method in anchors if method not in sharing]
    return [sharing, *alone] if anchors.keys() & set(sharing) else alone
