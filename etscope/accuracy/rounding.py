"""How far a sound kernel's result may be from the exact one.

No fixed threshold suits every model. A normalisation of a constant image magnifies the last bit into the whole result,
and one flipped step in a quantized network flips many more after it. So the reference is run again, in a few trials,
with each result nudged as a kernel might.
"""

import math
from typing import TypeVar

import torch

_Value = TypeVar("_Value")

# Trials come in pairs with opposite nudges, so that one of them crosses any boundary that a value lies next to.
TRIALS = 8
# How differently two sound implementations round a quantized activation, in steps.
SAME_PAYLOAD = 0.02  # A device and its payload's replay differ only where a value lies on a boundary.
SAME_SCALES = 0.1  # Integer kernels round their biases and sums, and so flip a few results.
ROUNDED_ANEW = 0.35  # Some kernels skip roundings, approximate, or do not round to the nearest step.

# The typical relative error of one op. Half formats err by their last bit; float32 kernels approximate functions too.
_RELATIVE_ERROR = {torch.float64: 1e-6, torch.float32: 1e-6, torch.float16: 4e-4, torch.bfloat16: 3.2e-3}
_TERMS_PER_ERROR = 8  # A sum of n terms errs by about the root of n / 8 such errors, if it is kept in the same format.
_SMALL_WHOLE_NUMBERS = 256  # Every format holds these exactly, and they are often indices or counts.
_MASK = 6e4  # Kernels leave a mask's value as it is.


class Nudger:
    """The seeded errors of one trial."""

    def __init__(self, trial: int) -> None:
        self._random = torch.Generator().manual_seed(trial // 2)
        self._sign = -1 if trial % 2 else 1

    def result(self, value: _Value, terms: float = 1, stored_as: torch.dtype | None = None) -> _Value:
        """Nudge an op's result, each element of which is a sum of `terms` terms. Only floats are changed."""
        if not isinstance(value, torch.Tensor) or value.dtype not in _RELATIVE_ERROR:
            return value
        error = _RELATIVE_ERROR[stored_as or value.dtype] * math.sqrt(max(terms / _TERMS_PER_ERROR, 1))
        size = value.abs()
        stays = (size >= _MASK) | ((size <= _SMALL_WHOLE_NUMBERS) & (value == value.round()))
        nudged = value * (1 + self.noise(value) * error)
        return value.where(stays, nudged.to(value.dtype))  # type: ignore[return-value]

    def beside_one(self, value: torch.Tensor) -> torch.Tensor:
        """Add the error of a 1 that the result was computed from. Kernels do that in float32, whatever they store."""
        return value + (self.noise(value) * _RELATIVE_ERROR[torch.float32]).to(value.dtype)

    def before_quantizing(self, value: torch.Tensor, step: torch.Tensor | float, steps: float) -> torch.Tensor:
        """Nudge a quantizer's input. Zero stays: it is a whole step, and the commonest value after ReLU or padding."""
        return value + (self.noise(value) * step * steps).where(value != 0, 0).to(value.dtype)

    def noise(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=self._random) * self._sign
