"""What `numerics` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from etscope.support.frames import REAL, column
from etscope.support.results import INTERNAL, Result, Table, Word
from etscope.support.wording import counted


class NumericsVerdict(Word):
    MATCH = "match"
    DIVERGED = "diverged"
    INCOMPLETE = "incomplete"


class Status(Word):
    MATCH = "match"
    DIVERGED = "diverged"
    UNCERTAIN = "uncertain"  # There is no reference for it, or rounding alone could have moved it anywhere.
    UNMATCHED = "unmatched"  # It could be the result of several nodes.
    INPUTS_DIFFER = "inputs_differ"


class TensorOrigin(Word):
    DEVICE = "device"
    REPLAY = "replay"  # The program, on the reference runtime.
    EAGER = "eager"  # The model before it was exported.


class Evidence(Word):
    """The most that came from the device."""

    TENSORS = "tensors"
    OUTPUTS = "outputs"
    EXPORT = "export"  # Nothing.


class Cause(Word):
    WEIGHTS = "weights"
    KERNEL = "kernel"
    EXPORT = "export"
    INPUT_LAYOUT = "input_layout"
    INITIAL_STATE = "initial_state"
    MEMORY_PLAN = "memory_plan"
    OVERFLOW = "overflow"


@dataclass(frozen=True)
class ElementSample:
    """The same elements of two tensors, for a plot."""

    reference: list[float]
    runtime: list[float]


@dataclass(frozen=True, kw_only=True)
class NumericsRow:
    method: str
    run: int | None
    instruction: int | None = None
    module: str | None = None
    op: str
    source: str | None = None
    output: int | None
    origin: TensorOrigin
    max_abs_error: float | None = None
    snr_db: float | None = None
    local_snr_db: float | None = None
    status: Status
    threshold_db: float | None = None
    non_finite: str | None = None  # "nan" or "inf"
    mean_abs_error: float | None = None
    mse: float | None = None
    l1: float | None = None
    cosine: float | None = None
    node: str | None = None
    top1_agreement: float | None = None  # For an output that is logits, as is the next.
    kl_divergence: float | None = None

    problem: str | None = field(default=None, metadata=INTERNAL)  # What is wrong, as a sentence.
    score_db: float | None = field(default=None, metadata=INTERNAL)  # What a threshold is held to, like `snr_db`.
    reference_is_finite: bool = field(default=True, metadata=INTERNAL)
    positions: int = field(default=0, metadata=INTERNAL)  # Of logits.
    is_suspect: bool = field(default=False, metadata=INTERNAL)  # It passes, and is worse than rounding explains.
    is_near_zero: bool = field(default=False, metadata=INTERNAL)
    is_output: bool = field(default=False, metadata=INTERNAL)
    metrics: Mapping[str, float] = field(default_factory=dict, metadata=INTERNAL)  # The caller's own.
    sample: ElementSample | None = field(default=None, metadata=INTERNAL)

    @property
    def judged_db(self) -> float | None:
        """The score that a floor on the output is held to. An index that ties with the reference's counts as exact."""
        if self.status is Status.MATCH and self.threshold_db is None and self.score_db == -math.inf:
            return math.inf
        return -math.inf if self.score_db is None and self.status is Status.DIVERGED else self.score_db

    @property
    def place(self) -> str:
        """The row's op and layer in words, such as "gelu in blocks.0.mlp at model.py:12"."""
        words = [self.op]
        if self.module:
            words.append(f"in {self.module}")
        if self.source:
            words.append(f"at {self.source}")
        return " ".join(words)


@dataclass(frozen=True, eq=False, kw_only=True)
class Numerics(Result[NumericsRow]):
    row_type = NumericsRow
    minor_columns = (
        "instruction",
        "output",
        "threshold_db",
        "mean_abs_error",
        "mse",
        "l1",
        "cosine",
        "node",
        "top1_agreement",
        "kl_divergence",
    )
    verdict: NumericsVerdict
    evidence: Evidence
    cause: Cause | None
    coverage: float
    first_divergence: NumericsRow | None
    first_non_finite: NumericsRow | None
    # The note that gives the cause and its remedy, or what is missing for a verdict.
    explanation: str | None = field(default=None, metadata=INTERNAL)
    metric_names: Sequence[str] = field(default=(), metadata=INTERNAL)

    def conclusion(self) -> list[str]:
        """Give the verdict, and then why it diverged or what is missing, with the remedy."""
        cause = " ".join(filter(None, [self.cause and f"Cause: {self.cause}.", self.explanation]))
        return [self._headline(), cause] if cause else [self._headline()]

    def _headline(self) -> str:
        first = self.first_divergence
        checked = f"{counted(len(self.rows), 'tensor')}, covering {self.coverage:.0%} of the graph's ops"
        only_the_export = "only the export was checked, since nothing came from the device"
        if first is None and self.evidence is Evidence.EXPORT:
            return f"{self.verdict}: {only_the_export} ({checked})."
        sentences: list[str | None] = [f"{self.verdict}: {checked}."]
        if first:
            layer = "(root)" if first.module == "" else first.module or "no one layer"
            where = f"{layer} ({first.op})" + (f" at {first.source}" if first.source else "")
            limit = f"{only_the_export.capitalize()}." if self.evidence is Evidence.EXPORT else None
            sentences = [f"diverged: first in {where}.", limit, first.problem, f"Checked {checked}."]
        if self.evidence is Evidence.OUTPUTS:
            sentences.append("The device gave its outputs, and no inner tensors.")
        return " ".join(filter(None, sentences))

    def telling_rows(self, count: int) -> list[int]:
        """Choose the rows that do not match, then those with the most error of their own. Keep the running order."""

        def rank(position: int) -> tuple[bool, bool, float]:
            row = self.rows[position]
            is_match = row.status is Status.MATCH
            own_error = row.local_snr_db if is_match and row.local_snr_db is not None else math.inf
            return is_match, row.status is not Status.DIVERGED, own_error

        return sorted(sorted(range(len(self.rows)), key=rank)[:count])

    def _columns(self) -> pd.DataFrame:
        metrics = {name: column([row.metrics.get(name) for row in self.rows], REAL) for name in self.metric_names}
        return super()._columns().assign(**metrics)

    def to_frame(self) -> pd.DataFrame:
        table = super().to_frame()
        for name in self.metric_names:
            for key, row in (("first_divergence", self.first_divergence), ("first_non_finite", self.first_non_finite)):
                if row:
                    table.attrs[key][name] = row.metrics.get(name)
        return table


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledValues(Table):
    row: NumericsRow
