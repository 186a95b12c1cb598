"""The bundled program format (BP08)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from etscope.errors import Damage
from etscope.files.blob import Blob, Source, open_blob
from etscope.files.kinds import Kind, require
from etscope.flatbuffer.decode import decode
from etscope.flatbuffer.layout import Bytes, Layout, Union, Vector
from etscope.tensors import dtypes
from etscope.tensors.data import TensorData, check_shape, dense_strides

IDENTIFIER, VERSION = b"BP08", 2
_VALUES = Vector(
    Layout(
        value=Union(
            tensor=Layout(dtype="i8", shape=Vector("i32"), data=Bytes(16), dim_order=Vector("u8")),
            int=Layout(value="i64"),
            bool=Layout(value="bool"),
            float=Layout(value="f64"),
        )
    )
)
LAYOUT = Layout(
    version="u32",
    suites=Vector(Layout(method="str", cases=Vector(Layout(inputs=_VALUES, outputs=_VALUES)))),
    program=Bytes(32),
)


@dataclass
class MethodTestCase:
    """Tensors, ints, floats and bools, which may be nested."""

    inputs: Any
    expected_outputs: Any = None


@dataclass
class MethodTestSuite:
    method_name: str
    test_cases: Sequence[MethodTestCase]


class Bundle:
    """An opened .bpte file. Its tensors are TensorData, whose bytes stay in the file until they are used."""

    def __init__(self, source: Source) -> None:
        self._blob = open_blob(source)
        self.name = self._blob.name
        require(self._blob, Kind.BUNDLE)
        with self._blob.decoding("bundle", "Copy or build it again."):
            if self._blob.data[4:8] != IDENTIFIER:
                raise Damage(f"its format is {bytes(self._blob.data[4:8]).decode()}, and only BP08 is known")
            self._root = decode(self._blob.data, LAYOUT)

    @property
    def program(self) -> memoryview:
        """The .pte file's bytes."""
        return self._root["program"]

    @cached_property
    def suites(self) -> list[MethodTestSuite]:
        with self._blob.decoding("bundle", "Copy or build it again."):
            return [
                MethodTestSuite(
                    suite["method"],
                    [MethodTestCase(_values(case["inputs"]), _values(case["outputs"])) for case in suite["cases"]],
                )
                for suite in self._root["suites"]
            ]


def program_in(bundle: Source | Bundle) -> Blob:
    opened = bundle if isinstance(bundle, Bundle) else Bundle(bundle)
    return Blob(f"{opened.name} (its program)", opened.program)


def cases_of(bundle: Bundle, method: str) -> list[MethodTestCase]:
    return [case for suite in bundle.suites if suite.method_name == method for case in suite.test_cases]


def _values(entries: list[dict[str, Any]]) -> list[Any]:
    values = []
    for kind, table in (entry["value"] for entry in entries):
        if kind == "tensor":
            check_shape(table["shape"])
            values.append(
                TensorData(
                    dtypes.from_code(table["dtype"]),
                    table["shape"],
                    dense_strides(table["shape"], table["dim_order"]),
                    table["data"],
                )
            )
        elif "value" in table:
            values.append(table["value"])
        else:
            raise Damage(f"a test value is of unknown {kind}")
    return values
