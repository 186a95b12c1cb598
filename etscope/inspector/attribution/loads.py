"""How long each method took to load. A load does not name its method, so the runs around it have to."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from etscope.capture.opening import Capture
from etscope.etdump.trace import INIT_METHOD, LOAD_METHOD
from etscope.inspector.attribution.runs import EventRole, Runs


@dataclass(frozen=True, kw_only=True)
class LoadTimes:
    by_method: Mapping[str, Sequence[int]]  # Each load, in ticks.
    notes: list[str] = field(default_factory=list)


def load_times(
    capture: Capture, runs: Runs, *, methods: list[str], first_runs: dict[int, str], processes: set[int]
) -> LoadTimes:
    """Time the loads in `processes`. `first_runs` maps each method's first run in a process to that method."""
    loads = {block: time for block, time in _loads(runs).items() if capture.process_of_block[block] in processes}
    in_order = [loads[block] for block in sorted(loads)]
    if capture.runtime and len(loads) == len(methods) * len(processes):  # etscope loads each as it first runs it.
        return LoadTimes(by_method={method: in_order[place :: len(methods)] for place, method in enumerate(methods)})
    has_other_methods = capture.program is not None and len(capture.program.methods) != 1
    if loads and len(methods) == 1 and not has_other_methods:
        return LoadTimes(by_method={methods[0]: in_order})
    return _by_the_next_run(runs, loads, first_runs)


def _loads(runs: Runs) -> dict[int, int]:
    """Return each load's duration, by its block."""
    events = np.flatnonzero(runs.event_role == EventRole.LOAD).tolist()
    loads = {}
    for name in (INIT_METHOD, LOAD_METHOD):  # The second includes the first, and so replaces it.
        for event in events:
            duration = int(runs.event_duration[event])
            if runs.keys[runs.event_key[event]].name == name and duration >= 0:
                loads[int(runs.trace.profile.block[event])] = duration
    return loads


def _by_the_next_run(runs: Runs, loads: dict[int, int], first_runs: dict[int, str]) -> LoadTimes:
    """A load is taken for that of the next run's method, if that run is its first and no other load is beside it."""
    times: dict[str, list[int]] = defaultdict(list)
    unplaced = 0
    for block, time in loads.items():
        next_run = int(runs.block.searchsorted(block))
        if next_run in first_runs and block - 1 not in loads and block + 1 not in loads:
            times[first_runs[next_run]].append(time)
        else:
            unplaced += 1
    notes = []
    if unplaced:
        notes.append(
            f"{unplaced} method loads cannot be told apart, so they are in no load_time. "
            "Run each method right after loading it."
        )
    elif times:
        notes.append("A load does not name its method; load_time is inferred from the run that follows it.")
    return LoadTimes(by_method=dict(times), notes=notes)
