"""Link XNNPACK's kernel events, which name no node, to layers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from etscope.accuracy.levels import precision_of
from etscope.backends.alignment import Choices
from etscope.backends.events import (
    Arithmetic,
    DelegateSite,
    EventReader,
    InnerValue,
    Kernel,
    LoggedEvent,
    Refusal,
    StoredWeight,
    Unexplained,
)
from etscope.backends.xnnpack.alignment import AlignmentStep, align
from etscope.backends.xnnpack.expected import (
    ExpectedKernel,
    from_graph,
    from_payload,
    node_kernels,
    optional_if_taken_in,
)
from etscope.backends.xnnpack.fit import payload_difference
from etscope.backends.xnnpack.inner_values import inner_values
from etscope.backends.xnnpack.origins import graph_node
from etscope.backends.xnnpack.payload import XnnpackPayload, read_named_sizes, read_payload
from etscope.backends.xnnpack.vocabulary import (
    ADDED_ROLES,
    HEAVY,
    KNOWN_FAMILIES,
    LOOKUP_TABLE,
    TAKES_IN,
    families_of,
    family,
    family_title,
    is_quantized,
    looks_like_kernel,
    parse_node_event,
)
from etscope.backends.xnnpack.weights import stored_weights
from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.layers import GraphIndex
from etscope.ops.names import OpName
from etscope.program.unknown import NEWER
from etscope.support.wording import listed
from etscope.tensors.data import TensorType

# Kernels that XNNPACK's own rewrites can make, so that one with no step is no sign of a wrong file.
_UNSURPRISING = frozenset([*ADDED_ROLES, "copy", "staticreshape", LOOKUP_TABLE])
_MAX_SURPRISING_SHARE = 0.25  # Beyond this share of the kernels, the trace is taken to be another model's.
_HANDLE_DIGITS = 9  # Metadata comes from a file, and may be of any length.
_SHARED_FIELDS = ("op", "layer", "nodes", "role", "inputs", "outputs", "channels_last")


class XnnpackEvents(EventReader):
    def recognises(self, names: Sequence[str]) -> bool:
        return any(looks_like_kernel(name) or parse_node_event(name) for name in names)

    def explain(self, site: DelegateSite) -> list[Kernel]:
        kernels = _linked(site)
        for kernel in kernels:
            if kernel.op is None and kernel.role is None:
                kernel.op = family_title(kernel.name) or None
        return kernels

    def require_same_graph(self, site: DelegateSite) -> None:
        assert site.graph is not None
        if difference := payload_difference(site.decoded(read_payload), site.graph, site.handles):
            raise Unexplained(difference)

    def refusal(
        self, op: OpName, inputs: Sequence[TensorType], node: Node | None, graph: Graph | None, release: str | None
    ) -> Refusal | None:
        from etscope.backends.xnnpack.refusals import refusal  # Only triage needs it.

        return refusal(op, inputs, node, graph, release)

    def fallback_advice(self, op: str) -> str:
        return (
            f"Check whether the partitioner's settings leave {op} out, and pass the ETRecord if it is missing. "
            "`etscope profile` on ExecuTorch's runtime records the partitioner's own reasons."
        )

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        return inner_values(site.decoded(read_payload), site) if site.payload is not None else {}

    def arithmetic(self, compile_specs: Mapping[str, bytes] | None) -> Arithmetic:
        return Arithmetic(scales_by_row=True)

    def precision(self, payload: memoryview) -> str:
        values = read_payload(payload).values.values()
        return precision_of((value.type.dtype for value in values), any(value.scheme for value in values))

    def weights(self, site: DelegateSite, named_data: Mapping[str, memoryview]) -> list[StoredWeight]:
        return stored_weights(site, named_data)

    def named_data_sizes(self, payload: memoryview) -> dict[str, int]:
        return read_named_sizes(payload)


def kernels_by_node(payload: XnnpackPayload, names: Sequence[str]) -> dict[int | None, list[str]]:
    """Group one call's events by the payload's node that they ran for, where that is certain."""
    positions: list[set[int | None]] = [{event.position} for event in map(parse_node_event, names) if event]
    if len(positions) < len(names):
        expected = from_payload(payload, DelegateSite(events=()))
        all_choices = align(tuple(expectation.step for expectation in expected), tuple(map(family, names)))
        positions = [{None if index is None else expected[index].node for index in choices} for choices in all_choices]
    by_node: dict[int | None, list[str]] = {}
    for name, candidates in zip(names, positions, strict=True):
        if len(candidates) == 1:
            by_node.setdefault(candidates.pop(), []).append(name)
    return by_node


def _linked(site: DelegateSite) -> list[Kernel]:
    if all(parse_node_event(event.name) for event in site.events):
        return _from_reference_runtime(site)
    if site.payload is not None:
        payload = site.decoded(read_payload)
        kernels = _aligned(site, from_payload(payload, site))
        if payload.unknown_parts and kernels:
            kernels[0].note = (
                f"An XNNPACK payload has {listed(payload.unknown_parts)}, which etscope does not know, so a kernel "
                f"may lack its layer, and that delegate call cannot be replayed. {NEWER}"
            )
    elif site.graph is not None and site.handles:
        kernels = _aligned(site, from_graph(site.graph, site))
        for kernel in kernels:
            kernel.op = kernel.op or _op_by_family(kernel, site.graph)
    else:
        kernels = [Kernel(event.name) for event in site.events]
    _list_ops_taken_in(kernels, site)
    return kernels


def _list_ops_taken_in(kernels: list[Kernel], site: DelegateSite) -> None:
    """A square or a pad that was delegated and ran as no kernel is fused into the one that takes its result."""
    if site.graph is None:
        return
    ran = {node for kernel in kernels for node in kernel.nodes}
    in_doubt = {family(kernel.name) for kernel in kernels if not kernel.nodes}
    for kernel in kernels:
        ops = TAKES_IN.get(family(kernel.name), ())
        if not ops or not kernel.nodes or not kernel.nodes[0].inputs:
            continue
        main, *fused = kernel.nodes
        source = site.graph.owner[main].producers.get(main.inputs[0])
        if source is None or source.op not in ops or source in ran or source.handle not in site.handles:
            continue
        if in_doubt.isdisjoint(families_of(source)):
            kernel.nodes = (main, source, *fused)


def _from_reference_runtime(site: DelegateSite) -> list[Kernel]:
    """Each event names its node, and carries the node's debug handle."""
    if site.payload is None:
        return [_by_handle(event, site.graph) for event in site.events]
    payload = site.decoded(read_payload)
    by_position = node_kernels(payload, site)
    kernels = []
    for event in site.events:
        kernel = replace(by_position[_position_in(payload, event)], name=event.name)
        if site.graph and kernel.nodes:
            kernel.layer = site.graph.layer(kernel.nodes[0])  # No longer inferred, since nothing was aligned.
        kernels.append(kernel)
    return kernels


