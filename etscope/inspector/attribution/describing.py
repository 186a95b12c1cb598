"""Make a Site of each distinct event of a method, from whichever of the program and the record are at hand."""

from collections import Counter, defaultdict
from dataclasses import dataclass, fields, replace

from etscope.backends.events import HOST_CLOCK
from etscope.etdump.trace import DELEGATE_CALL, FOLDED_SUFFIX, OPERATOR_CALL, WHOLE_RUN, EventOrigin
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import Layer
from etscope.etrecord.provenance import common_ancestor
from etscope.inspector.attribution.delegates import backend_of
from etscope.inspector.attribution.kernels import kernel_sites
from etscope.inspector.attribution.links import InstructionLink
from etscope.inspector.attribution.listing import ListedInstruction, Listing, list_events
from etscope.inspector.attribution.method_events import MethodEvents
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.runs import EventRole
from etscope.inspector.attribution.sites import UNDELEGATED, UNKNOWN_BACKEND, Site
from etscope.tensors.data import TensorType


@dataclass(frozen=True, kw_only=True)
class Description:
    sites: dict[int, Site]  # For each key that counts towards a run's time. Several keys may share a Site.
    notes: list[str]


def describe(events: MethodEvents, models: list[MethodModel]) -> Description:
    """Describe a method's events. Of several candidate methods, keep only what they agree on."""
    first, *others = [_describe_as(events, model) for model in models]
    sites = first.sites
    for other in others:
        common = {site: _in_common(site, other.sites[key]) for key, site in sites.items()}
        sites = {key: common[site] for key, site in sites.items()}
    return Description(sites=sites, notes=first.notes)


def _in_common(site: Site, other: Site) -> Site:
    names = [field.name for field in fields(Site)]
    agreed = {name: getattr(site, name) for name in names if getattr(site, name) == getattr(other, name)}
    bare = Site(method=site.method, instruction=site.instruction, name=site.name, kind=site.kind)
    return replace(bare, **agreed)


def _describe_as(events: MethodEvents, model: MethodModel) -> Description:
    traced = list_events(events.keys.values())
    links = model.links(traced)
    sites = _runtime_sites(events, model, traced, links.by_instruction)

    kernels_of_instruction: dict[int, list[int]] = defaultdict(list)
    for number, key in events.keys.items():
        if key.role is EventRole.KERNEL:
            kernels_of_instruction[key.instruction].append(number)
    for instruction, numbers in kernels_of_instruction.items():
        sites |= kernel_sites(events, model, instruction, numbers)
        call = events.call_keys.get(instruction)
        # With a trace alone, only its kernels tell whose it is.
        if call is not None and sites[call].kind == "delegate":
            sites[call] = replace(sites[call], backend=sites[numbers[0]].backend)
    sites |= _mark_opaque_and_offloaded(sites, model)

    notes = list(dict.fromkeys(site.note for site in sites.values() if site.note))
    if links.conflicts:
        notes.append(
            f"{len(links.conflicts)} instructions of {events.label} differ from the record and have no layer: "
            f"{links.conflicts[0].words}."
        )
    return Description(sites=sites, notes=notes)


def _runtime_sites(
    events: MethodEvents, model: MethodModel, traced: Listing, links: dict[int, InstructionLink]
) -> dict[int, Site]:
    """Describe the events that the runtime itself logged."""
    entries = traced | (model.listing or {})  # The program knows more of an instruction than the trace does.
    # What is left of all the operators' calls, once their own work is taken out.
    dispatch = Site(method=events.label, instruction=None, name=OPERATOR_CALL, kind="framework")
    sites = {}
    for number, key in events.keys.items():
        instruction = key.instruction
        if key.role is EventRole.WHOLE:
            sites[number] = Site(method=events.label, instruction=None, name=WHOLE_RUN, kind="framework")
        elif key.role is EventRole.CALL and key.name == DELEGATE_CALL:
            sites[number] = _delegate_site(events.label, model, instruction, entries[instruction])
        elif key.role is EventRole.CALL and traced[instruction].op:
            sites[number] = dispatch
        elif key.role in (EventRole.CALL, EventRole.NATIVE):
            sites[number] = _operator_site(events, model, number, entries[instruction], links.get(instruction))
    return sites


