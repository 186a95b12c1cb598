"""What an analysis returns: frozen, typed rows and facts. `to_frame` is the one place that fills `DataFrame.attrs`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from functools import cache
from types import NoneType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, get_args, get_type_hints

from etscope.support.frames import FLAG, REAL, TEXT, WHOLE, column
from etscope.support.notes import leads

if TYPE_CHECKING:
    import pandas as pd

Row = TypeVar("Row")
ROWS_SHOWN = 15  # Of a long table, in a notebook.

# `field(metadata=INTERNAL)` keeps a row's field out of the columns, and a result's out of `attrs`.
INTERNAL = {"internal": True}
# `field(metadata=WHERE_USED)` keeps a row's field out of a table in which it is None throughout.
WHERE_USED = {"where_used": True}


class Word(str, Enum):
    """A verdict or a kind. It equals its text, which is what tables and JSON hold."""

    def __str__(self) -> str:
        return str(self.value)


class PassOrFail(Word):
    PASSED = "passed"
    FAILED = "failed"

    @classmethod
    def of(cls, passed: bool) -> PassOrFail:
        return cls.PASSED if passed else cls.FAILED


@dataclass(frozen=True, eq=False, kw_only=True)
class Facts:
    """Each field but `rows` becomes an entry of `attrs`."""

    minor_columns: ClassVar[Sequence[str]] = ()  # A notebook does not show these unless it is asked to.
    notes: Sequence[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "notes", tuple(dict.fromkeys([*leads(self.notes), *self.notes])))

    def to_frame(self) -> pd.DataFrame:
        from etscope.support.result_frame import Display, ResultFrame

        table = ResultFrame(self._columns())
        table.display = Display(
            columns=list(table.columns),
            row_count=len(table),
            conclusion=self.conclusion(),
            minor_columns=self.minor_columns,
            telling_rows=self.telling_rows(ROWS_SHOWN),
        )
        table.attrs = {name: plain(getattr(self, name)) for name in _shown_fields(type(self)) if name != "rows"}
        return table

    def conclusion(self) -> list[str]:
        """What was found, in sentences that go above the table. The first is its headline."""
        verdict = getattr(self, "verdict", None)
        return [f"Verdict: {verdict}"] if verdict else []

    def telling_rows(self, count: int) -> list[int] | None:
        """The places of the rows to show if there is room for only `count`, unless those are the first."""
        return None

    def _columns(self) -> pd.DataFrame:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Result(Facts, Generic[Row]):
    """Rows that are dataclasses. A subclass names their type, and adds its own facts as fields."""

    row_type: ClassVar[type]
    rows: Sequence[Row]

    def _columns(self) -> pd.DataFrame:
        return table_of(self.row_type, self.rows)


@dataclass(frozen=True, eq=False, kw_only=True)
class Table(Facts):
    """Rows that were computed column by column."""

    rows: pd.DataFrame

    def _columns(self) -> pd.DataFrame:
        return self.rows.copy()


def table_of(row_type: type, rows: Sequence[Any]) -> pd.DataFrame:
    """A column for each field of the dataclass `row_type`, typed by its annotation even if there are no rows."""
    import pandas as pd

    columns = {}
    unused = _unused_fields(row_type, rows)
    for name, kind in _column_types(row_type).items():
        if name in unused:
            continue
        values = [getattr(row, name) for row in rows]
        if kind == TEXT:
            values = [value.value if isinstance(value, Enum) else value for value in values]
        columns[name] = column(values, kind)
    return pd.DataFrame(columns)


def plain(value: Any) -> Any:
    """Turn dataclasses into dicts, tuples into lists and enums into their text."""
    if isinstance(value, Enum):
        return value.value
    if hasattr(value, "__dataclass_fields__"):
        return {name: plain(getattr(value, name)) for name in _shown_fields(type(value))}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [plain(item) for item in value]
        if value and hasattr(value[0], "__dataclass_fields__"):
            for name in _unused_fields(type(value[0]), value):
                for row in items:
                    del row[name]
        return items
    return value


def _unused_fields(row_type: Any, rows: Sequence[Any]) -> list[str]:
    optional = [field.name for field in fields(row_type) if field.metadata == WHERE_USED]
    return [name for name in optional if all(getattr(row, name) is None for row in rows)]


def _shown_fields(dataclass_type: Any) -> list[str]:
    return [field.name for field in fields(dataclass_type) if field.metadata != INTERNAL]


@cache
def _column_types(row_type: type) -> dict[str, str]:
    hints = get_type_hints(row_type)
    return {name: _column_type(hints[name]) for name in _shown_fields(row_type)}


def _column_type(annotation: Any) -> str:
    if annotation is int:
        return "int64"
    nullable = NoneType in get_args(annotation)
    kind = get_args(annotation)[0] if nullable else annotation
    return {int: WHOLE, float: REAL, bool: FLAG}.get(kind, TEXT)
