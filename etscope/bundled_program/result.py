"""What `verify` returns."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False)
class Verification:
    rows: "pd.DataFrame"  # One per expected output.

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"

    @property
    def verdict(self) -> str:
        return self.rows.attrs["verdict"]

    @property
    def notes(self) -> list[str]:
        return self.rows.attrs["notes"]

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        from etscope.visualization.verdicts import verification_text

        return verification_text(self.rows)

    def _repr_html_(self) -> str:
        from etscope.visualization.notebook import verification_html

        return verification_html(self.rows)
