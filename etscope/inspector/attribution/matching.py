"""Decide which method each run is. A trace does not say, so its instructions have to."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from etscope.backends.events import LoggedEvent, Unexplained
from etscope.capture.opening import Capture
from etscope.errors import MismatchError, UsageError
from etscope.etdump.trace import DELEGATE_CALL, OPERATOR_CALL, Origin
from etscope.inspector.attribution.delegates import explain
from etscope.inspector.attribution.listing import Listing, first_difference, has_jumps, list_events
from etscope.inspector.attribution.model import WRONG_FILE_REMEDY, MethodModel
from etscope.inspector.attribution.runs import Role, Runs
from etscope.tensors.data import TensorType

_NAME_THEM = "Name each run's method with --run-methods, such as prefill,decode*."
_MAX_UNNAMED = 100


@dataclass
class Matching:
    labels: list[str]
    models: list[list[MethodModel]]  # For each label: one; several that cannot be told apart; or none.
    label_of_run: np.ndarray
    notes: list[str] = field(default_factory=list)


def match_runs(
    capture: Capture, runs: Runs, models: Mapping[str, MethodModel], stated: Sequence[str | None]
) -> Matching:
    """`stated` has, for each run, the method that the user or the manifest gave it, if any."""
    listings = [list_events(runs.keys[key] for key in runs.first_events(run)) for run in runs.examples]
    if models:
        judge = _Judge(capture, runs, models, detailed=bool((runs.event_role == Role.CALL).any()))
        choices = [judge.candidates(run, seen) for run, seen in zip(runs.examples, listings, strict=True)]
    else:
        choices = [(f"(method {number + 1})",) for number in _cluster(listings)]
    numbers: dict[tuple[str, ...], int] = {}
    label_of_run = np.empty(len(runs), np.int32)
    for run, (pattern, name) in enumerate(zip(runs.pattern.tolist(), stated, strict=True)):
        if name is not None and models and name not in choices[pattern]:
            cause = f"run {run} cannot be {name}: its instructions are those of {' or '.join(choices[pattern])}"
            raise UsageError(capture.name, cause, "Correct --run-methods (or capture.json), or leave it out.")
        label_of_run[run] = numbers.setdefault(choices[pattern] if name is None else (name,), len(numbers))
    candidates = [[models[name] for name in names if name in models] for names in numbers]
    matching = Matching(["|".join(names) for names in numbers], candidates, label_of_run)
    for names in (names for names in numbers if len(names) > 1):
        matching.notes.append(f"{' and '.join(names)} cannot be told apart by their instructions. {_NAME_THEM}")
    if not models and None in stated:
        matching.notes.append(
            f"A trace does not name its methods; runs with the same instructions are grouped. {_NAME_THEM}"
        )
    return matching


def expand_run_methods(text: str | Sequence[str], count: int, subject: str) -> list[str]:
    """`a,b*3,c*` is a, three of b, then c for the rest. A list that is too short repeats, if it fits evenly."""
    items = [item.strip() for item in (text.split(",") if isinstance(text, str) else text)]
    parsed = [match.groups() for item in items if (match := re.fullmatch(r"([^*]+?)\s*(\*\s*\d{0,9})?", item))]
    repeats = [1 if star is None else int(star[1:]) if star != "*" else None for _, star in parsed]
    fixed = sum(filter(None, repeats))
    fits = fixed <= count if None in repeats else fixed > 0 and count % fixed == 0
    if len(parsed) != len(items) or repeats.count(None) > 1 or not fits:
        cause = f"--run-methods {','.join(items)} does not fit {count} runs"
        raise UsageError(subject, cause, "Give one name per run; name*N repeats one, and name* fills the rest.")
    names = [
        name
        for (name, _), times in zip(parsed, repeats, strict=True)
        for _ in range(count - fixed if times is None else times)
    ]
    return names * (count // len(names))


def _cluster(listings: list[Listing]) -> list[int]:
    """With no names to go by: runs are one method if they differ only by the branches that they took."""
    clusters: list[Listing] = []
    numbers = []
    for seen in listings:
        fitting = (number for number, known in enumerate(clusters) if _same_method(seen, known))
        number = next(fitting, len(clusters)) if len(clusters) < _MAX_UNNAMED else len(clusters) - 1
        if number == len(clusters):
            clusters.append({})
        clusters[number] |= seen
        numbers.append(number)
    return numbers


def _same_method(seen: Listing, known: Listing) -> bool:
    if first_difference(seen, known) or not (seen.keys() == known.keys() or (has_jumps(seen) and has_jumps(known))):
        return False
    # XNNPACK's kernels are fixed at load, while other delegates log some events only now and then.
    shared = [(entry.kernels, known[number].kernels) for number, entry in seen.items() if number in known]
    return all(ours == theirs or not any(" #" in name for name in ours) for ours, theirs in shared)


class _Judge:
    def __init__(self, capture: Capture, runs: Runs, models: Mapping[str, MethodModel], detailed: bool) -> None:
        self._capture, self._runs, self._models = capture, runs, models
        self._detailed = detailed  # False if the runtime was told to time only whole methods.

    def candidates(self, run: int, seen: Listing) -> tuple[str, ...]:
        shapes = self._captured_types(run)
        reasons = {name: self._conflict(model, seen, shapes) for name, model in self._models.items()}
        if list(reasons.values()).count(None) > 1:
            reasons = {
                name: reason or self._kernel_conflict(self._models[name], seen) for name, reason in reasons.items()
            }
        if fitting := tuple(name for name, reason in reasons.items() if reason is None):
            return fitting
        if not seen and self._capture.program is None:
            return ("(constant method)",)  # Methods that only return a constant are in the program, not the record.
        culprit = self._capture.program or self._capture.record
        assert culprit is not None
        detail = "; ".join(f"in {name}, {reason}" for name, reason in list(reasons.items())[:3])
        cause = f"this is not the model that {self._runs.trace.name} traced: run {run} matches no method ({detail})"
        raise MismatchError(culprit.name, cause, WRONG_FILE_REMEDY)

    def _conflict(self, model: MethodModel, seen: Listing, shapes: dict[int, TensorType]) -> str | None:
        if model.listing is None:
            if self._detailed and not seen:
                return "there are instructions, and the run has none"
            return model.links(seen).refusal or _record_shape_conflict(model, seen, shapes)
        if difference := first_difference(seen, model.listing):
            return difference
        skipped = self._detailed and not has_jumps(seen) and len(seen) < len(model.listing)
        if skipped or not seen.keys() <= model.listing.keys():
            return f"there are {len(model.listing)} instructions, and the run has {len(seen)}"
        for number, found in shapes.items():
            planned = model.listing[number].outputs[-1:] if number in model.listing else ()
            if (
                planned
                and not planned[0].dynamic
                and planned[0].shape != found.shape
                and planned[0].numel
                and found.numel
            ):
                return f"instruction {number} makes a {planned[0]}, and made a {found} in the trace"
        return None

    def _kernel_conflict(self, model: MethodModel, seen: Listing) -> str | None:
        program = self._capture.program.name if self._capture.program else ""
        try:
            for number, entry in seen.items():
                if entry.call == DELEGATE_CALL and entry.kernels:
                    explain(
                        model, number, [LoggedEvent(name, b"", 0, 0, True) for name in entry.kernels], program=program
                    )
        except Unexplained as reason:
            return str(reason)
        return None

    def _captured_types(self, run: int) -> dict[int, TensorType]:
        """The last tensor that each instruction logged, which is its last output."""
        trace, rows = self._runs.trace, self._runs.values(run)
        debug = trace.debug
        last = {
            int(debug.instruction[row]): row
            for row in rows
            if not debug.is_output[row] and debug.origin[row] == Origin.RUNTIME and debug.sizes[row] >= 0
        }
        return {number: trace.tensor_type(row) for number, row in last.items()}


def _record_shape_conflict(model: MethodModel, seen: Listing, shapes: dict[int, TensorType]) -> str | None:
    links = model.links(seen).by_instruction if shapes else {}
    for number, found in shapes.items():
        node = links[number].node if number in links and seen[number].call == OPERATOR_CALL else None
        recorded = model.graph.output_types(node) if node and model.graph else ()
        if len(recorded) == 1 and not recorded[0].dynamic and recorded[0].numel != found.numel:
            return f"instruction {number} makes a {recorded[0]}, and made a {found} in the trace"
    return None
