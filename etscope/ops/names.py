"""An operator's name, however a file spells it."""

from functools import lru_cache
from typing import NamedTuple

CACHED_NAMES = 4096  # Several times the operators that torch has; bounded, since names come from files.


class OpName(NamedTuple):
    namespace: str | None  # None where the file does not say: a trace names `add.out`, and not whose it is.
    name: str  # With no overload.

    @staticmethod
    @lru_cache(CACHED_NAMES)
    def parse(text: str) -> "OpName":
        """From a program's or a trace's spelling: `aten::add`, `aten::add.out` or `add.out`."""
        namespace, _, rest = text.rpartition("::")
        return OpName(namespace or None, rest.partition(".")[0])

    @staticmethod
    @lru_cache(CACHED_NAMES)
    def of_target(target: str) -> "OpName":
        """From a graph's spelling: `aten.add.Tensor`."""
        namespace, dot, rest = target.partition(".")
        return OpName(namespace, rest.partition(".")[0]) if dot else OpName(None, target)

    def __str__(self) -> str:
        return self.name if self.namespace is None else f"{self.namespace}::{self.name}"


def short_op(text: str) -> str:
    """With the one name that fills a screen as people say it."""
    return text.replace("_native_batch_norm_legit_no_training", "batch_norm")
