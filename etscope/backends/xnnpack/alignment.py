"""Align the kernels that ran with the steps that were expected.

This is Needleman-Wunsch, run from both ends so that every best alignment is known: a kernel on which they disagree
gets all of its candidates, and the caller links it only if they name one layer.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from etscope.backends.xnnpack.vocabulary import ADDED_ROLES, HEAVY, KNOWN_FAMILIES

MAX_CELLS = 40_000_000  # Steps times kernels. The two tables of int32 then take 320 MB.
_CACHED_ALIGNMENTS = 256  # Repeated blocks of a model give the same problem.

# What each departure from the expected costs: the rarer it is in XNNPACK, the more.
_DROP_OPTIONAL_STEP = 0
_ADD_LAYOUT_OR_CONVERSION = 2  # XNNPACK inserts these on its own account.
_MATCH_UNKNOWN_NAME = 3  # Less than dropping the step and adding the kernel.
_DROP_LIGHT_STEP = 4
_ADD_LIGHT_KERNEL = 5
_DROP_HEAVY_STEP = 12  # XNNPACK neither drops nor adds a kernel with weights.
_ADD_HEAVY_KERNEL = 12
_MISMATCH = 1 << 20  # Never chosen, and still far from overflowing int32.

Choices = frozenset[int | None]  # The steps that a kernel may stand for; None means no step.


@dataclass(frozen=True)
class Step:
    """A kernel that is expected."""

    families: frozenset[str]  # Those that it can run as; empty if unknown.
    optional: bool = False  # XNNPACK often leaves it out.

    @property
    def is_heavy(self) -> bool:
        return not self.optional and not self.families.isdisjoint(HEAVY)


@lru_cache(maxsize=_CACHED_ALIGNMENTS)
def align(steps: tuple[Step, ...], kernels: tuple[str, ...]) -> tuple[Choices, ...]:
    """For each kernel family, what it stands for in the best alignments; nothing if the problem is too large."""
    if _ran_as_expected(steps, kernels):
        return tuple(frozenset([index]) for index in range(len(steps)))
    if len(steps) * len(kernels) > MAX_CELLS:
        return tuple(frozenset() for _ in kernels)
    drop = np.array([_drop_cost(step) for step in steps], np.int32)
    match = {kernel: np.array([_match_cost(step, kernel) for step in steps], np.int32) for kernel in set(kernels)}
    before = _prefix_costs(kernels, match, drop)
    after = _suffix_costs(kernels, match, drop)
    best = before[-1, -1]
    choices = []
    for row, kernel in enumerate(kernels):
        cost_by_step = before[row, :-1] + match[kernel] + after[row + 1, 1:]
        cost_as_added = (before[row] + after[row + 1]).min() + _add_cost(kernel)
        candidates: list[int | None] = [int(step) for step in np.flatnonzero(cost_by_step == best)]
        if cost_as_added == best:
            candidates.append(None)
        choices.append(frozenset(candidates))
    return tuple(choices)


def _ran_as_expected(steps: Sequence[Step], kernels: Sequence[str]) -> bool:
    if len(steps) != len(kernels):
        return False
    return all(kernel in step.families for step, kernel in zip(steps, kernels, strict=True))


def _prefix_costs(kernels: Sequence[str], match: Mapping[str, np.ndarray], drop: np.ndarray) -> np.ndarray:
    """`[i, j]` is the least cost of aligning the first i kernels with the first j steps."""
    dropped = np.concatenate([[0], np.cumsum(drop)]).astype(np.int32)
    table = np.empty((len(kernels) + 1, len(dropped)), np.int32)
    table[0] = dropped
    for row, kernel in enumerate(kernels):
        costs = table[row] + _add_cost(kernel)
        np.minimum(costs[1:], table[row, :-1] + match[kernel], out=costs[1:])
        # A cell can also be reached from any to its left, by dropping the steps between: a running minimum.
        table[row + 1] = np.minimum.accumulate(costs - dropped) + dropped
    return table


def _suffix_costs(kernels: Sequence[str], match: Mapping[str, np.ndarray], drop: np.ndarray) -> np.ndarray:
    """`[i, j]` is the least cost of aligning the kernels from i on with the steps from j on."""
    reversed_match = {kernel: costs[::-1] for kernel, costs in match.items()}
    return np.flip(_prefix_costs(kernels[::-1], reversed_match, drop[::-1]))


def _drop_cost(step: Step) -> int:
    if step.optional:
        return _DROP_OPTIONAL_STEP
    return _DROP_HEAVY_STEP if step.is_heavy else _DROP_LIGHT_STEP


def _add_cost(kernel: str) -> int:
    if kernel in ADDED_ROLES:
        return _ADD_LAYOUT_OR_CONVERSION
    return _ADD_HEAVY_KERNEL if kernel in HEAVY else _ADD_LIGHT_KERNEL


def _match_cost(step: Step, kernel: str) -> int:
    if kernel in step.families:
        return 0
    if kernel in KNOWN_FAMILIES and step.families:
        return _MISMATCH
    # A name never met may stand for a step that had to run, but is no evidence that an optional one did.
    return _ADD_LIGHT_KERNEL if step.optional else _MATCH_UNKNOWN_NAME
