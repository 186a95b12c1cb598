"""A stored matrix, of which a few rows can be read without touching the rest."""

from dataclasses import dataclass, replace

import numpy as np

from etscope.tensors.data import TensorData

_BITS_IN_A_BYTE = 8


@dataclass(frozen=True, eq=False)
class StoredMatrix:
    """A weight's stored numbers, without any scales.

    Args:
        stored: A two-dimensional tensor. If the numbers are packed, its elements are bytes.
        shifts: For packed numbers, the bit of its byte at which each starts, in the order of their columns.
        is_transposed: Whether its rows are the stored columns.
    """

    stored: TensorData
    shifts: tuple[int, ...] = ()
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        rows, columns = self.stored.shape
        columns *= len(self.shifts) or 1
        return (columns, rows) if self.is_transposed else (rows, columns)

    @property
    def is_quantized(self) -> bool:
        return not self.stored.dtype.is_float

    def transposed(self) -> "StoredMatrix":
        return replace(self, is_transposed=not self.is_transposed)

    def rows(self, numbers: np.ndarray) -> np.ndarray:
        """Read some rows, as float64.

        Args:
            numbers: Their places in the matrix.
        """
        if not self.is_transposed:
            return self._unpacked(self.stored.bits()[numbers])
        per_element = len(self.shifts) or 1
        columns = self._unpacked(self.stored.bits()[:, numbers // per_element])
        return columns[:, np.arange(len(numbers)) * per_element + numbers % per_element].T

    def _unpacked(self, bits: np.ndarray) -> np.ndarray:
        if not self.shifts:
            return TensorData.from_numpy(bits, self.stored.dtype).numpy().astype(np.float64)
        mask = (1 << _BITS_IN_A_BYTE // len(self.shifts)) - 1
        numbers = (bits[..., None] >> np.array(self.shifts)) & mask
        return numbers.reshape(len(bits), -1).astype(np.float64)
