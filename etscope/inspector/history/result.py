"""A history's rows and steps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from etscope.inspector.regression.gate import Measure
from etscope.support.results import WHERE_USED, Result
from etscope.support.wording import counted


@dataclass(frozen=True, kw_only=True)
class HistoryRow:
    commit: str
    date: str | None
    device: str
    method: str | None
    phase: str | None = field(default=None, metadata=WHERE_USED)
    measure: Measure
    module: str | None = field(default=None, metadata=WHERE_USED)
    name: str | None = field(default=None, metadata=WHERE_USED)  # A layer's op.
    value: float
    unit: str
    clock: str | None
    threads: int | None
    input_shapes: str | None
    series: int  # Rows with one number, and one layer, can be compared.


@dataclass(frozen=True, kw_only=True)
class StepRow:
    commit: str  # The first at the new level.
    previous_commit: str
    device: str
    method: str | None
    phase: str | None = field(default=None, metadata=WHERE_USED)
    measure: Measure
    module: str | None
    name: str | None  # A layer's op; None for a whole method or program.
    ratio: float
    before: float
    after: float
    unit: str
    layers: str | None  # For a method's time, those that moved it most.
    series: int

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.method, self.phase, self.module, self.name, self.measure.value]))


@dataclass(frozen=True, eq=False, kw_only=True)
class History(Result[HistoryRow]):
    """Rows and steps are in the order of their commits."""

    row_type = HistoryRow
    minor_columns = ("date", "threads", "input_shapes", "series")
    steps: Sequence[StepRow]

    def conclusion(self) -> list[str]:
        commits = len({row.commit for row in self.rows})
        steps = [f"{step.commit}: {step.label} {step.ratio - 1:+.0%} on {step.device}" for step in self.steps]
        return [f"{counted(len(self.steps), 'step')} in {counted(commits, 'commit')}", *steps]
