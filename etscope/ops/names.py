"""An operator's name, however a file spells it."""

import re
from functools import lru_cache
from typing import NamedTuple

CACHED_NAMES = 4096  # Several times the operators that torch has; bounded, since names come from files.

# A node's name: its operator's namespace, name and overload, and a number if the graph has several.
_NODE_NAME = re.compile(
    r"(?:(?:aten|quantized_decomposed|dim_order_ops|torchao)_)?(.+?)"
    r"(?:_(?:default|tensor|scalar|tensor_(?:scalar|tensor|mode)|dims?|dim_int_list|int|vec|self|out|no_stats))?(?:_\d+)?",
    re.DOTALL,
)
_SEPARATOR = re.compile(r"::|[. #]+|(?<=[a-z])(?=[A-Z][a-z])")


class OpName(NamedTuple):
    namespace: str | None  # None where the file does not say: a trace names `add.out`, and not whose it is.
    name: str  # With no overload.

    @staticmethod
    @lru_cache(CACHED_NAMES)
    def parse(text: str) -> "OpName":
        """Read a program's or a trace's spelling: `aten::add`, `aten::add.out` or `add.out`."""
        namespace, _, rest = text.rpartition("::")
        return OpName(namespace or None, rest.partition(".")[0])

    @staticmethod
    @lru_cache(CACHED_NAMES)
    def of_target(target: str) -> "OpName":
        """Read a graph's spelling: `aten.add.Tensor`."""
        namespace, dot, rest = target.partition(".")
        return OpName(namespace, rest.partition(".")[0]) if dot else OpName(None, target)

    def __str__(self) -> str:
        return self.name if self.namespace is None else f"{self.namespace}::{self.name}"


@lru_cache(CACHED_NAMES)
def op_of_node_name(name: str) -> str:
    """Return `linear` for `aten_linear_default_2`, `aten::linear` or `Linear #2`, as backends name their events."""
    match = _NODE_NAME.fullmatch(_SEPARATOR.sub("_", name).lower())
    return match[1] if match else name


def short_op(text: str) -> str:
    """Shorten ATen's long name for a batch norm to `batch_norm`."""
    return text.replace("_native_batch_norm_legit_no_training", "batch_norm")
