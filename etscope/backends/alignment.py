"""Align what ran with the steps that were expected, both in order.

This is Needleman-Wunsch, run from both ends so that every best alignment is known: an event on which they disagree
gets all of its candidates, and the caller links it only if they name one layer.
"""

from collections.abc import Sequence

import numpy as np

MAX_CELLS = 40_000_000  # Steps times events. The two tables of int32 then take 320 MB.
MISMATCH = 1 << 20  # A cost that is never chosen, and still far from overflowing int32.

Choices = frozenset[int | None]  # The steps that an event may stand for; None means no step.


def best_choices(*, match: Sequence[np.ndarray], add: Sequence[int], drop: np.ndarray) -> tuple[Choices, ...]:
    """Return each event's steps in the cheapest alignments. All are empty if the problem is too large.

    Args:
        match: For each event, the cost of taking it for each step, as int32.
        add: For each event, the cost of giving it no step.
        drop: For each step, the cost of giving it no event.
    """
    if len(match) * len(drop) > MAX_CELLS:
        return tuple(frozenset() for _ in match)
    before = _prefix_costs(match, add, drop)
    after = np.flip(_prefix_costs([costs[::-1] for costs in reversed(match)], add[::-1], drop[::-1]))
    best = before[-1, -1]
    choices = []
    for row, costs in enumerate(match):
        cost_by_step = before[row, :-1] + costs + after[row + 1, 1:]
        cost_as_added = (before[row] + after[row + 1]).min() + add[row]
        candidates: list[int | None] = [int(step) for step in np.flatnonzero(cost_by_step == best)]
        if cost_as_added == best:
            candidates.append(None)
        choices.append(frozenset(candidates))
    return tuple(choices)


def _prefix_costs(match: Sequence[np.ndarray], add: Sequence[int], drop: np.ndarray) -> np.ndarray:
    """`[i, j]` is the least cost of aligning the first i events with the first j steps."""
    dropped = np.concatenate([[0], np.cumsum(drop)]).astype(np.int32)
    table = np.empty((len(match) + 1, len(dropped)), np.int32)
    table[0] = dropped
    for row, match_costs in enumerate(match):
        costs = table[row] + add[row]
        np.minimum(costs[1:], table[row, :-1] + match_costs, out=costs[1:])
        # A cell can also be reached from any to its left, by dropping the steps between: a running minimum.
        table[row + 1] = np.minimum.accumulate(costs - dropped) + dropped
    return table
