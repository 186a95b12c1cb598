"""One thing worth fixing."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from etscope.inspector.attribution.sites import Site
from etscope.support.results import INTERNAL, WHERE_USED, Word


class FindingKind(Word):
    FALLBACK = "fallback"
    NOTHING_DELEGATED = "nothing is delegated"
    SPLIT_GRAPH = "split graph"
    CONSTANT_WORK = "constant work"
    ATTENTION_GUARD = "attention guard"
    REPEATED_PROJECTION = "repeated projection"
    CONVERSIONS = "quantize and dequantize"
    COPIES = "layout and copies"
    FLOAT_KERNELS = "float kernels"
    MEMORY_BOUND = "bound by memory"
    SLOW_FOR_SIZE = "slow for its size"
    DOMINANT_LAYER = "dominant layer"
    CALL_OVERHEAD = "delegate call overhead"
    FRAMEWORK_OVERHEAD = "framework overhead"
    STORED_TWICE = "weights stored twice"
    DYNAMIC_BOUND = "dynamic bound"
    SLOW_FIRST_RUN = "slow first run"
    DRIFT = "drift"
    OUTLIERS = "outliers"


class FindingTopic(Word):
    """What a finding is about. Findings are listed in this order."""

    TIME = "time"  # Their shares are parts of one typical run, and add up to at most the whole.
    MEMORY = "memory"
    MEASUREMENT = "measurement"  # Their shares are what they add to the mean.


@dataclass(frozen=True, kw_only=True)
class Finding:
    """`module`, `source`, `instruction` and `op` are of the costliest place where it shows."""

    finding: FindingKind
    module: str | None
    source: str | None
    share: float  # Of the method's time in `phase` and on `clock`. NaN if there is no trace.
    advice: str
    evidence: str
    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    instruction: int | None
    op: str | None
    clock: str | None = field(default=None, metadata=WHERE_USED)
    about: FindingTopic = FindingTopic.TIME
    bytes: int | None = None  # What could be saved, if it is about memory.
    sites: Sequence[Site] = field(default=(), metadata=INTERNAL)  # All that it is about.
