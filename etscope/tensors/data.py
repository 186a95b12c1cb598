"""Tensors as plain data, for the layers that do not import torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from etscope.errors import Damage
from etscope.tensors.dtypes import BY_NAME, DType

MAX_DIMENSIONS = 32
_MAX_ELEMENTS = 1 << 60

# Exponent bits, exponent bias, and the bit patterns that are NaN.
_FLOAT8 = {
    "float8_e5m2": (5, 15, [125, 126, 127, 253, 254, 255]),
    "float8_e4m3fn": (4, 7, [127, 255]),
    "float8_e5m2fnuz": (5, 16, [128]),
    "float8_e4m3fnuz": (4, 8, [128]),
}


@dataclass(frozen=True)
class TensorType:
    """A dtype and a shape. The sizes of a `dynamic` tensor are bounds or examples."""

    dtype: str
    shape: tuple[int, ...]
    dynamic: bool = False

    @property
    def numel(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.numel * BY_NAME[self.dtype].itemsize if self.dtype in BY_NAME else self.numel

    def __str__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]{'*' if self.dynamic else ''}"


@dataclass(frozen=True, eq=False)
class TensorData:
    """A tensor whose bytes stay where they are, usually in a memory-mapped file. Strides count elements."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    data: memoryview

    def __post_init__(self) -> None:
        needed = extent(self.shape, self.strides) * self.dtype.itemsize
        if needed > len(self.data):
            raise Damage(f"a {self.type} tensor needs {needed} bytes and has {len(self.data)}")

    @classmethod
    def from_numpy(cls, array: np.ndarray, dtype: DType | None = None) -> "TensorData":
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        return cls(dtype or BY_NAME[array.dtype.name], array.shape, dense_strides(array.shape), flat.data)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype.name, self.shape)

    def bits(self) -> np.ndarray:
        """A view of the elements in the numpy type that stores them."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.storage)
        steps = [
            stride * self.dtype.itemsize if size > 1 else 0
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return np.ndarray(self.shape, self.dtype.storage, self.data, strides=steps)

    def numpy(self) -> np.ndarray:
        """The values, without a copy; bfloat16 and float8, which numpy lacks, are widened to float32."""
        if self.dtype.name == "bfloat16":
            return np.asarray(self.bits().astype("<u4") << np.uint32(16)).view("<f4")
        if self.dtype.name in _FLOAT8:
            return np.asarray(_float8_values(self.dtype.name)[self.bits()])
        return self.bits()


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MAX_DIMENSIONS:
        raise Damage(f"a tensor has {len(shape)} dimensions; the limit is {MAX_DIMENSIONS}")
    if shape and (min(shape) < 0 or prod(filter(None, shape)) >= _MAX_ELEMENTS // 16):
        raise Damage(f"a tensor has the impossible shape {list(shape)}")


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    check_shape(shape)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise Damage(f"strides {list(strides)} do not suit the shape {list(shape)}")
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def dense_strides(shape: Sequence[int], dim_order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a tensor with no gaps whose dimensions lie in `dim_order`, outermost first."""
    order = dim_order or range(len(shape))
    if sorted(order) != list(range(len(shape))):
        raise Damage(f"dimension order {list(order)} does not suit the shape {list(shape)}")
    strides, step = [0] * len(shape), 1
    for dimension in reversed(order):
        strides[dimension] = step
        step *= max(shape[dimension], 1)
    return tuple(strides)


def _float8_values(name: str) -> np.ndarray:
    exponent_bits, bias, not_numbers = _FLOAT8[name]
    codes, steps = np.arange(256), 1 << (7 - exponent_bits)
    exponent, fraction = (codes & 127) // steps, codes % steps / steps
    values = np.where(exponent == 0, fraction * 2.0 ** (1 - bias), (1 + fraction) * 2.0 ** (exponent - bias))
    if name == "float8_e5m2":
        values[[124, 252]] = np.inf
    values[128:] *= -1
    values[not_numbers] = np.nan
    return values.astype(np.float32)
