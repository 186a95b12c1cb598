"""QNN logs values, not spans: each event starts at 0 and ends at its value. A total comes before its nodes."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from etscope.backends.events import Arithmetic, DelegateSite, EventReader, InnerValue, Kernel
from etscope.backends.qnn.fusion import charge_fused_cycles
from etscope.backends.qnn.nodes import NODE_PREFIXES, describe_nodes
from etscope.backends.qnn.options import computes_in_half
from etscope.backends.qnn.tensors import inner_values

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
        kernels = [Kernel(event.name) for event in site.events]
        nodes: list[int] = []
        children: dict[int, list[int]] = defaultdict(list)
        total = None  # The position of the latest total.
        for index, kernel in enumerate(kernels):
            is_node = _is_named_like_a_node(kernel.name)
            unit_of_total = kernels[total].unit if is_node and total is not None else None
            kernel.unit = _stated_unit(kernel.name) or unit_of_total or "cycles"
            kernel.clock = f"qnn {kernel.unit}"
            if kernel.unit in ("bytes", "count"):
                kernel.role = "counter"
            elif not is_node:
                kernel.role = "total"
                total = index
            else:
                nodes.append(index)
                if total is not None and kernels[total].unit == kernel.unit:
                    children[total].append(index)
        describe_nodes(site, [kernels[index] for index in nodes], [_node_name(kernels[index].name) for index in nodes])
        cycles = {index: site.events[index].end for index in nodes if kernels[index].unit == "cycles"}
        charge_fused_cycles(kernels, cycles, site.graph, dumps_tensors=bool(site.handles_by_id))
        _settle_totals(site, kernels, children)
        return kernels

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        return inner_values(site, ids)

    def arithmetic(self, compile_specs: Mapping[str, bytes] | None) -> Arithmetic:
        is_half = computes_in_half(compile_specs or {})
        return Arithmetic(is_half=bool(is_half), may_be_half=is_half is None, rounds_anew=True)


def _node_name(event: str) -> str:
    return _NODE_NUMBER.split(_UNIT.sub("", event))[0]


def _stated_unit(name: str) -> str | None:
    suffix = _UNIT.search(name)
    return suffix[1] if suffix else None


def _is_named_like_a_node(name: str) -> bool:
    if _NODE_NUMBER.search(name) or name.startswith(NODE_PREFIXES):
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
