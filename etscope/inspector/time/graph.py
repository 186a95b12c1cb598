"""A method's graph, each node with its inputs, its time and where it ran."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from etscope.backends.events import HOST_CLOCK
from etscope.etrecord.layers import GraphIndex
from etscope.inspector.attribution.model import MethodModel
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.attribution.sites import UNDELEGATED, Site
from etscope.inspector.time.node_times import times_by_node
from etscope.inspector.time.placement import possible_calls
from etscope.inspector.time.site_times import SiteTime, site_times, total_of
from etscope.program.dataflow import accesses
from etscope.support.garbage import gc_paused
from etscope.support.results import INTERNAL, WHERE_USED, Result
from etscope.tensors.data import TensorType

_OUTPUTS_SHOWN = 3  # A split or a delegate can have dozens, and they are drawn as a label.


@dataclass(frozen=True, kw_only=True)
class TimedNode:
    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    node: str
    op: str
    module: str | None = None
    source: str | None = None
    inputs: list[str]  # The nodes that feed it.
    outputs: str
    backend: str
    delegate: int | None  # The instruction that calls the delegate that it is in, if that is certain.
    constant: bool  # Whether it depends on no input.
    self_time: float | None = None
    unit: str | None = None
    share: float | None = None
    values: list[str]  # The record's names for its outputs.
    clock: str | None = field(default=None, metadata=WHERE_USED)
    sites: Sequence[Site] = field(default=(), metadata=INTERNAL)  # Those that have its time.
    fused_into: Site | None = field(default=None, metadata=INTERNAL)


@dataclass(frozen=True, eq=False, kw_only=True)
class TimedGraph(Result[TimedNode]):
    row_type = TimedNode
    minor_columns = ("source", "inputs", "constant", "values")


@gc_paused()
def graph_table(profile: Profile, selection: Selection) -> TimedGraph:
    """Build the graph from the record, or else from the program. A method's nodes come once for each phase."""
    if profile.capture.program is None:
        profile.capture.require_record("the graph")
    profile.capture.require_unchanged()
    times = site_times(profile, selection).additive() if profile.timings_if_any else []
    rows = []
    for model in profile.models.values():
        method_times = [time for time in times if time.site.method == model.name]
        for phase in dict.fromkeys(time.phase for time in method_times) or [None]:
            in_phase = [time for time in method_times if time.phase == phase]
            if model.graph:
                nodes = _from_record(profile, model, model.graph, in_phase)
            else:
                nodes = _from_program(profile, model, in_phase)
            rows += [replace(node, phase=phase) for node in nodes] if phase else nodes
    return TimedGraph(rows=rows, notes=profile.origin_notes)


def _from_record(profile: Profile, model: MethodModel, index: GraphIndex, times: list[SiteTime]) -> list[TimedNode]:
    times_of_node = times_by_node(index, model.maps, times)
    fused_into = {node: time.site for time in times for node in time.site.nodes[1:] if node not in times_of_node}
    ran_in = fused_into | {node: node_times[-1].site for node, node_times in times_of_node.items()}
    ran_at = {node: site.instruction for node, site in ran_in.items() if site.instruction is not None}
    calls = possible_calls(index, model.maps, ran_at)

    rows = []
    for node, graph in index.owner.items():
        backends = [model.maps.delegates[call].backend for call in calls[node]]
        layer = index.layer(node)
        feeders = [graph.producers[name].name for name in node.inputs if name in graph.producers]
        row = TimedNode(
            method=model.name,
            node=node.name,
            op=node.op,
            module=layer.module,
            source=layer.source,
            inputs=list(dict.fromkeys(feeders)),
            outputs=_listed(index.output_types(node)),
            backend=backends[0] if backends else UNDELEGATED,
            delegate=calls[node][0] if len(backends) == 1 else None,
            constant=graph is index.graph and graph.constants.issuperset(node.outputs),
            values=list(node.outputs),
            fused_into=fused_into.get(node),
        )
        rows.append(_with_time(profile, row, times_of_node.get(node, [])))
    return rows


def _from_program(profile: Profile, model: MethodModel, times: list[SiteTime]) -> list[TimedNode]:
    if model.method is None or model.listing is None:
        return []
    times_of_instruction: dict[int | None, list[SiteTime]] = defaultdict(list)
    for time in times:
        if time.site.clock == (time.site.inner_clock or HOST_CLOCK):
            times_of_instruction[time.site.instruction].append(time)

    rows = []
    last_writer: dict[int, str] = {}
    for (number, entry), access in zip(model.listing.items(), accesses(model.method), strict=True):
        feeders = [last_writer[value] for value in access.sources if value in last_writer]
        row = TimedNode(
            method=model.name,
            node=f"instruction_{number}",
            op=entry.op or entry.backend or entry.call,
            inputs=list(dict.fromkeys(feeders)),
            outputs=_listed(entry.outputs),
            backend=entry.backend or UNDELEGATED,
            delegate=number if entry.backend else None,
            constant=False,
            values=[],
        )
        rows.append(_with_time(profile, row, times_of_instruction[number]))
        last_writer |= dict.fromkeys(access.writes, row.node)
    return rows


def _with_time(profile: Profile, row: TimedNode, times: list[SiteTime]) -> TimedNode:
    """Times on different clocks cannot be added, so only those on the first one's count."""
    if not times:
        return row
    clock = times[0].site.clock
    total = total_of(time for time in times if time.site.clock == clock)
    return replace(
        row,
        self_time=total.self_time,
        unit=times[0].unit,
        share=total.share,
        clock=profile.clocks.label(clock),
        sites=[time.site for time in times],
    )


def _listed(types: Sequence[TensorType]) -> str:
    return ", ".join(map(str, types[:_OUTPUTS_SHOWN]))
