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


def is_copy(each: Operator | Node) -> bool:
    """Whether its result is its input's values, perhaps in another shape or number format."""
    if isinstance(each, Node):
        return op_key(each) in _COPIES or each.operator in _REQUANTIZING
    return each.op in _COPIES or each.op in _REQUANTIZING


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
    """For each input of each operator."""
    made: dict[int, Route] = {}
    routes = {}
    for operator in operators:
        routes[operator] = {slot: made.get(tensor.ref, Route()) for slot, tensor in operator.inputs.items()}
        for output, tensor in enumerate(operator.outputs):
            if is_copy(operator):
                before = routes[operator].get((copied_position(operator.op), 0), Route())
                made[tensor.ref] = Route(maker=before.maker, output=before.output, copies=(*before.copies, operator))
            else:
                made[tensor.ref] = Route(maker=operator, output=output)
    return routes
