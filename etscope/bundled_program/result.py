"""What `verify` returns."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from etscope.support.results import PassOrFail, Result


@dataclass(frozen=True, kw_only=True)
class OutputCheck:
    """One expected output of one case."""

    method: str
    case: int
    output: int
    passed: bool
    max_abs_error: float | None = None
    mismatched: float | None = None  # The share of the elements.
    worst_index: str | None = None
    expected: float | None = None
    actual: float | None = None
    rtol: float | None = None
    atol: float | None = None
    passing_atol: float | None = None
    problem: str | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class CheckedCases(Result[OutputCheck]):
    row_type = OutputCheck
    minor_columns = ("worst_index", "rtol", "atol")
    verdict: PassOrFail

    def conclusion(self) -> list[str]:
        every = {(row.method, row.case) for row in self.rows}
        failed = {(row.method, row.case) for row in self.rows if not row.passed}
        return [f"{self.verdict}: {len(every - failed)} of {len(every)} cases give the expected outputs."]


class Verification:
    """The result of `verify`, which is true if every case passed."""

    def __init__(self, cases: CheckedCases) -> None:
        self._cases = cases

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One for each expected output."""
        return self._cases.to_frame()

    @property
    def passed(self) -> bool:
        return self._cases.verdict is PassOrFail.PASSED

    @property
    def verdict(self) -> str:
        """Either "passed" or "failed"."""
        return self._cases.verdict.value

    @property
    def notes(self) -> list[str]:
        return list(self._cases.notes)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        from etscope.visualization.verification import verification_text

        return verification_text(self._cases)

    def _repr_html_(self) -> str:
        from etscope.visualization.verification import verification_html

        return verification_html(self._cases)
