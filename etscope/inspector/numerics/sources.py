"""Where a run's inputs and saved outputs come from. A trace does not log a model's inputs."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from etscope.capture.calls import SavedCall, Side, name_of, read_calls
from etscope.capture.input_origins import InputOrigin, known_inputs, recorded_inputs
from etscope.capture.opening import STALE_OUTPUTS
from etscope.errors import EtscopeError, UsageError
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.numerics.reference import ReferenceGraph
from etscope.inspector.numerics.request import Request
from etscope.program.bundle import Bundle, cases_of
from etscope.program.model import Method, Tensor
from etscope.runtime.graph_runner import Values
from etscope.runtime.signature import flatten, placeholder_inputs
from etscope.support.caller import hint
from etscope.targets.arranging import Slot, arrange

_ONES = "inputs of all ones, which executor_runner uses by default"


@dataclass(frozen=True, kw_only=True)
class RunPosition:
    """A run's position in the capture and in its process."""

    number: int  # In the capture.
    process: int
    index: int  # In its process, among all methods.
    ordinal: int  # In its process, among its own method's runs.
    method: str
    has_values: bool = False  # The trace logged some.
    bundled_case: int | None = None  # As the trace has it, if it does.


@dataclass(frozen=True, kw_only=True)
class CallFile:
    """One file of saved calls."""

    name: str
    by_number: Mapping[int, SavedCall]
    methods: Mapping[str, Method]  # The program's, for the layout of raw bytes.
    repeats: bool = False  # They were made again and again, as etscope makes them.

    def exactly(self, place: RunPosition) -> SavedCall | None:
        call = self.by_number.get(place.index)
        return call if call and call.method in (None, place.method) else None

    def serving(self, place: RunPosition) -> SavedCall | None:
        """A file with one call of a method serves all its runs."""
        if self.repeats:
            place = replace(place, index=place.index % len(self.by_number))
        calls = [call for call in self.by_number.values() if call.method in (None, place.method)]
        return self.exactly(place) or (calls[0] if len(calls) == 1 else None)

    def inputs(self, place: RunPosition, reference: ReferenceGraph) -> Values:
        slots = self._laid_out(reference.slots(reference.user_inputs), place, "in")
        given = flatten(arrange(self._required(place).inputs, slots, self.name))
        return bound(reference, given, self.name, f"run {place.index}")

    def outputs(self, place: RunPosition, reference: ReferenceGraph) -> list[Any]:
        given = self._required(place).outputs
        user_outputs = [port for port in reference.returned if port.kind == "user_output"]
        for ports in sorted([reference.returned, user_outputs], key=lambda candidate: abs(len(candidate) - len(given))):
            values = arrange(given, self._laid_out(reference.slots(ports), place, "out"), self.name)
            if len(values) == len(ports):
                return flatten(values)
        cause = f"it has {len(values)} outputs, and {reference.method} has {len(user_outputs)}"
        raise UsageError(self.name, cause, "Name the arrays like 0/forward/out0.")

    def _required(self, place: RunPosition) -> SavedCall:
        call = self.serving(place)
        if call is None:
            remedy = f"Name the arrays like {place.index}/{place.method}/in0."
            raise UsageError(self.name, f"it has no run {place.index} of {place.method}", remedy)
        return call

    def _laid_out(self, slots: list[Slot], place: RunPosition, side: Side) -> list[Slot]:
        method = self.methods.get(place.method)
        if method is None:
            return slots
        indices = method.inputs if side == "in" else method.outputs
        specs = [method.values[index] for index in indices[len(indices) - len(slots) :]]
        if len(specs) != len(slots):
            return slots
        return [
            replace(slot, type=spec.type, dim_order=spec.dim_order) if isinstance(spec, Tensor) else slot
            for slot, spec in zip(slots, specs, strict=True)
        ]


@dataclass(frozen=True, kw_only=True)
class CallFiles:
    inputs: CallFile | None  # What the caller named. A file of inputs may hold their outputs too.
    outputs: CallFile | None
    folder: CallFile | None  # The capture's own, whoever wrote it.
    eager: CallFile | None
    notes: Sequence[str] = ()


def read_saved(profile: Profile, request: Request) -> CallFiles:
    capture = profile.capture
    methods = capture.program.methods if capture.program else {}

    def read(source: Any, side: Side, *, repeats: bool = False) -> CallFile | None:
        if source is None:
            return None
        return CallFile(
            name=name_of(source), by_number=read_calls(source, unnamed=side), methods=methods, repeats=repeats
        )

    given = CallFiles(inputs=read(request.inputs, "in"), outputs=read(request.outputs, "out"), folder=None, eager=None)
    try:
        folder = read(capture.files.calls, "in", repeats=capture.runtime is not None)
    except EtscopeError as error:
        if given.inputs is None:
            raise
        return replace(given, notes=[f"Left out: {error}"])
    if folder and capture.has_stale_outputs:
        inputs_alone = {number: replace(call, outputs=[]) for number, call in folder.by_number.items()}
        note = f"The outputs in {folder.name} are left out, since {STALE_OUTPUTS}."
        return replace(given, folder=replace(folder, by_number=inputs_alone), notes=[note])
    return replace(given, folder=folder, eager=read(capture.files.eager, "out"))


