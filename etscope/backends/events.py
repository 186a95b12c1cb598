"""How a backend explains the events that it logs. Nothing here imports torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from etscope.etrecord.graph import Node
from etscope.etrecord.layers import GraphIndex, Layer, principal
from etscope.tensors.data import TensorType

HOST_CLOCK = "cpu"


@dataclass(frozen=True)
class LoggedEvent:
    """A delegate's event as it appears in the first call that has it. Times are in the trace's own ticks."""

    name: str  # A numeric id is given as its digits.
    metadata: bytes
    start: int
    end: int
    inside_call: bool  # Within its delegate call's span, and so most likely on the same clock.


@dataclass
class DelegateSite:
    """One delegate instruction, with all that the files at hand say about it."""

    events: Sequence[LoggedEvent]
    payload: memoryview | None = None
    graph: GraphIndex | None = None
    handles: tuple[int, ...] = ()  # Of the nodes that were delegated, in order.
    handles_by_id: Mapping[str, tuple[int, ...]] = field(default_factory=dict)


@dataclass
class Kernel:
    """What one event stands for."""

    name: str
    op: str | None = None
    layer: Layer = field(default_factory=Layer)
    nodes: tuple[Node, ...] = ()  # The op's own node first, then those fused into it.
    role: str | None = None  # "layout" or "conversion" for work that the compiler added; "total"; "counter".
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    clock: str = HOST_CLOCK
    unit: str | None = None  # "ns", "us", "cycles", "bytes" or "count"; None for the trace's own ticks.
    parent: int | None = None  # The event whose time includes this one's.
    details: dict[str, str] = field(default_factory=dict)
    channels_last: bool = False  # `inputs` and `outputs` are the backend's own tensors, with images as NHWC.


@dataclass
class InnerValue:
    """What a tensor that a delegate logs may be."""

    # Pairs of the node that does the work and the node whose output the tensor then is.
    candidates: list[tuple[Node, Node]]
    orders: tuple[tuple[int, ...], ...] = ()  # Permutations that it may need, to be laid out as in the graph.
    precision: str | None = None  # "bfloat16" or "quantized", if the backend rounds more coarsely than the graph.


class Unexplained(Exception):
    """The events cannot have come from this payload or graph."""


class EventReader:
    """Explains events through the ETRecord's delegate map. Backends that know more override `explain`."""

    part: ClassVar[str] = "events"
    id: ClassVar[str]  # As programs store it. Needed only by a reader that no entry point names.
    host_ticks: str | None = None  # What the clock counts on devices that have this backend, if not nanoseconds.

    def recognises(self, names: Sequence[str]) -> bool:
        """Whether these event names can only be this backend's, for a trace that comes alone."""
        return False

    def explain(self, site: DelegateSite) -> list[Kernel]:
        """A Kernel for each of `site.events`. Raises Unexplained, or Damage for a bad payload."""
        kernels = [mapped_kernel(site, event.name, event.name) for event in site.events]
        for kernel, event in zip(kernels, site.events, strict=True):
            kernel.clock = HOST_CLOCK if event.inside_call else "delegate"
            kernel.unit = (
                "ticks" if event.start == 0 and not event.inside_call else None
            )  # A bare count of who knows what.
        nest_by_time(site.events, kernels)
        return kernels

    def fallback_advice(self, op: str) -> str:
        """What to do about an op that was left out of this backend."""
        return (
            f"Replace {op} with ops that the backend supports, "
            "or add a second partitioner (such as XNNPACK) that takes it."
        )

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        """For those of `ids` that can be placed in the graph."""
        kernels = {debug_id: mapped_kernel(site, debug_id, debug_id) for debug_id in ids}
        return {
            debug_id: InnerValue([(each.nodes[0], each.nodes[-1])]) for debug_id, each in kernels.items() if each.nodes
        }

    def weights(self, payload: memoryview, named_data: Mapping[str, memoryview]) -> list[tuple[int | None, str, int]]:
        """(debug handle, key that is equal for shared data, bytes) for each weight; empty if the payload is opaque."""
        return []


def mapped_kernel(site: DelegateSite, name: str, debug_id: str) -> Kernel:
    """A kernel linked through the delegate map, if `debug_id` is in it.

    A handle can cover many nodes. An id made of node names joined by `+` says which of them are meant.
    """
    nodes = site.graph.nodes(site.handles_by_id.get(debug_id, ())) if site.graph else []
    main = principal(nodes)
    if main is None or site.graph is None:
        return Kernel(name)
    by_name = {node.name: node for node in nodes}
    if by_name.keys() >= set(debug_id.split("+")):
        main, *fused = (by_name[part] for part in debug_id.split("+"))
    else:
        fused = [node for node in nodes if node.handle != main.handle]
    return Kernel(
        name,
        main.op,
        site.graph.layer(main),
        (main, *fused),
        inputs=site.graph.input_types(main),
        outputs=site.graph.output_types(main),
    )


def nest_by_time(events: Sequence[LoggedEvent], kernels: list[Kernel]) -> None:
    """Give each kernel on the host's clock the narrowest event that encloses it as its parent."""
    on_host = [index for index, kernel in enumerate(kernels) if kernel.clock == HOST_CLOCK]
    open_spans: list[int] = []
    for index in sorted(on_host, key=lambda i: (events[i].start, -events[i].end, -i)):
        event = events[index]
        while open_spans and not (event.end <= events[open_spans[-1]].end and event.start < events[open_spans[-1]].end):
            open_spans.pop()
        # A child is written before its parent, and an event with no duration may sit on any boundary.
        if open_spans and open_spans[-1] > index and event.end > event.start:
            kernels[index].parent = open_spans[-1]
        open_spans.append(index)
