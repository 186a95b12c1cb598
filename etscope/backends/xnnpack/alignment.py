"""Align the kernels that ran with the steps that were expected.

This is Needleman-Wunsch, run from both ends so that every best alignment is known: a kernel on which they disagree
gets all of its candidates, and the caller links it only if they name one layer.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from etscope.backends.xnnpack.vocabulary import ADDED_ROLES, HEAVY, KNOWN_FAMILIES

MAX_CELLS = 40_000_000
_IMPOSSIBLE = 1 << 20
# What each departure from the expected costs. Only their order matters.
_DROP_OPTIONAL, _DROP_LIGHT, _DROP_HEAVY = 0, 4, 12
_ADD_USUAL, _ADD_OTHER, _ADD_HEAVY = 2, 5, 12
_UNKNOWN_NAME = 3


@dataclass(frozen=True)
class Step:
    families: frozenset[str]
    optional: bool = False  # XNNPACK often leaves it out.

    @property
    def is_heavy(self) -> bool:
        return not self.optional and not self.families.isdisjoint(HEAVY)


@lru_cache(maxsize=256)  # Repeated blocks of a model give the same problem.
def align(steps: tuple[Step, ...], kernels: tuple[str, ...]) -> tuple[frozenset[int | None], ...]:
    """For each kernel family, the steps that it stands for in the best alignments; None means no step."""
    if len(steps) == len(kernels) and all(k in step.families for step, k in zip(steps, kernels, strict=True)):
        return tuple(frozenset([index]) for index in range(len(steps)))
    if len(steps) * len(kernels) > MAX_CELLS:
        return tuple(frozenset() for _ in kernels)
    drop = np.array([_drop_cost(step) for step in steps], np.int32)
    match = {kernel: np.array([_match_cost(step, kernel) for step in steps], np.int32) for kernel in set(kernels)}
    before = _costs([match[kernel] for kernel in kernels], kernels, drop)
    after = _costs([match[kernel][::-1] for kernel in reversed(kernels)], kernels[::-1], drop[::-1])[::-1, ::-1]
    best, choices = before[-1, -1], []
    for row, kernel in enumerate(kernels):
        matched = np.flatnonzero(before[row, :-1] + match[kernel] + after[row + 1, 1:] == best).tolist()
        added = (before[row] + after[row + 1]).min() + _add_cost(kernel) == best
        choices.append(frozenset([*matched, None] if added else matched))
    return tuple(choices)


def _costs(matches: Sequence[np.ndarray], kernels: Sequence[str], drop: np.ndarray) -> np.ndarray:
    """`[i, j]` is the least cost of aligning the first i kernels with the first j steps."""
    dropped = np.concatenate([[0], np.cumsum(drop)]).astype(np.int32)
    table = np.empty((len(kernels) + 1, len(dropped)), np.int32)
    table[0] = dropped
    for row, kernel in enumerate(kernels):
        costs = table[row] + _add_cost(kernel)
        np.minimum(costs[1:], table[row, :-1] + matches[row], out=costs[1:])
        table[row + 1] = np.minimum.accumulate(costs - dropped) + dropped
    return table


def _drop_cost(step: Step) -> int:
    return _DROP_OPTIONAL if step.optional else _DROP_HEAVY if step.is_heavy else _DROP_LIGHT


def _add_cost(kernel: str) -> int:
    return _ADD_USUAL if kernel in ADDED_ROLES else _ADD_HEAVY if kernel in HEAVY else _ADD_OTHER


def _match_cost(step: Step, kernel: str) -> int:
    if kernel in step.families:
        return 0
    if kernel in KNOWN_FAMILIES and step.families:
        return _IMPOSSIBLE
    # A name never met may stand for a step that had to run, but is no evidence that an optional one did.
    return _ADD_OTHER if step.optional else _UNKNOWN_NAME
