"""Which undelegated ops `etscope fix` has a rewrite for, as far as a record shows. The rewrites themselves decide."""

from collections.abc import Sequence

from etscope.etrecord.graph import Graph, Node, Ref
from etscope.ops import kinds
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

_AT_ANY_SIZE = ("_softmax", "native_group_norm", "avg_pool2d", "expand_copy", "reciprocal")
_AT_FIXED_SIZES = ("select_copy", "split_with_sizes_copy", "squeeze_copy", "unsqueeze_copy", "upsample_nearest2d")
_WITH_A_NUMBER = ("add", "sub", "mul", "div")


def has_rewrite(op: OpName, inputs: Sequence[TensorType], node: Node | None, graph: Graph | None) -> bool:
    if node is None or graph is None or op not in kinds.BUILT_IN or not inputs or inputs[0].dtype != "float32":
        return False
    if op.name in ("mean", "sum"):
        axes = sorted(axis % max(len(inputs[0].shape), 1) for axis in node.argument("dim") or ())
        return bool(axes) and axes[-1] - axes[0] == len(axes) - 1
    if op.name in ("addmm", "mm"):
        matrix = node.argument("mat2")
        return isinstance(matrix, Ref) and matrix.name in graph.constants
    if op.name == "pow":
        return node.argument("exponent") in (2, 3, 4)
    if op.name in _WITH_A_NUMBER:
        return node.target.endswith(".Scalar")
    if node.argument("ceil_mode") or node.argument("divisor_override"):
        return False
    return op.name in _AT_ANY_SIZE or (op.name in _AT_FIXED_SIZES and not inputs[0].dynamic)
