"""Which of a capture's saved calls each run was."""

import numpy as np

from etscope.capture.input_heads import CallHeads, read_input_heads
from etscope.inspector.attribution.timings import Timings


def calls_by_run(timings: Timings) -> dict[int, CallHeads]:
    """Map runs to saved calls, unless those cannot be this trace's. Raise FormatError for a damaged file."""
    blob = timings.capture.files.calls
    if blob is None:
        return {}
    blob.require_unchanged()
    saved = read_input_heads(blob)
    if not saved or timings.runs.trace.lost_blocks:
        return {}
    placed: dict[int, CallHeads] = {}
    for process in np.unique(timings.process):
        placed |= _in_one_process(timings, np.flatnonzero(timings.process == process), saved)
    fits = all(timings.may_be(run, call.method) for run, call in placed.items() if call.inputs)
    return placed if fits or not timings.models else {}


def _in_one_process(timings: Timings, runs: np.ndarray, saved: dict[int, CallHeads]) -> dict[int, CallHeads]:
    calls = list(saved.values())
    if timings.capture.runtime:  # etscope repeats the same calls, and saves their first turns.
        return {run: calls[place % len(calls)] for place, run in enumerate(runs.tolist())}
    working = runs[~timings.is_constant[runs]].tolist()
    if len(calls) == len(working):  # An application may or may not count its calls of constant methods.
        return dict(zip(working, calls, strict=True))
    if timings.process.any() or max(saved) >= len(runs):
        return {}
    return saved
