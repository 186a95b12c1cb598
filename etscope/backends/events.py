"""How a backend explains the events that it logs. Nothing here imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, TypeVar

from etscope.etrecord.graph import Graph, Node
from etscope.etrecord.layers import GraphIndex, Layer, principal
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType
from etscope.tensors.matrix import StoredMatrix

HOST_CLOCK = "cpu"
_Decoded = TypeVar("_Decoded")


@dataclass(frozen=True)
class LoggedEvent:
    """A delegate's event as it appears in the first call that has it.

    Args:
        name: Its id. A numeric one is given as its digits.
        metadata: What the backend logged with it.
        start: When it began, in the trace's own ticks.
        end: When it ended, likewise.
        inside_call: Whether it lies within its delegate call's span, and so is most likely on the same clock.
    """

    name: str
    metadata: bytes
    start: int
    end: int
    inside_call: bool


@dataclass
class DelegateSite:
    """One delegate instruction, with all that the files at hand say about it.

    Args:
        events: What it logged, in the trace's order.
        payload: Its compiled blob, if the program is at hand.
        graph: The method's graph, if the record is at hand.
        handles: The debug handles of the nodes that were delegated, in order.
        handles_by_id: The record's delegate map: the debug handles behind each event's id.
        decodings: What `decoded` has made of the payload. The sites of one instruction share it.
    """

    events: Sequence[LoggedEvent]
    payload: memoryview | None = None
    graph: GraphIndex | None = None
    handles: tuple[int, ...] = ()
    handles_by_id: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    decodings: dict[object, Any] = field(default_factory=dict, repr=False)

    def decoded(self, read: Callable[[memoryview], _Decoded]) -> _Decoded:
        """The payload, which must be at hand, decoded once for all who ask.

        Args:
            read: The function that decodes it.
        """
        assert self.payload is not None
        if read not in self.decodings:
            self.decodings[read] = read(self.payload)
        return self.decodings[read]


@dataclass
class Kernel:
    """What one event stands for.

    Args:
        name: What to call it in tables.
        op: The operator that it runs, without namespace or overload.
        layer: The module and source line that it works for.
        nodes: The op's own node first, then those fused into it.
        role: For what is not the model's own work: "layout" or "conversion" if the compiler added it, "total" for a
            sum of other events, "profiling" for the cost of measuring them, or "counter" for a figure that is no time.
        inputs: The types of the tensors that it reads.
        outputs: The types of those that it makes.
        clock: A name for the clock that timed it. Times on different clocks are never added up.
        unit: "ns", "us", "cycles", "bytes" or "count"; "ticks" if unknown; None for the trace's own ticks.
        parent: The position of the event whose time includes this one's.
        details: Further facts about it, by name.
        channels_last: Whether `inputs` and `outputs` are the backend's own tensors, with images as NHWC.
        weight_bits: How many each weight takes, if they are packed and `inputs` does not show it.
        stated_op: The op that the event itself says that it ran, if its name is not just that. A link to a node that
            cannot be this op is dropped.
        charges: For time that was logged here and is other events' work: their positions, each with its share.
        note: What a reader must know to trust its row.
        fused: The ops to list as fused into it, if they are not simply those of the nodes after the first.
    """

    name: str
    op: str | None = None
    layer: Layer = field(default_factory=Layer)
    nodes: tuple[Node, ...] = ()
    role: str | None = None
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    clock: str = HOST_CLOCK
    unit: str | None = None
    parent: int | None = None
    details: dict[str, str] = field(default_factory=dict)
    channels_last: bool = False
    weight_bits: int | None = None
    stated_op: str | None = None
    charges: tuple[tuple[int, float], ...] = ()
    note: str | None = None
    fused: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """How a sound delegate's numbers may differ from the graph's.

    Args:
        is_half: It computes the graph's float32 ops in float16.
        may_be_half: It may, and only its compile specs could tell.
        rounds_anew: It skips the rounding between quantized ops that it fuses, and approximates some.
        scales_by_row: It quantizes dynamically with a scale for each row or image, where the graph has one in all.
    """

    is_half: bool = False
    may_be_half: bool = False
    rounds_anew: bool = False
    scales_by_row: bool = False


class Refusal(NamedTuple):
    """Why a backend's partitioner leaves an op out."""

    reason: str  # A clause, such as "its stride is larger than its kernel".
    fix: str  # Sentences.


