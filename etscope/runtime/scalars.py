"""Arithmetic on sizes, which programs call primitive ops and graphs spell as Python functions."""

import math
import operator
from collections.abc import Callable
from typing import Any

_INTEGER_LIMIT = 1 << 63  # The real runtime counts in signed 64 bits.
_OPERATORS = "add sub mul truediv floordiv mod neg eq ne lt le gt ge and_ or_ not_".split()


def _power(base: float, exponent: float) -> float:
    """Return an int for ints, since it may be a size."""
    as_float = math.pow(base, exponent)  # First, since it refuses a result that would fill the memory as an int.
    if isinstance(base, int) and isinstance(exponent, int) and exponent >= 0:
        return base**exponent
    return as_float


SCALAR_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS},
    "pow": _power,
    "ceil": math.ceil,
    "floor": math.floor,
    "trunc": math.trunc,
    "round": round,
    "sym_float": float,
    "sym_int": int,
    "sym_max": max,
    "sym_min": min,
    "sym_not": operator.not_,
    "sym_ite": lambda condition, a, b: a if condition else b,
}
_OF_TENSORS: dict[str, Callable[..., Any]] = {
    "sym_size": lambda self, dim: self.shape[dim],
    "sym_numel": lambda self: self.numel(),
    "_local_scalar_dense": lambda self: self.item(),
}


def scalar_function(name: str) -> Callable[..., Any] | None:
    if name not in SCALAR_FUNCTIONS:
        return _OF_TENSORS.get(name)

    def on_numbers(*values: Any) -> Any:
        # Left unchecked, a file could multiply a list, or square a number until memory runs out.
        if not all(map(_is_64_bit_number, values)):
            raise TypeError(f"{name} takes 64-bit numbers")
        return SCALAR_FUNCTIONS[name](*values)

    return on_numbers


def _is_64_bit_number(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < _INTEGER_LIMIT)
