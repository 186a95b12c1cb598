"""How far a tensor is from its reference. NaN and infinity count as equal only to the same in the same place."""

import math
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class Difference:
    max_abs_error: float = 0.0
    mean_abs_error: float = 0.0
    mse: float = 0.0
    l1: float = 0.0
    snr_db: float = math.inf
    cosine: float = 1.0
    power: float = 0.0  # The reference's mean square.
    non_finite: bool = False
    reference_non_finite: bool = False


def as_real(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def compare(actual: Any, reference: Any) -> Difference:
    """The two have the same shape."""
    a, b = as_real(actual), as_real(reference)
    if not b.numel():
        return Difference()
    wide = (
        torch.float32
        if a.is_floating_point() and b.is_floating_point() and torch.float64 not in (a.dtype, b.dtype)
        else torch.float64
    )
    a, b = a.to(wide).reshape(-1), b.to(wide).reshape(-1)
    powers, flags = (float(a.dot(a)), float(b.dot(b))), (False, False)
    if not all(1e-20 < power < 1e30 for power in powers):  # Not finite, or too near float32's limits.
        a, b = a.double(), b.double()
        finite = a.isfinite(), b.isfinite()
        flags = not finite[0].all(), not finite[1].all()
        if not ((finite[0] & finite[1]) | (a == b) | (a.isnan() & b.isnan())).all():
            return Difference(math.inf, math.inf, math.inf, math.inf, -math.inf, math.nan, math.nan, *flags)
        a, b = a.where(finite[0], 0), b.where(finite[0], 0)
        powers = float(a.dot(a)), float(b.dot(b))
    error = (a - b).abs_()
    noise, l1, count = float(error.dot(error)), float(error.sum()), len(error)
    snr = math.inf if noise == 0 else 10 * math.log10(powers[1] / noise) if powers[1] / noise > 0 else -math.inf
    norms = math.sqrt(powers[0]) * math.sqrt(powers[1])
    cosine = max(-1.0, min(1.0, float(a.dot(b)) / norms)) if norms else float(noise == 0)
    return Difference(float(error.max()), l1 / count, noise / count, l1, snr, cosine, powers[1] / count, *flags)


def snr_db(actual: Any, reference: Any) -> float:
    return compare(actual, reference).snr_db if as_real(actual).shape == as_real(reference).shape else -math.inf
