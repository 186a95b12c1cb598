"""Tensors as plain data, for the layers that do not import torch."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from etscope.errors import Damage
from etscope.files.mapping import require_unchanged
from etscope.tensors import float8
from etscope.tensors.dtypes import BY_NAME, DType

MAX_DIMENSIONS = 32  # As many as every version of numpy allows.
_MAX_ELEMENTS = 1 << 56  # Even at 16 bytes each, their size fits a signed 64-bit number.
_PACKED_BITS = {"int1": 1, "int2": 2, "int3": 3, "int4": 4}  # Only delegates have these types.
_BFLOAT16_SHIFT = np.uint32(16)  # A bfloat16 is the top half of a float32.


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
        """An unknown dtype counts as one byte."""
        if self.dtype in _PACKED_BITS:
            return (self.numel * _PACKED_BITS[self.dtype] + 7) // 8
        itemsize = BY_NAME[self.dtype].itemsize if self.dtype in BY_NAME else 1
        return self.numel * itemsize

    def __str__(self) -> str:
        sizes = ",".join(map(str, self.shape))
        mark = "*" if self.dynamic else ""
        return f"{self.dtype}[{sizes}]{mark}"


@dataclass(frozen=True, eq=False)
class TensorData:
    """A tensor whose bytes stay where they are, usually in a memory-mapped file, until `numpy()` reads them.

    Args:
        dtype: The type of its elements. `dtype.name` is torch's name for it, such as "bfloat16".
        shape: Its sizes.
        strides: How many elements apart the neighbours along each dimension lie.
        data: Its bytes, from its first element on.
    """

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
        """Wrap an array, without a copy if it is contiguous. `dtype` names its type, if numpy lacks that."""
        flat = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
        dtype = dtype or BY_NAME[array.dtype.name]
        return cls(dtype=dtype, shape=array.shape, strides=dense_strides(array.shape), data=flat.data)

    @property
    def type(self) -> TensorType:
        return TensorType(self.dtype.name, self.shape)

    def bits(self) -> np.ndarray:
        """A view of the elements in the numpy type that stores them. It is for reading at once, not for keeping."""
        require_unchanged(self.data)
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype.storage)
        # A dimension of size 1 never uses its stride, so a file may hold one that is too large for numpy.
        byte_strides = [
            stride * self.dtype.itemsize if size > 1 else 0
            for size, stride in zip(self.shape, self.strides, strict=True)
        ]
        return np.ndarray(self.shape, self.dtype.storage, self.data, strides=byte_strides)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A TensorData gives its values only as a copy.")
        return np.asarray(self.numpy(), dtype)

    def numpy(self) -> np.ndarray:
        """The values, in a new array that is yours to keep and change.

        bfloat16 and float8, which numpy lacks, are widened to float32.

        Raises:
            FormatError: The file that holds them was rewritten after it was opened.
        """
        bits = self.bits()
        # `asarray` undoes numpy's turning a result with no dimensions into a scalar.
        if self.dtype.name == "bfloat16":
            return np.asarray(bits.astype("<u4") << _BFLOAT16_SHIFT).view("<f4")
        if self.dtype.name in float8.FORMATS:
            return np.asarray(float8.FORMATS[self.dtype.name].values()[bits])
        return bits.copy(order="K")


def type_of(value: Any) -> TensorType | None:
    """Return the type of a TensorData or a torch tensor, and None for anything else."""
    if isinstance(value, TensorData):
        return value.type
    torch = sys.modules.get("torch")  # There are no torch tensors until someone imports it.
    if torch and isinstance(value, torch.Tensor):
        return TensorType(str(value.dtype).removeprefix("torch."), tuple(value.shape))
    return None


def check_rank(rank: int) -> None:
    if rank > MAX_DIMENSIONS:
        raise Damage(f"a tensor has {rank} dimensions; the limit is {MAX_DIMENSIONS}")


def check_shape(shape: Sequence[int]) -> None:
    if not shape:
        return
    check_rank(len(shape))
    # Zeros are left out, since numpy refuses vast sizes even in an empty array.
    if min(shape) < 0 or prod(filter(None, shape)) >= _MAX_ELEMENTS:
        raise Damage(f"a tensor has the impossible shape {list(shape)}")


def check_dim_order(shape: Sequence[int], dim_order: Sequence[int]) -> None:
    if sorted(dim_order) != list(range(len(shape))):
        raise Damage(f"dimension order {list(dim_order)} does not suit the shape {list(shape)}")


def extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie from a tensor's first to its last."""
    check_shape(shape)
    if len(shape) != len(strides) or min(strides, default=0) < 0:
        raise Damage(f"strides {list(strides)} do not suit the shape {list(shape)}")
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def dense_strides(shape: Sequence[int], dim_order: Sequence[int] | None = None) -> tuple[int, ...]:
    """The strides of a tensor with no gaps whose dimensions lie in `dim_order`, outermost first."""
    if dim_order:
        check_dim_order(shape, dim_order)
    strides = [0] * len(shape)
    step = 1
    for dimension in reversed(dim_order or range(len(shape))):
        strides[dimension] = step
        step *= max(shape[dimension], 1)
    return tuple(strides)
