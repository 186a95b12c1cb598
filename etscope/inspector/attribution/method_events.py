"""The distinct events of one method, over all of its runs."""

from dataclasses import dataclass

import numpy as np

from etscope.capture.opening import Capture
from etscope.inspector.attribution.runs import EventRole, Key, Runs


@dataclass(frozen=True, eq=False, kw_only=True)
class MethodEvents:
    capture: Capture
    runs: Runs
    label: str
    keys: dict[int, Key]  # By their number in `runs.keys`, in order of first appearance.
    first: dict[int, int]  # The first event with each key.
    call_keys: dict[int, int]  # For each instruction, the key of the event that wraps it.


def method_events(capture: Capture, runs: Runs, label: str, method_runs: np.ndarray) -> MethodEvents:
    """Runs with the same pattern have the same events, so only the first of each is read."""
    _, first_of_pattern = np.unique(runs.pattern[method_runs], return_index=True)
    first: dict[int, int] = {}
    for run in np.sort(method_runs[first_of_pattern]).tolist():
        for number, event in runs.first_events(run).items():
            first.setdefault(number, event)
    keys = {number: runs.keys[number] for number in first}
    call_keys = {key.instruction: number for number, key in keys.items() if key.role is EventRole.CALL}
    return MethodEvents(capture=capture, runs=runs, label=label, keys=keys, first=first, call_keys=call_keys)