def _position_in(payload: XnnpackPayload, event: LoggedEvent) -> int:
    parsed = parse_node_event(event.name)
    if parsed is None or parsed.position >= len(payload.nodes) or payload.nodes[parsed.position].kind != parsed.kind:
        raise Unexplained(f"the payload has no {event.name}")
    return parsed.position


def _by_handle(event: LoggedEvent, graph: GraphIndex | None) -> Kernel:
    parsed = parse_node_event(event.name)
    digits = event.metadata[:_HANDLE_DIGITS]
    if graph is None or parsed is None or parsed.kind == "Convert" or not digits.isdigit():
        return Kernel(event.name)
    origin = graph_node(graph, parsed.kind, int(digits))
    if origin is None:
        return Kernel(event.name)
    return Kernel(name=event.name, op=origin.op, layer=graph.layer(origin), nodes=(origin,))


def _aligned(site: DelegateSite, expected: list[ExpectedKernel]) -> list[Kernel]:
    families = tuple(family(event.name) for event in site.events)
    if site.graph:
        expected = [optional_if_taken_in(expectation, site.graph) for expectation in expected]
    steps = tuple(expectation.step for expectation in expected)
    all_choices = align(steps, families)
    has_unknown_steps = any(not step.families and not step.optional for step in steps)
    if families and all(all_choices) and not has_unknown_steps:  # Such a step may run as any kernels.
        _require_heavy_count(steps, families)
        _require_few_surprises(families, all_choices)
    certainly_ran = {index for choices in all_choices if len(choices) == 1 for index in choices}
    kernels = []
    for event, kind, choices in zip(site.events, families, all_choices, strict=True):
        if kind in HEAVY:
            _require_same_number_format(event.name, expected, choices)
        candidates = [_added(kind) if index is None else _as_run(expected, index, certainly_ran) for index in choices]
        kernels.append(replace(_agreed(candidates), name=event.name))
        if kind not in KNOWN_FAMILIES and kernels[-1].layer.module is None and site.graph:
            kernels[-1].note = f"etscope does not know XNNPACK's {family_title(event.name)} kernel, so it has no layer."
    return kernels