def _operator_site(
    events: MethodEvents, model: MethodModel, number: int, entry: ListedInstruction, link: InstructionLink | None
) -> Site:
    """The site's shapes are the program's, or else the record's, or else those of the tensors that it logged."""
    key = events.keys[number]
    node = link.node if link else None
    op = entry.op
    inputs = entry.inputs
    outputs = entry.outputs
    if not outputs and node and model.graph:
        op = op or node.op
        inputs = model.graph.input_types(node)
        outputs = model.graph.output_types(node)
    if not outputs and key.role is EventRole.NATIVE:
        outputs = _captured_outputs(events, number)
    is_bookkeeping = _is_bookkeeping(entry, link)
    return Site(
        method=events.label,
        instruction=key.instruction,
        name=key.name,
        kind="framework" if is_bookkeeping else "operator",
        backend=None if is_bookkeeping else UNDELEGATED,
        op=op,
        namespace=entry.namespace,
        layer=link.layer if link else Layer(),
        nodes=(node,) if node else (),
        role="folded" if key.name.endswith(FOLDED_SUFFIX) else None,
        inputs=inputs,
        outputs=outputs,
    )


def _is_bookkeeping(entry: ListedInstruction, link: InstructionLink | None) -> bool:
    if entry.is_primitive or entry.call != OPERATOR_CALL:
        return True
    # A trace does not name a primitive op, but the record can show that it is a view.
    return entry.op is None and link is not None and any(node.op == "view_copy" for node in link.nodes)


def _captured_outputs(events: MethodEvents, number: int) -> tuple[TensorType, ...]:
    trace = events.runs.trace
    debug = trace.debug
    event = events.first[number]
    outputs = []
    for row in range(*debug.before.searchsorted([event, event + 1])):
        is_tensor = debug.sizes[row] >= 0
        if is_tensor and not debug.is_output[row] and debug.origin[row] == EventOrigin.RUNTIME:
            outputs.append(trace.tensor_type(row))
    return tuple(outputs)


def _delegate_site(label: str, model: MethodModel, instruction: int, entry: ListedInstruction) -> Site:
    return Site(
        method=label,
        instruction=instruction,
        name=DELEGATE_CALL,
        kind="delegate",
        backend=backend_of(model, instruction) or UNKNOWN_BACKEND,
        inputs=entry.inputs,
        outputs=entry.outputs,
    )


def _mark_opaque_and_offloaded(sites: dict[int, Site], model: MethodModel) -> dict[int, Site]:
    """Return new sites for the delegate calls that have no kernels, or whose kernels are on another clock."""
    calls: dict[int, dict[int, Site]] = defaultdict(dict)
    for number, site in sites.items():
        if site.kind in ("kernel", "delegate") and site.instruction is not None:
            calls[site.instruction][number] = site
    changed: dict[int, Site] = {}
    for instruction, members in calls.items():
        clock = _clock_of_kernels([site for site in members.values() if site.kind == "kernel" and site.is_additive])
        if clock is None:
            nodes = delegated_nodes(model, instruction)
            changed |= {number: _opaque(site, nodes) for number, site in members.items() if site.kind == "delegate"}
        elif clock != HOST_CLOCK:
            changed |= {number: replace(site, inner_clock=clock) for number, site in members.items()}
    return changed


def _clock_of_kernels(kernels: list[Site]) -> str | None:
    """Return the clock that splits a call into the most ops, or else the most events. None if none splits it."""
    ops = Counter(site.clock for site in kernels if site.op)
    events = Counter(site.clock for site in kernels)
    # One nameless figure on a delegate's own clock is a total, such as QNN logs when it does not profile nodes.
    splitting = [clock for clock, count in events.items() if clock == HOST_CLOCK or ops[clock] or count > 1]
    return max(splitting, key=lambda clock: (ops[clock], events[clock]), default=None)


def delegated_nodes(model: MethodModel, instruction: int) -> list[Node]:
    """Return the nodes that the record says went into a delegate call, without quantization."""
    if model.graph is None:
        return []
    handles = tuple(sorted(model.maps.handles.get(instruction, ())))  # Handles rise in running order.
    return [node for node in model.graph.nodes(handles) if not node.is_quantization]


def _opaque(call: Site, nodes: list[Node]) -> Site:
    """Mark a call as opaque, and give its time to the smallest module that holds all of its nodes."""
    holds = tuple(dict.fromkeys(node.module for node in nodes if node.module is not None))
    layer = Layer()
    if holds:
        sources = {node.source for node in nodes}
        source = sources.pop() if len(sources) == 1 else None
        layer = Layer(module=common_ancestor(set(holds)), source=source, attribution="inferred")
    return replace(call, layer=layer, is_opaque=True, holds=holds)
