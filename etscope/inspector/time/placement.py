"""Which delegate call each of a record's nodes ran in. A handle does not settle it: its nodes may be split up."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex
from etscope.etrecord.record import MethodMap


def possible_calls(index: GraphIndex, maps: MethodMap, ran_at: Mapping[Node, int]) -> dict[Node, list[int]]:
    """List each node's calls: none if undelegated, several if it is not known which. `ran_at` is from the trace."""
    listing: dict[int | None, list[int]] = defaultdict(list)
    times_listed: Counter[int | None] = Counter()
    for instruction in maps.delegates:
        handles = maps.handles.get(instruction, ())
        times_listed.update(handles)
        for handle in set(handles):
            listing[handle].append(instruction)

    calls: dict[Node, list[int]] = {}
    for node in index.owner:
        if node in ran_at:
            calls[node] = [ran_at[node]] if ran_at[node] in maps.delegates else []
        else:
            calls[node] = listing.get(node.handle, []) if node.handle else []
    earliest, latest = _limits(index, ran_at)
    for node, listed in calls.items():
        # One call lists the handle once for each of its nodes, so they are all in that call.
        is_whole = len(listed) == 1 and times_listed[node.handle] >= len(index.by_handle.get(node.handle or 0, ()))
        if node not in ran_at and not is_whole:
            calls[node] = [call for call in listed if earliest[node] <= call <= latest[node]]
    return calls


def _limits(index: GraphIndex, ran_at: Mapping[Node, int]) -> tuple[dict[Node, float], dict[Node, float]]:
    """A node runs no sooner than what it reads, and no later than what reads it."""
    earliest: dict[Node, float] = {}
    latest: dict[Node, float] = {}
    for node, graph in index.owner.items():
        feeders = (graph.producers[name] for name in node.inputs if name in graph.producers)
        earliest[node] = ran_at.get(node, max((earliest.get(feeder, 0) for feeder in feeders), default=0))
    for node, graph in reversed(index.owner.items()):
        deadline = min((latest.get(user, math.inf) for user in graph.users(node)), default=math.inf)
        latest[node] = ran_at.get(node, deadline)
    return earliest, latest
