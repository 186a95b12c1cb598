"""Which runs an analysis counts."""

import re
from dataclasses import dataclass

import numpy as np

from etscope.errors import UsageError
from etscope.inspector.attribution.phases import Phases
from etscope.inspector.attribution.timings import Timings, ordinals
from etscope.support.caller import hint, option
from etscope.support.wording import counted, listed

_RANGE = re.compile(r"(?P<start>-?\d{1,18})?(?:(?P<colon>:)(?P<stop>-?\d{1,18})?)?")


@dataclass(frozen=True, kw_only=True)
class Selection:
    method: str | None = None
    phase: str | None = None
    select: str | None = None  # Run numbers and half-open ranges of them, such as "0,5:10".
    warmup: int = 0  # Drops the first runs of each method and phase in each process.
    constants: bool = False  # Whether the runs of constant methods count, beside others and unasked.


ALL_RUNS = Selection()


@dataclass(frozen=True, eq=False, kw_only=True)
class SelectedRuns:
    runs: np.ndarray  # A mask.
    notes: list[str]


def choose_runs(timings: Timings, phases: Phases, selection: Selection) -> SelectedRuns:
    wanted = timings.timed & _of_method(timings, selection.method) & _of_phase(timings, phases, selection.phase)
    if selection.select is not None:
        wanted &= _numbered(timings, str(selection.select))
    if not wanted.any():
        given = [name for name in ("method", "phase", "select") if getattr(selection, name) is not None]
        cause = f"no timed run fits {listed(f'{option(name)} {getattr(selection, name)}' for name in given)}"
        raise UsageError(timings.capture.name, cause, "The table by run lists them all.")
    notes = []
    constant = wanted & timings.is_constant
    if constant.any() and not selection.constants and (wanted & ~constant).any():
        wanted &= ~constant
        notes.append(f"Runs that only return a constant are left out ({constant.sum()}); the table by run has them.")
    warm = _after_warmup(timings, phases, wanted, selection.warmup)
    return SelectedRuns(runs=warm.runs, notes=notes + warm.notes)


def _of_method(timings: Timings, method: str | None) -> np.ndarray | bool:
    if method is None:
        return True
    if method not in timings.methods:
        remedy = f"The methods that ran: {', '.join(timings.methods)}."
        raise UsageError(timings.capture.name, f"no run is of the method {method}", remedy)
    return timings.method_of_run == timings.methods.index(method)


def _of_phase(timings: Timings, phases: Phases, phase: str | None) -> np.ndarray | bool:
    if phase is None:
        return True
    if phase not in phases.names:
        raise UsageError(timings.capture.name, f"no run is in the phase {phase}", known_phases(phases))
    return phases.of_run == phases.names.index(phase)


def known_phases(phases: Phases) -> str:
    """Return the remedy for a phase that no run is in."""
    if phases.names:
        return f"Its phases: {', '.join(phases.names)}."
    return "It has no phases" + hint("; label its runs with {phases}, such as prefill,decode*") + "."


def _numbered(timings: Timings, text: str) -> np.ndarray:
    chosen = np.zeros(len(timings.runs), bool)
    for word in text.split(","):
        match = _RANGE.fullmatch(word.strip())
        if match is None or not match[0]:
            remedy = "Give run numbers and ranges, such as 0,5:10. A range ends before its second number."
            raise UsageError(option("select"), f"{text} is not understood", remedy)
        start, stop = (None if match[name] is None else int(match[name]) for name in ("start", "stop"))
        if start is not None and not match["colon"]:
            run = start + len(chosen) if -len(chosen) <= start < 0 else start
            timings.require_run(run)
            chosen[run] = True
        else:
            chosen[start:stop] = True
    return chosen


def _after_warmup(timings: Timings, phases: Phases, wanted: np.ndarray, warmup: int) -> SelectedRuns:
    """A phase that is too short for the warm-up, as a lone prefill is, keeps its last run in each process."""
    name = timings.capture.name
    if warmup < 0:
        raise UsageError(name, f"{option('warmup')} is {warmup}", "Give 0 or more.")
    if not warmup:
        return SelectedRuns(runs=wanted, notes=[])
    method_in_process = timings.process * len(timings.methods) + timings.method_of_run
    group = method_in_process * (len(phases.names) + 1) + phases.of_run + 1
    warm = wanted & (ordinals(group) >= warmup)
    lost = wanted & (phases.of_run >= 0) & ~np.isin(group, group[warm])
    is_alone = np.bincount(group)[group] == 1
    if not warm.any() and not (lost & is_alone).any():
        cause = f"{option('warmup')} {warmup} leaves none of its {counted(wanted.sum(), 'run')}"
        raise UsageError(name, cause, "Lower it, or capture more runs.")
    last_of_group = dict(zip(group[lost].tolist(), np.flatnonzero(lost).tolist(), strict=True))
    kept = np.isin(np.arange(len(group)), list(last_of_group.values()))
    notes = [
        f"{option('warmup')} {warmup} would leave no run of {part.label}, so its last in each process is kept."
        for part in phases.parts(kept)
    ]
    gone = np.setdiff1d(timings.method_of_run[wanted], timings.method_of_run[warm | kept])
    notes += [f"{option('warmup')} {warmup} leaves no run of {timings.methods[number]}." for number in gone]
    return SelectedRuns(runs=warm | kept, notes=notes)
