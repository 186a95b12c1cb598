"""Drop a link whose node cannot be what the event says that it ran."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from etscope.backends.events import DelegateSite, Kernel
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import Layer
from etscope.ops import kinds
from etscope.ops.names import CACHED_NAMES, OpName, op_of_node_name


def without_contradictions(kernels: Sequence[Kernel], site: DelegateSite) -> list[Kernel]:
    """Unlink each kernel whose event names another op. `kernels` has one for each of the site's events.

    An unknown name contradicts nothing. If most of the links that can be checked fail, the rest count as inferred.
    """
    stated = {
        position: op
        for position, (kernel, event) in enumerate(zip(kernels, site.events, strict=True))
        if kernel.nodes and _family(op := kernel.stated_op or op_of_node_name(event.name))
    }
    delegated = {_family(node.operator) for node in site.graph.nodes(site.handles)} if site.graph and stated else set()
    wrong = {at: op for at, op in stated.items() if not _may_run(op, _nodes_of(kernels[at], site), delegated)}
    if not wrong:
        return list(kernels)
    first = min(wrong)
    note = (
        f"{len(wrong)} of a delegate's events have no layer, since the record links them to other ops: "
        f"{kernels[first].name} runs {wrong[first]}, and is linked to {kernels[first].nodes[0].op}. "
        "Check that the record is from the export that ran."
    )
    are_most_wrong = 2 * len(wrong) > len(stated)
    checked = [replace(kernel, layer=kernel.layer.inferred()) if are_most_wrong else kernel for kernel in kernels]
    for position, op in wrong.items():
        checked[position] = replace(kernels[position], op=op, layer=Layer(), nodes=(), inputs=(), outputs=(), note=note)
    return checked


def _nodes_of(kernel: Kernel, site: DelegateSite) -> list[Node]:
    """Return the kernel's nodes, and all that their ops were decomposed into."""
    handles = tuple(node.handle for node in kernel.nodes if node.handle is not None)
    return [*kernel.nodes, *(site.graph.nodes(handles) if site.graph else ())]


def _may_run(op: str, nodes: list[Node], delegated: set[str | None]) -> bool:
    """`delegated` holds the families of all the call's nodes."""
    family = _family(op)
    working = [node for node in nodes if not node.is_quantization] or nodes  # Quantization borrows its handle.
    linked = {_family(node.operator) for node in working}
    if None in linked or family in linked or family in kinds.ADDED_ANYWHERE:
        return True
    if "arithmetic" in linked and family in kinds.SPELLED_OUT and family not in delegated:
        return True
    return any(family in kinds.PARTS_OF_FAMILY.get(whole or "", ()) for whole in linked)


@lru_cache(CACHED_NAMES)
def _family(op: OpName | str) -> str | None:
    return next((name for name, kind in kinds.FAMILIES.items() if op in kind), None)
