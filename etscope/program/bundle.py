"""The bundled program format (BP08)."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from etscope.errors import Damage
from etscope.files.blob import Blob, Source, open_blob
from etscope.files.kinds import FileKind, require
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import Bytes, Table, TableLayout, Union, Vector
from etscope.flatbuffer.wire import require_identifier
from etscope.tensors import dtypes
from etscope.tensors.data import TensorData, check_shape, dense_strides

IDENTIFIER = b"BP08"
VERSION = 2

_VALUES = Vector(
    TableLayout(
        value=Union(
            tensor=TableLayout(dtype="i8", shape=Vector("i32"), data=Bytes(16), dim_order=Vector("u8")),
            int=TableLayout(value="i64"),
            bool=TableLayout(value="bool"),
            float=TableLayout(value="f64"),
        )
    )
)
LAYOUT = TableLayout(
    version="u32",
    suites=Vector(TableLayout(method="str", cases=Vector(TableLayout(inputs=_VALUES, outputs=_VALUES)))),
    program=Bytes(32),
)


@dataclass
class MethodTestCase:
    """One call of a method, and what it should return.

    Args:
        inputs: The arguments: tensors, ints, floats and bools, which may be nested in tuples, lists and dicts.
        expected_outputs: The results, in the same form. With None, `build` takes them from its `model`.
    """

    inputs: Any
    expected_outputs: Any = None


@dataclass
class MethodTestSuite:
    """The test cases of one method.

    Args:
        method_name: The method's name in the program, such as "forward".
        test_cases: Its cases, in the order that they run.
    """

    method_name: str
    test_cases: Sequence[MethodTestCase]


class Bundle:
    """An opened .bpte file: a program and its test cases.

    Args:
        source: The file's path, or its bytes.

    Raises:
        FormatError: It is missing, damaged, or not a bundle.
    """

    def __init__(self, source: Source) -> None:
        self._blob = open_blob(source)
        self.name = self._blob.name
        with self._decoding():
            require(self._blob, FileKind.BUNDLE)
            require_identifier(self._blob.data, IDENTIFIER)
            self._root = decode(self._blob.data, LAYOUT)

    @property
    def program(self) -> memoryview:
        """The .pte file's bytes."""
        self._blob.require_unchanged()
        return self._root["program"]

    @cached_property
    def suites(self) -> list[MethodTestSuite]:
        """Each case's values are a flat list. Tensors are TensorData, whose bytes stay in the file until used."""
        with self._decoding():
            return [_suite(table) for table in self._root["suites"]]

    def _decoding(self) -> AbstractContextManager[None]:
        return self._blob.decoding("bundle", "Copy or build it again.")


def program_in(bundle: Source | Bundle) -> Blob:
    opened = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    return Blob(f"{opened.name} (its program)", opened.program)


def cases_of(bundle: Bundle, method: str) -> list[MethodTestCase]:
    return [case for suite in bundle.suites if suite.method_name == method for case in suite.test_cases]


def _suite(table: Table) -> MethodTestSuite:
    cases = [MethodTestCase(_values(case["inputs"]), _values(case["outputs"])) for case in table["cases"]]
    return MethodTestSuite(table["method"], cases)


def _values(entries: list[Table]) -> list[Any]:
    return [_value(*entry["value"]) for entry in entries]


def _value(kind: str, table: Table) -> Any:
    if kind in ("int", "bool", "float"):
        return table["value"]
    if kind != "tensor":
        raise Damage(f"a test value is of unknown {kind}")
    check_shape(table["shape"])
    return TensorData(
        dtype=dtypes.from_code(table["dtype"]),
        shape=table["shape"],
        strides=dense_strides(table["shape"], table["dim_order"]),
        data=table["data"],
    )