def _op_by_family(kernel: Kernel, graph: GraphIndex) -> str | None:
    """Where a handle covers several ops, the kernel's name can still tell which of them it is."""
    if not kernel.nodes:
        return None
    siblings = graph.by_handle.get(kernel.nodes[0].handle or 0, [])
    kind = family(kernel.name)
    return next((node.op for node in siblings if kind in families_of(node)), None)


def _added(kind: str) -> Kernel:
    return Kernel(name="", role=ADDED_ROLES.get(kind))


def _as_run(expected: list[ExpectedKernel], index: int, certainly_ran: set[int | None]) -> Kernel:
    """Return the step's kernel, less an activation that ran as a kernel of its own."""
    kernel = expected[index].kernel
    following = index + 1
    if following not in certainly_ran or not expected[following].splits_off:
        return kernel
    split_off = expected[following].kernel.nodes
    return replace(kernel, nodes=tuple(node for node in kernel.nodes if node not in split_off))


def _agreed(candidates: list[Kernel]) -> Kernel:
    """Keep only what all the candidates share, since a wrong layer is worse than none."""
    if len(candidates) == 1:
        return candidates[0]
    kernel = Kernel(name="")
    for field in _SHARED_FIELDS:
        values = {getattr(candidate, field) for candidate in candidates}
        if len(values) == 1:
            setattr(kernel, field, values.pop())
    return kernel


def _require_same_number_format(kernel_name: str, expected: list[ExpectedKernel], choices: Choices) -> None:
    if not looks_like_kernel(kernel_name):
        return
    ran_quantized = is_quantized(kernel_name)
    stored_quantized = {None if index is None else expected[index].quantized for index in choices}
    if stored_quantized == {not ran_quantized}:
        raise Unexplained(f"{kernel_name} ran where the weights are {'float' if ran_quantized else 'quantized'}")


def _require_heavy_count(steps: Sequence[AlignmentStep], families: tuple[str, ...]) -> None:
    """A kernel of an unknown kind may be a heavy one."""
    ran = sum(kind in HEAVY for kind in families)
    unknown_kernels = sum(kind not in KNOWN_FAMILIES for kind in families)
    needed = sum(step.is_heavy for step in steps)
    possible = sum(not step.families or not step.families.isdisjoint(HEAVY) for step in steps)
    if not needed - unknown_kernels <= ran <= possible:
        raise Unexplained(f"XNNPACK ran {ran} convolution and matrix kernels where {needed} were expected")


def _require_few_surprises(families: tuple[str, ...], all_choices: Sequence[Choices]) -> None:
    without_step = [kind for kind, choices in zip(families, all_choices, strict=True) if choices == {None}]
    surprises = [kind for kind in without_step if kind in KNOWN_FAMILIES and kind not in _UNSURPRISING]
    if not HEAVY.isdisjoint(surprises) or len(surprises) > _MAX_SURPRISING_SHARE * len(families):
        raise Unexplained(f"XNNPACK ran kernels that were not expected there ({', '.join(sorted(set(surprises)))})")
