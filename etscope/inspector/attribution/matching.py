"""Decide which method each run is. A trace does not say, so its instructions have to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from etscope.capture.opening import Capture
from etscope.errors import UsageError
from etscope.inspector.attribution.candidates import candidate_methods
from etscope.inspector.attribution.listing import Listing, first_difference, has_jumps, list_events
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.runs import Runs
from etscope.support.caller import hint

_MAX_UNNAMED = 100  # Each kind of run is compared with every group, so their number needs a bound.

_Names = tuple[str, ...]  # The methods that a run can be.


@dataclass(frozen=True, kw_only=True)
class Matching:
    labels: list[str]  # What tables call each method, in order of first appearance.
    names: list[_Names]  # For each label, the methods that it stands for. A method's own name may hold a `|`.
    models: list[list[MethodModel]]  # For each label: one; several that cannot be told apart; or none.
    label_of_run: np.ndarray
    notes: list[str]


def match_runs(
    capture: Capture, runs: Runs, models: Mapping[str, MethodModel], stated: Sequence[str | None]
) -> Matching:
    """`stated` has, for each run, the method that the user or the manifest gave it, if any."""
    names_of_pattern = _names_of_patterns(capture, runs, models)
    label_numbers: dict[_Names, int] = {}
    label_of_run = np.empty(len(runs), np.int32)
    for run, (pattern, stated_name) in enumerate(zip(runs.pattern.tolist(), stated, strict=True)):
        names = names_of_pattern[pattern]
        if stated_name is not None:
            if models and stated_name not in names:
                cause = f"run {run} cannot be {stated_name}: its instructions are those of {' or '.join(names)}"
                remedy = hint("Correct {run_methods} (or capture.json), or leave it out.", "Correct capture.json.")
                raise UsageError(capture.name, cause, remedy)
            names = (stated_name,)
        label_of_run[run] = label_numbers.setdefault(names, len(label_numbers))

    # It does not matter which of the constant methods a run is.
    working = set(label_of_run[~runs.without_instructions()].tolist())
    alike = [" and ".join(names) for names, number in label_numbers.items() if len(names) > 1 and number in working]
    doubts = [f"{methods} cannot be told apart by their instructions." for methods in alike]
    if not models and None in stated:
        doubts.append("A trace does not name its methods; runs with the same instructions are grouped.")
    advice = hint(" Name each run's method with {run_methods}, such as prefill,decode*.")
    return Matching(
        labels=["|".join(names) for names in label_numbers],
        names=list(label_numbers),
        models=[[models[name] for name in names if name in models] for names in label_numbers],
        label_of_run=label_of_run,
        notes=[doubt + advice for doubt in doubts],
    )


def _names_of_patterns(capture: Capture, runs: Runs, models: Mapping[str, MethodModel]) -> list[_Names]:
    listings = {run: list_events(runs.keys[key] for key in runs.first_events(run)) for run in runs.examples}
    if models:
        return [candidate_methods(capture, runs, models, run, traced) for run, traced in listings.items()]
    groups: list[Listing] = []
    return [(f"(method {_add_to_a_group(traced, groups) + 1})",) for traced in listings.values()]


def _add_to_a_group(traced: Listing, groups: list[Listing]) -> int:
    """Put a run's instructions with those of the same method, or in a new group. Returns the group's number."""
    if len(groups) == _MAX_UNNAMED:
        groups[-1] |= traced
        return len(groups) - 1
    for number, known in enumerate(groups):
        if _same_method(traced, known):
            known.update(traced)
            return number
    groups.append(dict(traced))
    return len(groups) - 1


def _same_method(traced: Listing, known: Listing) -> bool:
    """With no names to go by, runs are one method if they differ only by the branches that they took."""
    if first_difference(traced, known):
        return False
    if traced.keys() != known.keys() and not (has_jumps(traced) and has_jumps(known)):
        return False
    for number, entry in traced.items():
        if number in known and entry.kernels != known[number].kernels and _are_fixed_at_load(entry.kernels):
            return False
    return True


def _are_fixed_at_load(kernels: list[str]) -> bool:
    """XNNPACK's are, and it numbers them (`GEMM #2`). Other delegates log some events only now and then."""
    return any(" #" in name for name in kernels)
