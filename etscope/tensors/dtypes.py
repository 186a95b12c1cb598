"""Scalar types, with the numbers that ExecuTorch's formats give them."""

from dataclasses import dataclass

from etscope.errors import Damage


@dataclass(frozen=True)
class DType:
    name: str  # As in torch.
    code: int  # In programs, traces and bundles.
    itemsize: int
    storage: str  # The numpy type that holds its bits.

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    def __str__(self) -> str:
        return self.name


_ALL = (
    DType("uint8", 0, 1, "u1"),
    DType("int8", 1, 1, "i1"),
    DType("int16", 2, 2, "<i2"),
    DType("int32", 3, 4, "<i4"),
    DType("int64", 4, 8, "<i8"),
    DType("float16", 5, 2, "<f2"),
    DType("float32", 6, 4, "<f4"),
    DType("float64", 7, 8, "<f8"),
    DType("complex32", 8, 4, "<u4"),
    DType("complex64", 9, 8, "<c8"),
    DType("complex128", 10, 16, "<c16"),
    DType("bool", 11, 1, "?"),
    DType("qint8", 12, 1, "i1"),
    DType("quint8", 13, 1, "u1"),
    DType("qint32", 14, 4, "<i4"),
    DType("bfloat16", 15, 2, "<u2"),
    DType("quint4x2", 16, 1, "u1"),
    DType("quint2x4", 17, 1, "u1"),
    DType("bits16", 22, 2, "<u2"),
    DType("float8_e5m2", 23, 1, "u1"),
    DType("float8_e4m3fn", 24, 1, "u1"),
    DType("float8_e5m2fnuz", 25, 1, "u1"),
    DType("float8_e4m3fnuz", 26, 1, "u1"),
    DType("uint16", 27, 2, "<u2"),
    DType("uint32", 28, 4, "<u4"),
    DType("uint64", 29, 8, "<u8"),
)
BY_NAME = {dtype.name: dtype for dtype in _ALL}
BY_CODE = {dtype.code: dtype for dtype in _ALL}


def from_code(code: int) -> DType:
    if code not in BY_CODE:
        raise Damage(f"scalar type {code} does not exist")
    return BY_CODE[code]
