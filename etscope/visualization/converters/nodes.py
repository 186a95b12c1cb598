"""What the viewers of graphs are told of each node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from etscope.inspector.attribution.profile import ALL_RUNS, Profile
from etscope.inspector.time.graph import graph_table
from etscope.support.frames import records
from etscope.visualization.text import number


@dataclass(frozen=True, kw_only=True)
class GraphNode:
    """Each field is a column of the graph's table."""

    node: str
    op: str
    module: str | None
    source: str | None
    inputs: Sequence[str]  # The nodes that feed it.
    outputs: str
    backend: str
    delegate: int | None
    self_time: float | None
    unit: str | None
    share: float | None

    @property
    def time_text(self) -> str | None:
        if self.self_time is None:
            return None
        return f"{number(self.self_time)} {self.unit}"


NodesByMethod = Mapping[str, Sequence[GraphNode]]


def nodes_by_method(profile: Profile) -> NodesByMethod:
    graph = graph_table(profile, ALL_RUNS).to_frame()
    columns = [field.name for field in fields(GraphNode)]
    return {
        str(method): [GraphNode(**row) for row in records(rows[columns])]
        for method, rows in graph.groupby("method", sort=False)
    }
