"""A small whole power becomes products, since XNNPACK takes only the integer 2.

It is float32. Roots stay, since `pow` and `sqrt` differ at minus infinity.
"""

from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import aten, is_float, is_number, operands


def _replace(editor: Editor, node: Node) -> Node | None:
    x, exponent = operands(node)
    is_taken_as_it_is = type(exponent) is int and exponent == 2
    if not is_float(x) or not is_number(exponent) or exponent not in (2, 3, 4) or is_taken_as_it_is:
        return None
    square = editor.call(aten.mul.Tensor, x, x)
    return square if exponent == 2 else editor.call(aten.mul.Tensor, square, x if exponent == 3 else square)


REWRITE = Rewrite(
    name="powers", summary="small whole powers become products", targets=[aten.pow.Tensor_Scalar], replace=_replace
)
