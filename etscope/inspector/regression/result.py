"""What a comparison of two sides found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from etscope.inspector.attribution.phases import part_label
from etscope.inspector.regression.gate import Measure
from etscope.support.results import INTERNAL, WHERE_USED, Result, Word


class Verdict(Word):
    REGRESSION = "regression"
    IMPROVEMENT = "improvement"
    UNCHANGED = "unchanged"
    INCONCLUSIVE = "inconclusive"
    # For a layer or a method that only one side has.
    ADDED = "added"
    REMOVED = "removed"
    # For a whole comparison, in which all that got worse is intended.
    ACCEPTED = "accepted"


MOVED = (Verdict.REGRESSION, Verdict.IMPROVEMENT)
ONE_SIDED = (Verdict.ADDED, Verdict.REMOVED)


class ExportChange(Word):
    """How the two exports differ in running a layer."""

    LEFT_DELEGATE = "moved out of the delegate"
    ENTERED_DELEGATE = "moved into a delegate"
    FUSED = "now fused"
    UNFUSED = "no longer fused"


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    """Times are medians, and ratios are new over base."""

    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    module: str | None
    instruction: int | None  # In the new program.
    name: str
    base_time: float | None = None
    new_time: float | None = None
    unit: str
    ratio: float | None = None
    verdict: Verdict
    ratio_low: float | None = None
    ratio_high: float | None = None
    adjusted_ratio: float | None = None  # What was judged: the ratio without the machine's drift.
    share_change: float | None = None  # The time lost, without the drift, as a part of the base's total.
    change: ExportChange | None = None
    op: str | None
    source: str | None
    clock: str
    holds: str | None = field(default=None, metadata=WHERE_USED)
    # Each event of the new side whose time it has, by instruction and name.
    events: Sequence[tuple[int | None, str]] = field(default=(), metadata=INTERNAL)

    def in_doubt(self) -> "LayerRow":
        return self if self.verdict in ONE_SIDED else replace(self, verdict=Verdict.INCONCLUSIVE)

    @property
    def label(self) -> str:
        return part_label(self.method, self.phase)


@dataclass(frozen=True, kw_only=True)
class MethodRow:
    """One method's total in one phase, on one clock. If only one side ran it, it has only that side's time."""

    method: str
    phase: str | None = field(default=None, metadata=WHERE_USED)
    base_time: float | None = None
    new_time: float | None = None
    unit: str
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    verdict: Verdict
    quiet_ratio: float | None = None
    drift: float | None = None  # The ratio that is put down to the machine.
    base_processes: int | None = None
    new_processes: int | None = None
    clock: str
    is_paired: bool = field(default=False, metadata=INTERNAL)  # Its "processes" are then loads.
    needs_more_runs: bool = field(default=False, metadata=INTERNAL)  # More paired loads may settle it.
    # If its layers gave the verdict: what those that changed lost, as a part of the base's total.
    layers_loss: float | None = field(default=None, metadata=INTERNAL)

    def in_doubt(self) -> "MethodRow":
        in_doubt = replace(self, verdict=Verdict.INCONCLUSIVE, layers_loss=None, needs_more_runs=False)
        return self if self.verdict in ONE_SIDED else in_doubt

    @property
    def has_regressed(self) -> bool:
        """Whether it got slower. Its layers can have, even if its total fell by chance and is inconclusive."""
        return self.verdict is Verdict.REGRESSION or (self.layers_loss or 0) > 0

    @property
    def label(self) -> str:
        return part_label(self.method, self.phase)


@dataclass(frozen=True, kw_only=True)
class ProgramChange:
    """One fact of the two programs, besides their speed."""

    method: str | None = None
    what: str
    base: float | None = None
    new: float | None = None
    unit: str | None = None
    snr_db: float | None = None
    detail: str | None = None
    verdict: Verdict | None = None  # None for a fact that is not judged.
    measure: Measure | None = field(default=None, metadata=INTERNAL)
    needs_more_runs: bool = field(default=False, metadata=INTERNAL)


@dataclass(frozen=True, kw_only=True)
class GateCheck:
    """A method's time, or a fact of the programs, as the gate sees it."""

    row: MethodRow | ProgramChange
    measure: Measure
    verdict: Verdict
    is_accepted: bool
    is_within_noise: bool = False  # If so, it may be inconclusive and pass.

    def fails(self, *, strict: bool = False) -> bool:
        is_open = self.verdict is Verdict.INCONCLUSIVE and (strict or not self.is_within_noise)
        return not self.is_accepted and (self.verdict is Verdict.REGRESSION or is_open)


class ProgramChanges(Result[ProgramChange]):
    row_type = ProgramChange


class MethodTotals(Result[MethodRow]):
    row_type = MethodRow
    minor_columns = ("quiet_ratio", "drift", "base_processes", "new_processes")


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison(Result[LayerRow]):
    """The rows that are to blame come first, and then the rest; each by clock, and by the time that they lost."""

    row_type = LayerRow
    minor_columns = ("instruction", "name", "adjusted_ratio", "share_change", "source")
    verdict: Verdict
    methods: Sequence[MethodRow]
    programs: Sequence[ProgramChange] = ()  # Only if the runs were paired.
    passed: bool
    checks: Sequence[GateCheck] = field(metadata=INTERNAL)  # The worst first.
    base_name: str = field(default="", metadata=INTERNAL)

    def fails(self, *, strict: bool) -> bool:
        return any(check.fails(strict=strict) for check in self.checks)
