"""Typed results become tables with plain `attrs`."""

import json
from dataclasses import FrozenInstanceError, dataclass, field

import pytest

from etscope.support.results import INTERNAL, PassOrFail, Result


@dataclass(frozen=True)
class Row:
    name: str | None
    count: int
    rank: int | None
    time: float | None
    verdict: PassOrFail
    detail: object = field(default=None, metadata=INTERNAL)


@dataclass(frozen=True, eq=False, kw_only=True)
class Outcome(Result[Row]):
    row_type = Row
    verdict: PassOrFail
    worst: Row | None = None


def test_columns_have_their_types_even_with_no_rows():
    table = Outcome(rows=[], verdict=PassOrFail.PASSED).to_frame()
    types = {"name": "object", "count": "int64", "rank": "Int64", "time": "float64", "verdict": "object"}
    assert table.dtypes.astype(str).to_dict() == types


def test_attrs_are_plain_and_the_callers_own():
    row = Row(None, 1, None, 0.5, PassOrFail.FAILED, detail=object())
    outcome = Outcome(rows=[row], notes=["a", "b", "a"], verdict=PassOrFail.FAILED, worst=row)
    outcome.to_frame().attrs["notes"].append("c")
    table = outcome.to_frame()
    worst = {"name": None, "count": 1, "rank": None, "time": 0.5, "verdict": "failed"}
    assert json.loads(json.dumps(table.attrs)) == {"notes": ["a", "b"], "verdict": "failed", "worst": worst}
    assert type(table.attrs["verdict"]) is type(table["verdict"][0]) is str
    with pytest.raises(FrozenInstanceError):
        outcome.verdict = PassOrFail.PASSED
