"""Where the reference's inputs come from."""

from collections.abc import Iterator
from dataclasses import dataclass

from etscope.capture.calls import SavedCall
from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.etrecord.record import EXAMPLE_INPUTS, REPRESENTATIVE_INPUTS
from etscope.inspector.numerics.reference import Reference
from etscope.program.bundle import cases_of
from etscope.runtime.graph_runner import Values


@dataclass(frozen=True)
class RunId:
    number: int  # In its process, among all methods.
    ordinal: int  # Among its own method's runs.
    bundled_case: int = -1  # As the trace has it, if it does.


@dataclass
class InputChoice:
    origin: str
    values: list[Values]  # One for each run that was asked for.


def input_choices(
    capture: Capture, reference: Reference, runs: list[RunId], saved: dict[int, SavedCall] | None, source: str
) -> Iterator[InputChoice]:
    """Inputs that were named are the only choice; otherwise the record's representative, then its example inputs."""

    def bound(inputs: object, subject: str, what: str) -> Values:
        if (values := reference.bind(inputs)) is None:
            raise UsageError(
                subject, f"{what} does not fit {reference.method}", f"Its inputs are ({reference.signature()})."
            )
        return values

    if saved is not None:
        yield InputChoice(
            source,
            [
                bound(saved_call(saved, run, reference.method, source).inputs, source, f"run {run.number}")
                for run in runs
            ],
        )
        return
    if capture.bundle is not None:
        cases, name = cases_of(capture.bundle, reference.method), capture.bundle.name
        numbers = [run.bundled_case if run.bundled_case >= 0 else run.ordinal % max(len(cases), 1) for run in runs]
        if max(numbers) >= len(cases):
            raise UsageError(
                name,
                f"it has no case {max(numbers)} for {reference.method}",
                "Pass the bundle that was run, or --inputs.",
            )
        yield InputChoice(
            f"case {numbers[-1]} of {name}", [bound(cases[number].inputs, name, f"case {number}") for number in numbers]
        )
        return
    record, found = capture.require_record("numerics"), False
    for origin, member in (
        ("representative", REPRESENTATIVE_INPUTS),
        ("example", reference.graph_name + EXAMPLE_INPUTS),
    ):
        stored = record.saved(member)
        if (values := reference.bind(() if stored is None else stored)) is not None:
            found = True
            yield InputChoice(f"the record's {origin} inputs", [values] * len(runs))
    if not found:
        raise UsageError(
            record.name, f"it has no inputs that fit {reference.method}", "Pass them with --inputs or --bundle."
        )


def saved_call(saved: dict[int, SavedCall], run: RunId, method: str, source: str) -> SavedCall:
    """A file with one call for the method serves all its runs."""
    own = [call for call in saved.values() if call.method in (None, method)]
    if run.number in saved and saved[run.number].method in (None, method):
        return saved[run.number]
    if len(own) != 1:
        raise UsageError(
            source, f"it has no run {run.number} of {method}", f"Name the arrays like {run.number}/{method}/in0."
        )
    return own[0]
