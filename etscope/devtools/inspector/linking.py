"""An event's place in the record's graph, in the fields that `executorch.devtools` uses for it."""

from etscope.devtools.inspector.events import Event
from etscope.errors import UsageError
from etscope.etdump.trace import DELEGATE_CALL
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.provenance import stack_entries
from etscope.etrecord.record import ATEN_GRAPH, EDGE_GRAPH, Record
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.sites import Site


def named_graph(record: Record | None, name: str) -> GraphIndex | None:
    """Return the graph that `reference_graph_name` asks for, or None for each method's own edge graph."""
    if record is None or name == EDGE_GRAPH:
        return None
    linkable = [graph for graph in record.graph_names if graph != ATEN_GRAPH]  # ATen's has no debug handles.
    if name not in linkable:
        remedy = f"Choose one of {', '.join(dict.fromkeys([EDGE_GRAPH, *linkable]))}."
        raise UsageError("reference_graph_name", f"{record.name} has no graph {name} to link events to", remedy)
    return None if name.startswith(EDGE_GRAPH) else GraphIndex(record.graph(name))


def link_to_graph(
    event: Event, site: Site | None, model: MethodModel, instruction: int, named: GraphIndex | None
) -> None:
    """Fill in the event's backend, debug handles, ops, stack traces and modules. `named` is from `named_graph`."""
    graph = named or model.source_graph
    if graph is None:
        return
    delegate = model.maps.delegates.get(instruction)
    if delegate and (event.is_delegated_op or event.name == DELEGATE_CALL):
        event.delegate_backend_name = delegate.backend
        event.num_outputs = model.maps.output_counts.get(instruction, 1)
    handles = _handles(event, site, model, instruction)
    if handles:
        event.debug_handles = list(handles) if delegate else handles[0]
    for handle in handles:
        for node in graph.nodes((handle,)):
            event.op_types.append(node.target)
            key = f"{node.name}_"  # This is how `executorch.devtools` names a node.
            event.stack_traces[key] = node.stack_trace or None
            event.module_hierarchy[key] = stack_entries(node.metadata.get("nn_module_stack", "")) or None


def is_in_module(event: Event, site: Site, module: str) -> bool:
    """Whether the event's time is that module's. `module` is whole parts of a path, or an `nn_module_stack` key."""
    if site.kind == "framework" or site.layer.module is None or not site.is_additive:
        return False
    if _has_parts(site.layer.module, module):
        return True
    stacks = event.module_hierarchy
    if site.nodes:  # A fused kernel is the work of its first node's module.
        stacks = {"": stack_entries(site.nodes[0].metadata.get("nn_module_stack", ""))}
    return bool(stacks) and all(_stack_names(stack or {}, module) for stack in stacks.values())


def _handles(event: Event, site: Site | None, model: MethodModel, instruction: int) -> tuple[int, ...]:
    """Take the handles from the record's maps, or else from the nodes that etscope linked the site to."""
    of_instruction = model.maps.handles.get(instruction)
    if of_instruction and not event.is_delegated_op:
        return of_instruction
    delegate = model.maps.delegates.get(instruction)
    if delegate and delegate.handles_by_id.get(event.name):
        return delegate.handles_by_id[event.name]
    if site is None:
        return ()
    return tuple(node.handle for node in site.nodes if node.handle is not None)


def _stack_names(stack: dict[str, tuple[str, str]], module: str) -> bool:
    # The key of a module's second call ends in "@1".
    return any(module in (key, key.partition("@")[0]) or _has_parts(path, module) for key, (path, _) in stack.items())


def _has_parts(path: str, parts: str) -> bool:
    return f".{parts}." in f".{path}."
