"""A Site is one distinct piece of work in a method, and one row of `inspect --by event`."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Literal

from etscope.backends.events import HOST_CLOCK
from etscope.etrecord.graph import Node
from etscope.etrecord.layers import Layer
from etscope.ops.names import OpName
from etscope.tensors.data import TensorType

UNDELEGATED = "undelegated"
UNKNOWN_BACKEND = "unknown delegate"

# An op that the runtime ran; an event inside a delegate; the rest of a delegate's call; the runtime's own work.
SiteKind = Literal["operator", "kernel", "delegate", "framework"]


@dataclass(frozen=True, eq=False)
class Site:
    method: str
    instruction: int | None  # None for work that belongs to the whole run.
    name: str
    kind: SiteKind
    _: KW_ONLY
    backend: str | None = None
    op: str | None = None
    namespace: str | None = None  # The op's, where the program says.
    layer: Layer = field(default_factory=Layer)
    nodes: tuple[Node, ...] = ()  # The op's own node first, then those fused into it.
    fused: tuple[str, ...] = ()  # The ops fused into it.
    role: str | None = None  # A Kernel's role, or "folded".
    inputs: tuple[TensorType, ...] = ()
    outputs: tuple[TensorType, ...] = ()
    channels_last: bool = False  # `inputs` and `outputs` have images as NHWC.
    weight_bits: int | None = None  # If its weights are packed and `inputs` does not show it.
    clock: str = HOST_CLOCK
    unit: str | None = None  # None for the trace's own ticks.
    details: dict[str, str] = field(default_factory=dict)  # More columns, from its backend.
    parent_key: int | None = None  # The delegate event that includes this one.
    charged_keys: tuple[tuple[int, float], ...] = ()  # The delegate events whose work it logged, each with its share.
    note: str | None = None  # What a reader must know to trust its row.
    inner_clock: str | None = None  # For all the sites of a delegate call whose kernels are not on the host's clock.
    is_opaque: bool = False  # A delegate call with no kernels to split its time among.
    holds: tuple[str, ...] = ()  # The modules with work in an opaque call.

    @property
    def operator(self) -> OpName | None:
        if self.op is None:
            return None
        if self.nodes and not self.namespace:
            return OpName(self.nodes[0].operator.namespace, self.op)
        return OpName(self.namespace, self.op)

    @property
    def is_host_side(self) -> bool:
        """Whether it is the host's part, such as a copy or a wait, of a call whose kernels run elsewhere."""
        return self.inner_clock is not None and self.clock == HOST_CLOCK

    @property
    def is_additive(self) -> bool:
        """Whether it is a part of its clock's total, and not a total, a counter or the cost of profiling."""
        return self.role not in ("total", "profiling", "counter")
