"""QNN logs values, not spans: each event starts at 0 and ends at its value. A total comes before its nodes."""

import re
from collections import defaultdict
from collections.abc import Sequence

from etscope.backends.events import DelegateSite, EventReader, Kernel, mapped_kernel
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex

_UNIT = re.compile(r" \((us|bytes|count|cycles)\)$")
_NODE_NUMBER = re.compile(r"[: ]OpId_\d+")
_TOTAL = re.compile(r"\((execute|finalize|load binary)[^)]*\)|\btime\b|^Number of ", re.IGNORECASE)


class QnnEvents(EventReader):
    def recognises(self, names: Sequence[str]) -> bool:
        return any(
            _NODE_NUMBER.search(name) or "Accelerator (execute" in name or name.startswith(("QNN ", "RPC ("))
            for name in names
        )

    def explain(self, site: DelegateSite) -> list[Kernel]:
        names = [_NODE_NUMBER.split(_UNIT.sub("", event.name))[0] for event in site.events]
        known = _nodes_by_name(names, site.graph, site.handles) if site.graph else {}
        kernels: list[Kernel] = []
        children: dict[int, list[int]] = defaultdict(list)
        total = None  # The position of the latest one.
        for index, (event, name) in enumerate(zip(site.events, names, strict=True)):
            kernel = mapped_kernel(site, event.name, name)
            if not kernel.nodes and name in known and site.graph:
                kernel = Kernel(event.name, known[name].op, site.graph.layer(known[name]).inferred(), (known[name],))
            is_node = bool(kernel.nodes) or _is_named_like_a_node(event.name)
            unit_of_total = kernels[total].unit if is_node and total is not None else None
            kernel.unit = _stated_unit(event.name) or unit_of_total or "cycles"
            kernel.clock = f"qnn {kernel.unit}"
            if kernel.unit in ("bytes", "count"):
                kernel.role = "counter"
            elif not is_node:
                kernel.role = "total"
                total = index
            elif total is not None and kernels[total].unit == kernel.unit:
                children[total].append(index)
            kernels.append(kernel)
        _settle_totals(site, kernels, children)
        return kernels


def _stated_unit(name: str) -> str | None:
    suffix = _UNIT.search(name)
    return suffix[1] if suffix else None


def _is_named_like_a_node(name: str) -> bool:
    if _NODE_NUMBER.search(name):
        return True
    return not _TOTAL.search(name) and _stated_unit(name) in (None, "cycles")


def _settle_totals(site: DelegateSite, kernels: list[Kernel], children: dict[int, list[int]]) -> None:
    for parent, nodes in children.items():
        # What is left of a total is a row like its nodes, unless they ran side by side and add up to more.
        if sum(site.events[index].end for index in nodes) <= site.events[parent].end:
            kernels[parent].role = None
            for index in nodes:
                kernels[index].parent = parent
    in_cycles = [kernel for kernel in kernels if kernel.unit == "cycles"]
    if len(in_cycles) == 1:
        in_cycles[0].role = None


def _nodes_by_name(names: list[str], graph: GraphIndex, handles: tuple[int, ...]) -> dict[str, Node]:
    """QNN names a node as the graph did, but its passes may number the nodes of an op anew."""

    def by_stem(items: Sequence[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for item in sorted(set(items), key=lambda each: (len(each), each)):
            groups[re.sub(r"_\d+$", "", item)].append(item)
        return groups

    nodes = {node.name: node for node in graph.nodes(handles)}
    found: dict[str, Node] = {}
    recorded = by_stem(list(nodes))
    for stem, logged in by_stem(names).items():
        if len(logged) == len(recorded[stem]):
            found |= {name: nodes[theirs] for name, theirs in zip(logged, recorded[stem], strict=True)}
        elif nodes.keys() >= set(logged):
            found |= {name: nodes[name] for name in logged}
    return found