class InputSource(ABC):
    is_guess = False

    @abstractmethod
    def knows(self, place: RunPosition) -> bool:
        """Whether it has this very run's inputs, and not only some that may serve."""

    @abstractmethod
    def inputs(self, place: RunPosition) -> Values: ...

    @abstractmethod
    def origin(self, place: RunPosition) -> str: ...


@dataclass(frozen=True)
class _FromCalls(InputSource):
    references: Mapping[str, ReferenceGraph]
    calls: CallFile

    def knows(self, place: RunPosition) -> bool:
        return self.calls.exactly(place) is not None

    def inputs(self, place: RunPosition) -> Values:
        return self.calls.inputs(place, self.references[place.method])

    def origin(self, place: RunPosition) -> str:
        return self.calls.name


@dataclass(frozen=True)
class _FromBundle(InputSource):
    references: Mapping[str, ReferenceGraph]
    bundle: Bundle

    def knows(self, place: RunPosition) -> bool:
        return place.bundled_case is not None

    def inputs(self, place: RunPosition) -> Values:
        cases, number = cases_of(self.bundle, place.method), self._case(place)
        if number >= len(cases):
            remedy = "Pass the bundle that was run" + hint(", or {inputs}.", ".")
            raise UsageError(self.bundle.name, f"it has no case {number} for {place.method}", remedy)
        return bound(self.references[place.method], cases[number].inputs, self.bundle.name, f"case {number}")

    def origin(self, place: RunPosition) -> str:
        return f"case {self._case(place)} of {self.bundle.name}"

    def _case(self, place: RunPosition) -> int:
        if place.bundled_case is not None:
            return place.bundled_case
        return place.ordinal % max(len(cases_of(self.bundle, place.method)), 1)


@dataclass(frozen=True)
class _Guess(InputSource):
    is_guess = True
    description: str
    by_method: Mapping[str, Values]

    def knows(self, place: RunPosition) -> bool:
        return False

    def inputs(self, place: RunPosition) -> Values:
        return self.by_method[place.method]

    def origin(self, place: RunPosition) -> str:
        return self.description


def input_sources(
    profile: Profile, references: Mapping[str, ReferenceGraph], places: Sequence[RunPosition], saved: CallFiles
) -> list[InputSource]:
    """Inputs that were named or saved are the only choice. Failing those, the record's are guesses."""
    methods = list(dict.fromkeys(place.method for place in places))
    if saved.inputs:
        return [_FromCalls(references, saved.inputs)]
    guesses: list[InputSource] = []
    for origin in known_inputs(profile.capture):
        if origin is InputOrigin.BUNDLE and profile.capture.bundle:
            return [_FromBundle(references, profile.capture.bundle)]
        if origin is InputOrigin.SAVED and saved.folder:
            if all(_has_inputs_for(saved.folder, references[method]) for method in methods):
                return [_FromCalls(references, saved.folder)]
        guesses += _guesses(origin, profile, {method: references[method] for method in methods})
    if not guesses:
        remedy = hint("Pass them with {inputs} or {bundle}.", "Save them in the folder as calls.npz.")
        record = profile.capture.require_record("numerics")
        raise UsageError(record.name, f"it has no inputs that fit {' and '.join(methods)}", remedy)
    return guesses


def _guesses(origin: InputOrigin, profile: Profile, references: Mapping[str, ReferenceGraph]) -> Iterator[InputSource]:
    capture = profile.capture
    likely: dict[str, dict[str, Any]] = defaultdict(dict)  # By description and method.
    for method in references:
        if origin is InputOrigin.RECORD:
            for description, inputs in recorded_inputs(capture.record, method).items():
                likely[description][method] = inputs
        elif origin is InputOrigin.ONES and capture.program and capture.debug_buffer:
            likely[_ONES][method] = placeholder_inputs(capture.program.methods[method])
    for description, inputs in likely.items():
        fitting = {method: references[method].bind(() if given is None else given) for method, given in inputs.items()}
        if None not in fitting.values():
            yield _Guess(description, {method: values or {} for method, values in fitting.items()})


def _has_inputs_for(calls: CallFile, reference: ReferenceGraph) -> bool:
    of_method = [call for call in calls.by_number.values() if call.method in (None, reference.method)]
    return bool(of_method) and all(call.inputs or not reference.user_inputs for call in of_method)


def bound(reference: ReferenceGraph, inputs: Any, subject: str, what: str) -> Values:
    values = reference.bind(inputs)
    if values is None:
        remedy = f"Its inputs are ({reference.signature()})."
        raise UsageError(subject, f"{what} does not fit {reference.method}", remedy)
    return values
