"""`Diff`: a comparison as the Python API returns it."""

from typing import TYPE_CHECKING

import pandas as pd

from etscope.inspector.regression.result import Comparison, MethodTotals, ProgramChanges

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_REPR_WIDTH = 120


class Diff:
    """What `etscope.diff` or `etscope.compare` found. Printing it shows the verdict and the main changes."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._rows = comparison.to_frame()
        self._methods = MethodTotals(rows=comparison.methods).to_frame()

    @property
    def verdict(self) -> str:
        """One of "regression", "inconclusive", "accepted", "improvement" and "unchanged"."""
        return self._comparison.verdict.value

    @property
    def passed(self) -> bool:
        """Whether the command would exit 0."""
        return self._comparison.passed

    @property
    def rows(self) -> pd.DataFrame:
        """A row for each layer, the largest regression first."""
        return self._rows

    @property
    def methods(self) -> pd.DataFrame:
        """A row for each method's total, on each clock."""
        return self._methods

    @property
    def programs(self) -> pd.DataFrame:
        """How outputs, size, memory, load time and delegation differ. It is empty unless the runs were paired."""
        return ProgramChanges(rows=self._comparison.programs).to_frame()

    @property
    def notes(self) -> list[str]:
        """What a reader must know to trust the verdict."""
        return list(self._comparison.notes)

    def plot(self, kind: str = "diff", ax: "Axes | None" = None, *, top: int | None = None) -> "Axes":
        """Draw the layers that moved most, before and after, with their intervals."""
        from etscope.visualization.plots.kinds import draw

        return draw(kind, self._rows, ax, top=top)

    def __repr__(self) -> str:
        from etscope.visualization.comparisons import diff_text

        return diff_text(self._comparison, _REPR_WIDTH)

    def _repr_html_(self) -> str:
        from etscope.visualization.comparisons import diff_html

        return diff_html(self._comparison)
