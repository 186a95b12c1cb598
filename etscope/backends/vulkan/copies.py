"""The ops that Vulkan's passes add, drop, merge and move. Dataflow is followed straight through them."""

from collections.abc import Sequence
from dataclasses import dataclass

from etscope.backends.op_keys import op_key
from etscope.backends.vulkan.operators import Operator, Slot
from etscope.etrecord.graph import Node
from etscope.ops import kinds

RESHAPES = ("view_copy", "squeeze_copy", "unsqueeze_copy")
CASTS = ("_to_copy", "_to_dim_order_copy")
_CLONES = ("clone", "_clone_dim_order", "alias_copy", "detach_copy", "lift_fresh_copy", "copy", "prepack")
_COPIES = frozenset([*RESHAPES, *CASTS, *_CLONES, "expand_copy"])
_REQUANTIZING = kinds.QUANTIZE | kinds.DEQUANTIZE


def is_copy(operation: Operator | Node) -> bool:
    """Whether its result is its input's values, perhaps in another shape or number format."""
    if isinstance(operation, Node):
        return op_key(operation) in _COPIES or operation.operator in _REQUANTIZING
    return operation.op in _COPIES or operation.op in _REQUANTIZING


def copied_position(op: str) -> int:
    """`copy` takes its destination first."""
    return 1 if op == "copy" else 0


@dataclass(frozen=True, kw_only=True)
class Route:
    """How a tensor comes to an operator."""

    maker: Operator | None = None  # The last operator that is no copy; None for an input or a weight.
    output: int = 0  # Which of the maker's results it is.
    copies: tuple[Operator, ...] = ()  # Those that it has passed since.


def routes_of(operators: Sequence[Operator]) -> dict[Operator, dict[Slot, Route]]:
    """Return the route of each input of each operator."""
    by_ref: dict[int, Route] = {}
    routes = {}
    for operator in operators:
        routes[operator] = {slot: by_ref.get(tensor.ref, Route()) for slot, tensor in operator.inputs.items()}
        for output, tensor in enumerate(operator.outputs):
            if is_copy(operator):
                before = routes[operator].get((copied_position(operator.op), 0), Route())
                by_ref[tensor.ref] = Route(maker=before.maker, output=before.output, copies=(*before.copies, operator))
            else:
                by_ref[tensor.ref] = Route(maker=operator, output=output)
    return routes
