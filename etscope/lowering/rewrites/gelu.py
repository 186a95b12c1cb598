"""A GELU that is written out becomes the one op.

It is float32, and has the usual constants. The tanh form needs ExecuTorch 1.6.0: an earlier XNNPACK delegate would
compute the exact GELU in its place.
"""

import math
from typing import Any

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, is_number, operands

_CUBIC = 0.044715


def _replace(editor: Editor, node: Node) -> Node | None:
    """Match at the last product of `0.5 * x * (1 + f(...))`, in any order."""
    factors = _factors(node)
    tensors = [factor for factor in factors if isinstance(factor, Node)]
    if len(tensors) != 2 or not is_float(*tensors) or math.prod(filter(is_number, factors)) != 0.5:
        return None
    for x, gate in (tensors, tensors[::-1]):
        curve = _without(gate, aten.add.Tensor, 1)
        if curve is not None and _is_erf(curve, x):
            return editor.call(aten.gelu.default, x)
        if curve is not None and _is_tanh(curve, x) and _has_approximate_gelu():
            return editor.call(aten.gelu.default, x, approximate="tanh")
    return None


def _factors(node: Node) -> list[Any]:
    """Open up inner products. One that has other users stays whole, since it may be `x` itself."""
    factors: list[Any] = []
    for operand in operands(node):
        is_inner = isinstance(operand, Node) and operand.target == aten.mul.Tensor and len(operand.users) == 1
        factors += operand.args if is_inner else [operand]
    return factors


def _is_erf(curve: Node, x: Node) -> bool:
    if curve.target != aten.erf.default:
        return False
    inner = curve.args[0]
    return x in (_without(inner, aten.div.Tensor, math.sqrt(2)), _without(inner, aten.mul.Tensor, math.sqrt(0.5)))


def _is_tanh(curve: Node, x: Node) -> bool:
    if curve.target != aten.tanh.default:
        return False
    total = _without(curve.args[0], aten.mul.Tensor, math.sqrt(2 / math.pi))
    if total is None or total.target != aten.add.Tensor or total.kwargs or total.args[0] is not x:
        return False
    return _without(_without(total.args[1], aten.mul.Tensor, _CUBIC), aten.pow.Tensor_Scalar, 3) is x


def _without(node: Any, target: Any, number: float) -> Any:
    """Return `x` if the node is `target(x, number)`, and otherwise None."""
    if not isinstance(node, Node) or node.target != target or node.kwargs or not is_number(node.args[1]):
        return None
    return node.args[0] if math.isclose(operands(node)[1], number, rel_tol=1e-7) else None


def _has_approximate_gelu() -> bool:
    try:
        from executorch.backends.xnnpack.serialization import xnnpack_graph_schema
    except ImportError:
        return False
    return hasattr(xnnpack_graph_schema, "XNNApproxGelu")


REWRITE = Rewrite(
    name="gelu", summary="a GELU that is written out becomes one op", targets=[aten.mul.Tensor], replace=_replace
)