@dataclass
class InnerValue:
    """What a tensor that a delegate logs may be."""

    # Pairs of the node that does the work and the node whose output the tensor then is.
    candidates: list[tuple[Node, Node]]
    orders: tuple[tuple[int, ...], ...] = ()  # Permutations that it may need, to be laid out as in the graph.
    precision: str | None = None  # "bfloat16" or "quantized", if the backend rounds more coarsely than the graph.


class StoredWeight(NamedTuple):
    """A weight that a delegate holds."""

    handle: int | None  # Of the node that uses it.
    key: str  # Equal for weights that share their data.
    nbytes: int
    matrix: StoredMatrix | None = None  # Its numbers, if it is a matrix in a layout that this can describe.


class Unexplained(Exception):
    """The events, the payload and the graph cannot all be one model's."""


class EventReader:
    """Explains events through the ETRecord's delegate map. Backends that know more override `explain`.

    Attributes:
        id: The backend's name as programs store it. Needed only by a reader that no entry point names.
    """

    part: ClassVar[str] = "events"
    id: ClassVar[str]

    def recognises(self, names: Sequence[str]) -> bool:
        """Whether these events look like this backend's, for a trace that comes alone. `explain` may still refuse them.

        Args:
            names: The names of one delegate call's events.
        """
        return False

    def host_ticks(self, compile_specs: Mapping[str, bytes]) -> str | None:
        """What the clock counts on devices that have this backend, if not nanoseconds.

        Args:
            compile_specs: A delegate's, or none if the program is not at hand.
        """
        return None

    def explain(self, site: DelegateSite) -> list[Kernel]:
        """A Kernel for each of `site.events`. Raises Unexplained, or Damage for a bad payload.

        Args:
            site: The delegate instruction that logged them.
        """
        kernels = [mapped_kernel(site, event.name, event.name) for event in site.events]
        for kernel, event in zip(kernels, site.events, strict=True):
            if event.inside_call:
                continue
            kernel.clock = "delegate"
            if event.start == 0:  # It logs an amount and not a span, in a unit that it does not state.
                kernel.unit = "ticks"
        nest_by_time(site.events, kernels)
        return kernels

    def require_same_graph(self, site: DelegateSite) -> None:
        """Raise Unexplained, saying what differs, if the payload cannot have been made from the record's nodes.

        Args:
            site: A delegate instruction with both its payload and its graph, and no events.
        """

    def refusal(
        self, op: OpName, inputs: Sequence[TensorType], node: Node | None, graph: Graph | None, release: str | None
    ) -> Refusal | None:
        """Why the partitioner's constraints leave an op out, if they do and that can be told.

        Args:
            op: The operator that ran outside the delegate.
            inputs: Its tensors, as far as they are known.
            node: Its node, if the record is at hand.
            graph: The graph that holds that node.
            release: The ExecuTorch that made the program, such as "1.6"; None if no file says.
        """
        return None

    def fallback_advice(self, op: str) -> str:
        """What to do about an op that was left out of this backend, for no known reason.

        Args:
            op: Its name, with its namespace if it is not a standard op.
        """
        return (
            f"Replace {op} with ops that the backend supports, "
            "or add a second partitioner (such as XNNPACK) that takes it."
        )

    def inner_values(self, site: DelegateSite, ids: Sequence[str]) -> dict[str, InnerValue]:
        """What each tensor that the delegate logged may be, for those that can be placed in the graph.

        Args:
            site: The delegate instruction that logged them.
            ids: The ids that they were logged under.
        """
        values = {}
        for debug_id in ids:
            if nodes := mapped_kernel(site, debug_id, debug_id).nodes:
                values[debug_id] = InnerValue(candidates=[(nodes[0], nodes[-1])])
        return values

    def arithmetic(self, compile_specs: Mapping[str, bytes] | None) -> Arithmetic:
        """How it computes, for numerics; by default as the graph does.

        Args:
            compile_specs: A delegate's; None if the program is not at hand.
        """
        return Arithmetic()

    def precision(self, payload: memoryview) -> str | None:
        """The coarsest of "float", "half", "bfloat16" and "quantized" that the delegate holds, if that is known.

        Args:
            payload: Its compiled blob.
        """
        return None

    def weights(self, site: DelegateSite, named_data: Mapping[str, memoryview]) -> Sequence[StoredWeight] | None:
        """The weights that the delegate holds; None if its payload is opaque.

        Args:
            site: A delegate instruction with its payload, and no events.
            named_data: The program's named blobs, which the payload may refer to.
        """
        return None

    def named_data_sizes(self, payload: memoryview) -> Mapping[str, int]:
        """The size of each named blob that the delegate looks up, by key; none if its payload is opaque.

        Args:
            payload: Its compiled blob.
        """
        return {}


