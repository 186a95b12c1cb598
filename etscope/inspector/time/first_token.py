"""The time to first token: the runs that a generation needs before it has one."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from etscope.inspector.attribution.phases import DECODE, ENCODE, PREFILL, Phases
from etscope.inspector.attribution.profile import Profile
from etscope.inspector.attribution.token_counts import UNKNOWN


@dataclass(frozen=True, kw_only=True)
class FirstToken:
    """The median over the generations. Loading, tokenizing and sampling are not in it."""

    time: float
    unit: str
    prompt_tokens: int | None
    phases: list[str]  # Those whose runs it adds up.
    generations: int


def first_token(profile: Profile, selected: np.ndarray, divisor: float, unit: str) -> FirstToken | None:
    """Time the first token over the generations whose first runs are all in the mask `selected`."""
    timings, phases = profile.timings, profile.phases
    labelled = timings.timed & (phases.of_run >= 0)
    openings: list[list[int]] = []
    for process in np.unique(timings.process[labelled]):
        in_process = np.flatnonzero(labelled & (timings.process == process)).tolist()
        openings += [runs for runs in _openings(phases, in_process) if selected[runs].all()]
    if not openings:
        return None
    openings.sort(key=lambda runs: timings.total[runs].sum())
    middle = [openings[(len(openings) - 1) // 2], openings[len(openings) // 2]]  # The same one, if their number is odd.
    prompt_lengths = {_prompt_tokens(phases, runs) for runs in middle}
    return FirstToken(
        time=float(np.mean([timings.total[runs].sum() for runs in middle]) / divisor),
        unit=unit,
        prompt_tokens=prompt_lengths.pop() if len(prompt_lengths) == 1 else None,
        phases=list(dict.fromkeys(str(phases.of(run)) for run in middle[0])),
        generations=len(openings),
    )


def _prompt_tokens(phases: Phases, runs: list[int]) -> int | None:
    counts = phases.tokens[[run for run in runs if phases.of(run) != ENCODE]]
    return None if (counts == UNKNOWN).any() else int(counts.sum())


def _openings(phases: Phases, runs: list[int]) -> Iterator[list[int]]:
    """Yield each generation's first runs: the encoder's last, if any, then the prompt's or the first step."""
    encoding: list[int] = []
    for phase, stretch in groupby(runs, phases.of):
        in_phase = list(stretch)
        if phase == PREFILL:
            for prompt in _prompts(phases, in_phase):
                yield encoding + prompt
        elif phase == DECODE and encoding:
            yield [*encoding, in_phase[0]]
        encoding = in_phase[-1:] if phase == ENCODE else []


def _prompts(phases: Phases, runs: list[int]) -> list[list[int]]:
    """Split consecutive prefills into prompts. Return none if nothing says where a prompt ends."""
    positions, tokens = phases.position[runs], phases.tokens[runs]
    if len(runs) == 1:
        return [runs]
    if (positions == UNKNOWN).any() or (tokens == UNKNOWN).any():
        is_fed_token_by_token = (tokens == 1).all()
        return [runs] if is_fed_token_by_token else []
    starts_anew = positions[1:] != (positions + tokens)[:-1]
    return [piece.tolist() for piece in np.split(np.array(runs), np.flatnonzero(starts_anew) + 1)]
