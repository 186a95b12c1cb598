"""Which node each site's time belongs to. A handle does not settle it, since an op may decompose into alike nodes."""

import math
from collections import defaultdict
from collections.abc import Container

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import MethodMap
from etscope.inspector.attribution.links import recorded_name
from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.site_times import SiteTime
from etscope.ops import kinds
from etscope.tensors.data import TensorType


def times_by_node(index: GraphIndex, maps: MethodMap, times: list[SiteTime]) -> dict[Node, list[SiteTime]]:
    """Partitioning reorders nodes, so alike ones are told apart by their shapes, then by what must run around them.

    A turn is a site's place in the running order.
    """
    ordered = sorted(times, key=lambda time: time.site.instruction or 0)
    candidates = [_candidates(time.site, index, maps) for time in ordered]
    turns = _turns_of_nodes_that_ran(candidates)
    deadlines = _deadlines(index, turns)
    awaited = _awaited(index, turns)

    by_node: dict[Node, list[SiteTime]] = {}
    for turn, (time, nodes) in enumerate(zip(ordered, candidates, strict=True)):
        in_time = [node for node in nodes if turn <= deadlines[node]] or nodes
        ready = [node for node in in_time if by_node.keys() >= awaited[node]] or in_time
        waiting = [node for node in ready if node not in by_node] or ready
        due = [node for node in waiting if turn == deadlines[node]] or waiting
        if due:
            by_node.setdefault(due[0], []).append(time)
    return by_node


def _candidates(site: Site, index: GraphIndex, maps: MethodMap) -> tuple[Node, ...]:
    """Return the nodes with the site's handle, op and shape, its own first; failing those, its own node."""
    handles: tuple[int, ...] = ()
    if site.nodes:
        if site.nodes[0].handle:
            handles = (site.nodes[0].handle,)
    elif site.kind in ("operator", "framework") and site.instruction is not None:
        handles = maps.handles.get(site.instruction, ())
    alike = [node for node in dict.fromkeys([*site.nodes[:1], *index.nodes(handles)]) if _has_op(node, site)]
    fitting = [node for node in alike if _has_shape(index.output_types(node), site)]
    return tuple(fitting or site.nodes[:1] or alike)


def _has_op(node: Node, site: Site) -> bool:
    if site.kind == "kernel" and site.operator in kinds.RESHAPES:  # A delegate has one kernel for them all.
        return node.operator in kinds.RESHAPES
    return site.op is not None and node.op == recorded_name(site.op)


def _has_shape(recorded: tuple[TensorType, ...], site: Site) -> bool:
    """A dynamic tensor has its bounds in the program, and its example's sizes in the record."""
    if not recorded or not site.outputs:
        return True
    in_record, in_site = recorded[0].shape, site.outputs[0].shape
    if recorded[0].dynamic or site.outputs[0].dynamic:
        return len(in_record) == len(in_site)
    if site.channels_last and len(in_record) == 4 and in_site == (in_record[0], *in_record[2:], in_record[1]):
        return True
    return in_record == in_site


def _turns_of_nodes_that_ran(candidates: list[tuple[Node, ...]]) -> dict[Node, list[int]]:
    """Return each node's possible turns. With fewer events than alike nodes, any of them may have been dropped."""
    turns_of_group: dict[frozenset[Node], list[int]] = defaultdict(list)
    for turn, nodes in enumerate(candidates):
        turns_of_group[frozenset(nodes)].append(turn)
    turns_of_node: dict[Node, list[int]] = defaultdict(list)
    for group, turns in turns_of_group.items():
        if len(turns) >= len(group):
            for node in group:
                turns_of_node[node] += turns
    return dict(turns_of_node)


def _deadlines(index: GraphIndex, turns: dict[Node, list[int]]) -> dict[Node, float]:
    """Return the last turn that each node can have, if it is to run before all that take its results."""
    deadlines: dict[Node, float] = {}
    for node, graph in reversed(index.owner.items()):
        limit = min((deadlines.get(user, math.inf) for user in graph.users(node)), default=math.inf)
        deadlines[node] = max((turn for turn in turns.get(node, ()) if turn < limit), default=limit)
    return deadlines


def _awaited(index: GraphIndex, ran: Container[Node]) -> dict[Node, set[Node]]:
    """Return the nearest nodes that are known to have run, among those that feed each node."""
    awaited: dict[Node, set[Node]] = {}
    for node, graph in index.owner.items():
        feeders = [graph.producers[name] for name in node.inputs if name in graph.producers]
        awaited[node] = set().union(*({feeder} if feeder in ran else awaited.get(feeder, ()) for feeder in feeders))
    return awaited