def mapped_kernel(site: DelegateSite, name: str, debug_id: str) -> Kernel:
    """A kernel linked to its layer through the delegate map, or one with only a name if the map does not have it.

    Args:
        site: The delegate instruction that logged the event.
        name: What to call the kernel.
        debug_id: The event's key in the map. A handle can cover many nodes; an id made of node names joined by `+`
            says which of them are meant.
    """
    if site.graph is None:
        return Kernel(name)
    nodes = site.graph.nodes(site.handles_by_id.get(debug_id, ()))
    main = principal(nodes)
    if main is None:
        return Kernel(name)
    by_name = {node.name: node for node in nodes}
    node_names = debug_id.split("+")
    if all(part in by_name for part in node_names):
        main, *fused = (by_name[part] for part in node_names)
    else:
        fused = [node for node in nodes if node.handle != main.handle]
    return Kernel(
        name=name,
        op=main.op,
        layer=site.graph.layer(main),
        nodes=(main, *fused),
        inputs=site.graph.input_types(main),
        outputs=site.graph.output_types(main),
    )


def require_same_ids(ids: Sequence[str], site: DelegateSite) -> None:
    """Raise Unexplained unless the delegate map's ids are exactly `ids`, those of the payload's steps."""
    if extra := set(ids) - site.handles_by_id.keys():
        raise Unexplained(f"it has a step {min(extra)}, which the record does not put there")
    if lacking := site.handles_by_id.keys() - set(ids):
        raise Unexplained(f"it lacks the record's step {min(lacking)}")


def nest_by_time(events: Sequence[LoggedEvent], kernels: list[Kernel]) -> None:
    """Give each kernel on the host's clock the narrowest event that encloses it as its parent."""

    def outermost_first(index: int) -> tuple[int, int, int]:
        return events[index].start, -events[index].end, -index

    on_host = [index for index, kernel in enumerate(kernels) if kernel.clock == HOST_CLOCK]
    open_spans: list[int] = []
    for index in sorted(on_host, key=outermost_first):
        event = events[index]
        while open_spans and not _ends_within(event, events[open_spans[-1]]):
            open_spans.pop()
        # A child is written before its parent, and an event with no duration may sit on any boundary.
        if open_spans and open_spans[-1] > index and event.end > event.start:
            kernels[index].parent = open_spans[-1]
        open_spans.append(index)


def _ends_within(event: LoggedEvent, span: LoggedEvent) -> bool:
    return event.start < span.end and event.end <= span.end
