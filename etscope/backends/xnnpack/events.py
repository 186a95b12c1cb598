"""Link XNNPACK's kernel events, which name no node, to layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etscope.backends.events import DelegateSite, EventReader, InnerValue, Kernel, Unexplained
from etscope.backends.xnnpack.alignment import align
from etscope.backends.xnnpack.expected import Expected, from_graph, from_payload, graph_node, node_kernels
from etscope.backends.xnnpack.inner_values import inner_values
from etscope.backends.xnnpack.payload import PayloadNode, read_payload
from etscope.backends.xnnpack.vocabulary import (
    ADDED_ROLES,
    FAMILIES_OF_OP,
    HEAVY,
    KNOWN_FAMILIES,
    LOOKUP_TABLE,
    family,
    is_quantized,
    looks_like_kernel,
    parse_node_event,
)

_PARTLY_TAKEN = {
    "mean": "over the last two dimensions of an image with keepdim=True; use adaptive_avg_pool2d or avg_pool2d",
    "pow": "with the integer exponent 2; multiply instead (x * x * x), or use nn.GELU if this is part of one",
}


class XnnpackEvents(EventReader):
    def recognises(self, names: Sequence[str]) -> bool:
        return any(looks_like_kernel(name) or parse_node_event(name) for name in names)

    def explain(self, site: DelegateSite) -> list[Kernel]:
        if all(parse_node_event(event.name) for event in site.events):
            return _from_reference_runtime(site)
        families = tuple(family(event.name) for event in site.events)
        if site.payload is not None:
            expected = from_payload(read_payload(site.payload), site)
        elif site.graph is not None and site.handles:
            expected = from_graph(site.graph, site)
        else:
            return [Kernel(event.name) for event in site.events]
        choices = align(tuple(each.step for each in expected), families)
        if families and all(choices):
            _require_plausible(expected, families, choices)
        ran = {next(iter(choice)) for choice in choices if len(choice) == 1}
        kernels = []
        for event, kind, choice in zip(site.events, families, choices, strict=True):
            stored = {expected[index].quantized if index is not None else None for index in choice}
            if kind in HEAVY and stored == {not is_quantized(event.name)} and looks_like_kernel(event.name):
                raise Unexplained(
                    f"{event.name} ran where the weights are {'quantized' if True in stored else 'float'}"
                )
            kernel = _agreed([_as_run(expected, index, ran) if index is not None else _added(kind) for index in choice])
            if site.payload is None and kernel.op is None and kernel.nodes and site.graph:
                siblings = site.graph.by_handle.get(kernel.nodes[0].handle or 0, [])
                kernel.op = next((node.op for node in siblings if kind in FAMILIES_OF_OP.get(node.op, ())), None)
            kernels.append(replace(kernel, name=event.name))
        return kernels

    def fallback_advice(self, op: str) -> str:
        if op in _PARTLY_TAKEN:
            return f"XNNPACK takes {op} only {_PARTLY_TAKEN[op]}."
        if op in FAMILIES_OF_OP:
            return (
                f"XNNPACK has {op}, so the partitioner refused this use of it: "
                "check for weights that are not constants, other dtypes or dynamic sizes. "
                "Set the logger executorch.backends.xnnpack.partition to DEBUG while exporting for its reason."
            )
        return (
            f"XNNPACK has no {op}. Rewrite it with ops that XNNPACK has, "
            "or link the optimized kernels (EXECUTORCH_BUILD_KERNELS_OPTIMIZED=ON)."
        )

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        return inner_values(read_payload(site.payload), site) if site.payload is not None else {}

    def weights(self, payload: memoryview, named_data: Mapping[str, memoryview]) -> list[tuple[int | None, str, int]]:
        graph, found = read_payload(payload), []
        for node in graph.nodes:
            for value in (graph.values[index] for index in node.inputs):
                for index in filter(None, (value.constant, value.quantization.get("scale_constant"))):
                    data, stored = graph.constant(index, named_data), graph.constants[index]
                    key = stored if isinstance(stored, str) else f"{id(payload)}/{index}"
                    found.append((node.handle, key, value.type.nbytes if data is None else len(data)))
        return found


def _from_reference_runtime(site: DelegateSite) -> list[Kernel]:
    """Each event names its node, and carries the node's debug handle."""
    payload = read_payload(site.payload) if site.payload is not None else None
    known, kernels = node_kernels(payload, site) if payload else [], []
    for event in site.events:
        kind, index = parse_node_event(event.name) or ("", 0)
        if payload and [node.kind for node in payload.nodes[index : index + 1]] != [kind]:
            raise Unexplained(f"the payload has no {event.name}")
        kernel = replace(known[index], name=event.name) if payload else Kernel(event.name)
        if not payload and site.graph and event.metadata[:9].isdigit() and kind != "Convert":
            origin = graph_node(PayloadNode(kind, (), (), int(event.metadata[:9]), None, {}), site.graph)
            kernel = Kernel(event.name, origin.op, site.graph.layer(origin), (origin,)) if origin else kernel
        elif site.graph and kernel.nodes:
            kernel.layer = site.graph.layer(kernel.nodes[0])
        kernels.append(kernel)
    return kernels


def _added(kind: str) -> Kernel:
    return Kernel("", role=ADDED_ROLES.get(kind))


def _as_run(expected: list[Expected], index: int, ran: set[int | None]) -> Kernel:
    """The step's kernel, less an activation that ran as a kernel of its own."""
    kernel = expected[index].kernel
    if index + 1 in ran and expected[index + 1].splits_off:
        return replace(
            kernel, nodes=tuple(node for node in kernel.nodes if node not in expected[index + 1].kernel.nodes)
        )
    return replace(kernel)


def _agreed(candidates: list[Kernel]) -> Kernel:
    """Only what all the candidates share: a wrong layer is worse than none."""
    if len(candidates) == 1:
        return candidates[0]
    kernel = Kernel("")
    for field in ("op", "layer", "nodes", "role", "inputs", "outputs", "channels_last"):
        if len({getattr(each, field) for each in candidates}) == 1:
            setattr(kernel, field, getattr(candidates[0], field))
    return kernel


def _require_plausible(
    expected: list[Expected], families: tuple[str, ...], choices: Sequence[frozenset[int | None]]
) -> None:
    ran = sum(kind in HEAVY for kind in families)
    strangers = sum(kind not in KNOWN_FAMILIES for kind in families)
    needed = sum(each.step.is_heavy for each in expected)
    possible = sum(not each.step.families.isdisjoint(HEAVY) or not each.step.families for each in expected)
    if not needed - strangers <= ran <= possible:
        raise Unexplained(f"XNNPACK ran {ran} convolution and matrix kernels where {needed} were expected")
    foreign = [
        kind for kind, choice in zip(families, choices, strict=True) if choice == {None} and kind in KNOWN_FAMILIES
    ]
    foreign = [
        kind for kind in foreign if kind not in ADDED_ROLES and kind not in ("copy", "staticreshape", LOOKUP_TABLE)
    ]
    if not HEAVY.isdisjoint(foreign) or len(foreign) > 0.25 * len(families):
        raise Unexplained(f"XNNPACK ran kernels that were not expected there ({', '.join(sorted(set(foreign)))})")
