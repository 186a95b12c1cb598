"""Align the kernels that ran with the steps that were expected, at costs that follow XNNPACK's habits."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from etscope.backends.alignment import MAX_CELLS, MISMATCH, Choices, best_choices
from etscope.backends.xnnpack.vocabulary import ADDED_ROLES, HEAVY, KNOWN_FAMILIES

_CACHED_ALIGNMENTS = 256  # Repeated blocks of a model give the same problem.

# What each departure from the expected costs: the rarer it is in XNNPACK, the more.
_DROP_OPTIONAL_STEP = 0
_ADD_LAYOUT_OR_CONVERSION = 2  # XNNPACK inserts these on its own account.
_MATCH_UNKNOWN_NAME = 3  # Less than dropping the step and adding the kernel.
_DROP_LIGHT_STEP = 4
_ADD_LIGHT_KERNEL = 5
_DROP_HEAVY_STEP = 12  # XNNPACK neither drops nor adds a kernel with weights.
_ADD_HEAVY_KERNEL = 12


@dataclass(frozen=True)
class AlignmentStep:
    """A kernel that is expected."""

    families: frozenset[str]  # Those that it can run as; empty if unknown.
    optional: bool = False  # XNNPACK often leaves it out.

    @property
    def is_heavy(self) -> bool:
        return not self.optional and not self.families.isdisjoint(HEAVY)


@lru_cache(maxsize=_CACHED_ALIGNMENTS)
def align(steps: tuple[AlignmentStep, ...], kernels: tuple[str, ...]) -> tuple[Choices, ...]:
    """Return each kernel family's steps in the best alignments. All are empty if the problem is too large."""
    if len(steps) == len(kernels) and all(kernel in step.families for step, kernel in zip(steps, kernels, strict=True)):
        return tuple(frozenset([index]) for index in range(len(steps)))
    if len(steps) * len(kernels) > MAX_CELLS:
        return tuple(frozenset() for _ in kernels)
    drop = np.array([_drop_cost(step) for step in steps], np.int32)
    match = {kernel: np.array([_match_cost(step, kernel) for step in steps], np.int32) for kernel in set(kernels)}
    add = [_add_cost(kernel) for kernel in kernels]
    return best_choices(match=[match[kernel] for kernel in kernels], add=add, drop=drop)


def _drop_cost(step: AlignmentStep) -> int:
    if step.optional:
        return _DROP_OPTIONAL_STEP
    return _DROP_HEAVY_STEP if step.is_heavy else _DROP_LIGHT_STEP


def _add_cost(kernel: str) -> int:
    if kernel in ADDED_ROLES:
        return _ADD_LAYOUT_OR_CONVERSION
    return _ADD_HEAVY_KERNEL if kernel in HEAVY else _ADD_LIGHT_KERNEL


def _match_cost(step: AlignmentStep, kernel: str) -> int:
    if kernel in step.families:
        return 0
    if kernel in KNOWN_FAMILIES and step.families:
        return MISMATCH
    # A name never met may stand for a step that had to run, but is no evidence that an optional one did.
    return _ADD_LIGHT_KERNEL if step.optional else _MATCH_UNKNOWN_NAME
