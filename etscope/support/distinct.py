"""Number the distinct values of an array."""

import sys
from random import Random

import numpy as np

_WORTH_IMPORTING_PANDAS = 2_000_000


def factorize(values: np.ndarray, size_hint: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each value's number, and the distinct values in the order in which they first come.

    pandas does it several times as fast, but importing pandas takes longer than the rest of a short command.
    """
    if "pandas" in sys.modules or len(values) > _WORTH_IMPORTING_PANDAS:
        import pandas as pd

        return pd.factorize(values, size_hint=size_hint)
    return by_sorting(values)


def random_words(count: int) -> np.ndarray:
    """The same 64-bit numbers at every call, to build hashes of. numpy's own generators are slow to import."""
    return np.frombuffer(Random(0).randbytes(8 * count), np.uint64)


def by_sorting(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, first, numbers = np.unique(values, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order).take(numbers), distinct.take(order)
