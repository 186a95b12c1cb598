"""What all tables share: nullable columns, and their plain forms."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


# The types of column. All can hold null.
TEXT = "str"
WHOLE = "Int64"
REAL = "float64"
FLAG = "boolean"


def column(values: list[Any], kind: str) -> pd.Series:
    import pandas as pd

    # Object columns keep None as None in every pandas release.
    return pd.Series(values, dtype=object if kind == TEXT else kind)


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as plain Python values, with None for every kind of null."""
    columns = [
        [None if missing else value for value, missing in zip(values.tolist(), values.isna().tolist(), strict=True)]
        for _, values in table.items()
    ]
    return [dict(zip(table.columns, row, strict=True)) for row in zip(*columns, strict=True)]


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity: NaN becomes null, and infinity the largest number."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else math.copysign(1e308, value)
    return value


def to_parquet(table: pd.DataFrame) -> bytes:
    """Text columns are typed as text even when they are all null, so that files can be read together."""
    import pandas as pd

    typed = table.copy()
    for name in table.select_dtypes(object):
        typed[name] = pd.array([value and value.encode("utf-8", "replace").decode() for value in table[name]], "string")
    typed.attrs = strict(table.attrs)
    return typed.to_parquet(index=False)
