"""What `bisect` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from etscope.inspector.numerics.result import NumericsVerdict
from etscope.support.results import INTERNAL, Result, Word
from etscope.support.wording import counted


class ProbeStatus(Word):
    """The statuses, from the best to the worst."""

    MATCH = "match"
    UNCERTAIN = "uncertain"  # Rounding could explain its error, or hide a fault.
    DIVERGED = "diverged"
    FAILED = "failed"  # It did not run.


@dataclass(frozen=True, kw_only=True)
class ProbeRow:
    probe: int
    job: int
    method: str | None  # None for the whole program, if that calls several.
    first_step: int | None  # The steps are None for the whole program.
    last_step: int | None
    layers: str
    status: ProbeStatus
    snr_db: float | None = None
    threshold_db: float | None = None
    same_kernels: bool | None = None  # Whether it ran all the kernels that the whole program ran for these steps.


@dataclass(frozen=True, kw_only=True)
class KernelFault:
    method: str
    instruction: int | None
    module: str | None
    op: str | None
    source: str | None
    kernel: str | None
    format: str | None = None  # Of the numbers that go in and come out.
    inputs: str | None = None
    outputs: str | None = None
    snr_db: float | None = None
    threshold_db: float | None = None
    max_abs_error: float | None = None
    problem: str  # As sentences.
    layers: Sequence[str] = ()  # All that it holds, if it is not one layer's.

    @property
    def place(self) -> str:
        """Return text such as "blocks.0.mlp (linear) at model.py:12"."""
        layer = "the root module" if self.module == "" else self.module
        if layer is None:
            layer = self.method if self.instruction is None else f"instruction {self.instruction} of {self.method}"
        return " ".join(filter(None, [layer, self.op and f"({self.op})", self.source and f"at {self.source}"]))


@dataclass(frozen=True, eq=False, kw_only=True)
class Bisection(Result[ProbeRow]):
    row_type = ProbeRow
    minor_columns = ("job", "threshold_db", "same_kernels")
    verdict: NumericsVerdict
    probes: int
    first_divergence: KernelFault | None
    faults: Sequence[KernelFault]
    reproducer: str | None = None  # Its path.
    target: str = field(default="", metadata=INTERNAL)

    def conclusion(self) -> list[str]:
        probes = f"{counted(self.probes, 'probe')} on {self.target}"
        if self.first_divergence is None:
            is_match = self.verdict is NumericsVerdict.MATCH
            agree = "the outputs are the reference's, within rounding" if is_match else "see the notes"
            return [f"{self.verdict}: {agree} ({probes})."]
        more = f", and {len(self.faults) - 1} more" if len(self.faults) > 1 else ""
        faults = [f"{fault.place}: {fault.problem}" for fault in self.faults]
        return [f"diverged: first in {self.first_divergence.place}{more} ({probes}).", *faults]
