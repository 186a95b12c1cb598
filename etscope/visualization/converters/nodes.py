"""What the viewers of graphs are told of each node."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

from etscope.inspector.attribution.phases import part_label
from etscope.inspector.attribution.profile import Profile, Selection
from etscope.inspector.time.graph import graph_table
from etscope.support.wording import number
from etscope.visualization.text import clock_name


@dataclass(frozen=True, kw_only=True)
class ViewerNode:
    """Each field but the last is a column of the graph's table."""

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
    clock: str | None
    is_comparable: bool  # Its time is on the clock that holds its method's work, so it can set a colour.

    @property
    def time_text(self) -> str | None:
        if self.self_time is None:
            return None
        text = f"{number(self.self_time)} {self.unit}"
        return f"{text} on {clock_name(self.clock)}" if self.clock else text


_COLUMNS = [field.name for field in fields(ViewerNode) if field.name != "is_comparable"]
NodesByMethod = Mapping[str, Sequence[ViewerNode]]


def nodes_by_method(profile: Profile, selection: Selection) -> NodesByMethod:
    """A method with phases has a graph for each."""
    methods: dict[str, list[ViewerNode]] = {}
    for row in graph_table(profile, selection).rows:
        node = ViewerNode(
            **{name: getattr(row, name) for name in _COLUMNS},
            is_comparable=row.clock is None or row.clock == profile.clocks.leading(row.method),
        )
        methods.setdefault(part_label(row.method, row.phase), []).append(node)
    return methods
