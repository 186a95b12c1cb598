"""The DataFrame that every analysis returns. As the last line of a notebook's cell, it shows what was found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from pandas.plotting import PlotAccessor


@dataclass(frozen=True, kw_only=True)
class Display:
    columns: Sequence[str]  # The columns that the analysis returned.
    row_count: int
    conclusion: Sequence[str]
    minor_columns: Sequence[str]
    telling_rows: Sequence[int] | None


class ResultFrame(pd.DataFrame):
    _metadata = ["display"]  # pandas hands these on to what is made of a table.
    display: Display | None = None

    @property
    def _constructor(self) -> type["ResultFrame"]:
        return ResultFrame

    def groupby(self, *arguments: Any, dropna: bool = False, **options: Any) -> Any:
        """Rows of no known layer are a group too, or their time would be lost from every sum."""
        return super().groupby(*arguments, dropna=dropna, **options)

    @property
    def plot(self) -> "_Plots":
        """`plot()` and `plot("icicle")` draw etscope's plots. Any other call is pandas' own."""
        return _Plots(self)

    def _repr_html_(self) -> str | None:
        from etscope.visualization.notebook import frame_html

        has_its_columns = self.display is not None and list(self.columns) == list(self.display.columns)
        return frame_html(self, self.display if has_its_columns else None, plain=super()._repr_html_)


class _Plots(PlotAccessor):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        from etscope.visualization.plots.kinds import KINDS, draw, kind_for

        kind = arguments[0] if arguments else options.get("kind")
        if kind is None and options.keys() <= {"ax", "top"}:
            kind = kind_for(self._parent)
        if not isinstance(kind, str) or kind not in KINDS:
            return super().__call__(*arguments, **options)
        return draw(kind, self._parent, **{name: value for name, value in options.items() if name != "kind"})
