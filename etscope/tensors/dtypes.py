"""Scalar types, with the numbers that ExecuTorch's formats give them."""

from dataclasses import dataclass

from etscope.errors import Damage

UNKNOWN = "unknown"  # The name of any type that is newer than etscope.


@dataclass(frozen=True)
class DType:
    name: str  # As in torch.
    code: int  # In programs, traces and bundles.
    itemsize: int
    storage: str  # The numpy type that holds its bits.

    @property
    def is_float(self) -> bool:
        return "float" in self.name

    @property
    def is_unknown(self) -> bool:
        return self.name == UNKNOWN

    def __str__(self) -> str:
        return self.name


_ALL = (
    DType("uint8", code=0, itemsize=1, storage="u1"),
    DType("int8", code=1, itemsize=1, storage="i1"),
    DType("int16", code=2, itemsize=2, storage="<i2"),
    DType("int32", code=3, itemsize=4, storage="<i4"),
    DType("int64", code=4, itemsize=8, storage="<i8"),
    DType("float16", code=5, itemsize=2, storage="<f2"),
    DType("float32", code=6, itemsize=4, storage="<f4"),
    DType("float64", code=7, itemsize=8, storage="<f8"),
    DType("complex32", code=8, itemsize=4, storage="<u4"),
    DType("complex64", code=9, itemsize=8, storage="<c8"),
    DType("complex128", code=10, itemsize=16, storage="<c16"),
    DType("bool", code=11, itemsize=1, storage="?"),
    DType("qint8", code=12, itemsize=1, storage="i1"),
    DType("quint8", code=13, itemsize=1, storage="u1"),
    DType("qint32", code=14, itemsize=4, storage="<i4"),
    DType("bfloat16", code=15, itemsize=2, storage="<u2"),
    DType("quint4x2", code=16, itemsize=1, storage="u1"),
    DType("quint2x4", code=17, itemsize=1, storage="u1"),
    DType("bits16", code=22, itemsize=2, storage="<u2"),
    DType("float8_e5m2", code=23, itemsize=1, storage="u1"),
    DType("float8_e4m3fn", code=24, itemsize=1, storage="u1"),
    DType("float8_e5m2fnuz", code=25, itemsize=1, storage="u1"),
    DType("float8_e4m3fnuz", code=26, itemsize=1, storage="u1"),
    DType("uint16", code=27, itemsize=2, storage="<u2"),
    DType("uint32", code=28, itemsize=4, storage="<u4"),
    DType("uint64", code=29, itemsize=8, storage="<u8"),
)
BY_NAME = {dtype.name: dtype for dtype in _ALL}
BY_CODE = {dtype.code: dtype for dtype in _ALL}
_QUANTIZED_STORAGE = {"qint8": "int8", "qint32": "int32", "quint8": "uint8", "quint4x2": "uint8", "quint2x4": "uint8"}


def plain_name(name: str) -> str:
    """torch's quantized tensors need a scale, which the formats do not hold, so those count as their integers."""
    return _QUANTIZED_STORAGE.get(name, name)


def from_code(code: int) -> DType:
    """Raises Damage."""
    if code not in BY_CODE:
        raise Damage(f"scalar type {code} does not exist")
    return BY_CODE[code]


def from_code_or_unknown(code: int) -> DType:
    """Allow a newer type, for a tensor whose elements need not be read. Raises Damage for a negative code."""
    return DType(UNKNOWN, code=code, itemsize=1, storage="u1") if code >= 0 and code not in BY_CODE else from_code(code)
