"""Compute once what several blocks compute alike, such as a mask or a rotary table.

The op is pure, has the very same arguments, and touches no quantization op, each of which serves one layer.
"""

import torch
from torch.fx import Node

from ..programs import is_quantization
from .editor import Editor, Rewrite, is_pure
from .nodes import value_of


def _replace(editor: Editor, node: Node) -> Node | None:
    if not is_pure(node) or not torch.is_tensor(value_of(node)):
        return None
    if any(map(is_quantization, (*node.all_input_nodes, *node.users))):
        return None
    # A node prints as its name, and 1 does not print as 1.0.
    first = editor.once((node.target, repr(node.args), repr(node.kwargs)), lambda: node)
    return None if first is node else first


REWRITE = Rewrite(
    name="repeats", summary="work that several layers repeat is done once", targets=None, replace=_replace
)
