"""The values of 8-bit floats, which numpy lacks."""

from dataclasses import dataclass

import numpy as np

_MAGNITUDE_BITS = 7
_SIGN_BIT = 1 << _MAGNITUDE_BITS


@dataclass(frozen=True, kw_only=True)
class Float8Format:
    exponent_bits: int
    bias: int
    nan_patterns: tuple[int, ...]
    infinity_patterns: tuple[int, ...] = ()

    def values(self) -> np.ndarray:
        """The float32 that each of the 256 bit patterns stands for."""
        patterns = np.arange(2 * _SIGN_BIT)
        steps = 1 << (_MAGNITUDE_BITS - self.exponent_bits)
        exponent, mantissa = np.divmod(patterns % _SIGN_BIT, steps)
        fraction = mantissa / steps
        subnormal = fraction * 2.0 ** (1 - self.bias)
        normal = (1 + fraction) * 2.0 ** (exponent - self.bias)
        values = np.where(exponent == 0, subnormal, normal)
        values[list(self.infinity_patterns)] = np.inf
        values[_SIGN_BIT:] *= -1
        values[list(self.nan_patterns)] = np.nan
        return values.astype(np.float32)


FORMATS = {
    "float8_e5m2": Float8Format(
        exponent_bits=5, bias=15, nan_patterns=(0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF), infinity_patterns=(0x7C, 0xFC)
    ),
    "float8_e4m3fn": Float8Format(exponent_bits=4, bias=7, nan_patterns=(0x7F, 0xFF)),
    "float8_e5m2fnuz": Float8Format(exponent_bits=5, bias=16, nan_patterns=(0x80,)),
    "float8_e4m3fnuz": Float8Format(exponent_bits=4, bias=8, nan_patterns=(0x80,)),
}
