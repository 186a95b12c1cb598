"""Work that gives the same result in every run is done now, and its result is stored.

It reads only stored tensors that no method changes, draws no random numbers, and is no quantization. The results may
make the weights larger by a twentieth; those that add least come first.
"""

from functools import partial

import torch
from torch.fx import Node

from .editor import Editor, Rewrite
from .nodes import is_static, value_of

_GROWTH = 0.05
_ANY_GROWTH = 64 << 10  # Bytes, for a model with next to no weights.


def _replace(editor: Editor, node: Node) -> Node | None:
    if node not in editor.once("plan", partial(_plan, editor)):
        return None
    return editor.store(editor.evaluate(node), like=node)


def _plan(editor: Editor) -> set[Node]:
    """Choose the nodes to store. Where a result is too large, the work before it may still be folded."""
    weights = [node for node in editor.graph.find_nodes(op="placeholder") if node.users and is_static(node)]
    allowance = _ANY_GROWTH + _GROWTH * sum(map(_bytes, weights))
    growth = partial(_growth, editor)
    pending = [
        node for node in editor.graph.nodes if _is_work(editor, node) and not all(map(editor.is_constant, node.users))
    ]
    chosen: set[Node] = set()
    while pending:
        turn, pending = sorted(dict.fromkeys(pending), key=growth), []
        for node in (node for node in turn if node not in chosen):
            if torch.is_tensor(value_of(node)) and growth(node) <= allowance:
                allowance -= max(growth(node), 0)
                chosen.add(node)
            else:
                pending += [source for source in node.all_input_nodes if _is_work(editor, source)]
    return chosen


def _is_work(editor: Editor, node: Node) -> bool:
    return node.op == "call_function" and editor.is_constant(node)


def _growth(editor: Editor, node: Node) -> float:
    """Return the bytes that storing it adds: its own, less its share of the weights that only constant work reads."""
    weights = (source for source in editor.sources(node) if source.op == "placeholder")
    freed = (_bytes(weight) / len(weight.users) for weight in weights if all(map(editor.is_constant, weight.users)))
    return _bytes(node) - sum(freed)


def _bytes(node: Node) -> int:
    value = value_of(node)
    return value.numel() * value.element_size() if torch.is_tensor(value) else 0


REWRITE = Rewrite(
    name="folding",
    summary="work that is the same in every run is done at export",
    targets=None,
    replace=_replace,
    takes_any_node=True,
)
