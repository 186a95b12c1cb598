"""Keep freeing memory from costing too much time, or leaving too much behind."""

import atexit
import ctypes
import gc
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_LARGEST_HEAP_BLOCK = 30 << 20  # glibc always maps a block of 32 MiB apart.


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the cycle collector while very many objects are built, which it would scan again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def collect_rarely() -> None:
    """Spare a command the scans of all that it imports, as it starts and as it exits: a fifth of a short one's time."""
    gc.set_threshold(20_000, 2, 2)  # Full collections come about as often as by default.
    atexit.register(gc.freeze)


def reuse_freed_memory(size: int) -> None:
    """Spare temporary arrays of up to `size` bytes their page faults, which are a tenth of the time to read a trace.

    Once glibc has freed a block, it keeps the pages of smaller ones for reuse. This one is never touched.
    """
    import numpy as np

    np.empty(min(size, _LARGEST_HEAP_BLOCK), np.uint8)


def return_free_memory() -> None:
    """glibc keeps freed tensors' pages while any small block lies between them, which can triple a process's size."""
    if _has_glibc():
        ctypes.CDLL(None).malloc_trim(0)


@cache
def _has_glibc() -> bool:
    return sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
