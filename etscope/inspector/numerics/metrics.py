"""How far a tensor is from its reference. NaN and infinity count as equal only to the same in the same place."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

# Attention masks are -1e4, -1e9 or the format's minimum. Elements so large, and so far above the rest, are measured
# apart from it, or their size would hide any error in it.
_SMALLEST_MASK = 1024.0
_MASK_GAP_BITS = 6
# In sound noise the worst element is up to about six times the root mean square.
_CREST_DB = 20.0
_ELEMENTS_SAMPLED = 2048
_SMALLEST_SCALE = 0.01  # Of the root mean square. Kernels err by about the same amount on elements near zero.
_BEYOND_DOUBT_DB = 100.0  # Above every threshold, so the worst element need not be looked for.
_FLOAT32_POWERS = 1e-20, 1e30  # Sums of squares that float32 holds with room to spare.


@dataclass(frozen=True, kw_only=True)
class Difference:
    max_abs_error: float = 0.0
    mean_abs_error: float = 0.0
    mse: float = 0.0
    l1: float = 0.0
    snr_db: float = math.inf
    # What is judged: the SNR, or less if a few elements are wrong, which the SNR of a large tensor hides.
    score_db: float = math.inf
    cosine: float = 1.0
    non_finite: bool = False
    reference_non_finite: bool = False


INCOMPARABLE = Difference(
    max_abs_error=math.inf,
    mean_abs_error=math.inf,
    mse=math.inf,
    l1=math.inf,
    snr_db=-math.inf,
    score_db=-math.inf,
    cosine=math.nan,
)


def as_real(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value)
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def compare(actual: Any, reference: Any) -> Difference:
    actual, reference = as_real(actual), as_real(reference)
    if actual.shape != reference.shape:
        return INCOMPARABLE
    if not reference.numel():
        return Difference()
    is_narrow = all(each.is_floating_point() and each.dtype != torch.float64 for each in (actual, reference))
    if is_narrow:
        actual, reference = actual.float().reshape(-1), reference.float().reshape(-1)
        low, high = _FLOAT32_POWERS
        if all(low < float(each.dot(each)) < high for each in (actual, reference)):
            return _compare_finite(actual, reference)
    return _compare_with_care(actual.double().reshape(-1), reference.double().reshape(-1))


def snr_db(actual: Any, reference: Any) -> float:
    return compare(actual, reference).snr_db


def root_mean_square(tensor: torch.Tensor) -> float:
    """Of the finite elements that are no mask."""
    values = as_real(tensor).double().reshape(-1)
    values = values[values.isfinite()]
    masked = _masked(values)
    values = values if masked is None else values[~masked]
    return float(values.square().mean().sqrt()) if len(values) else 0.0


def _compare_with_care(actual: torch.Tensor, reference: torch.Tensor) -> Difference:
    actual_finite, reference_finite = actual.isfinite(), reference.isfinite()
    agree = (actual_finite & reference_finite) | (actual == reference) | (actual.isnan() & reference.isnan())
    difference = INCOMPARABLE
    if agree.all():
        difference = _compare_finite(actual.where(actual_finite, 0), reference.where(actual_finite, 0))
    return replace(difference, non_finite=not actual_finite.all(), reference_non_finite=not reference_finite.all())


def _compare_finite(actual: torch.Tensor, reference: torch.Tensor) -> Difference:
    error = (actual - reference).abs_()
    l1, worst = float(error.sum()), float(error.max())
    if worst == 0:
        return Difference()
    masked = _masked(reference)
    if masked is None:
        snr, score = _decibels(error, reference, worst)
    else:
        parts = [_decibels(error[part], reference[part], float(error[part].max())) for part in (masked, ~masked)]
        snr, score = map(min, zip(*parts, strict=True))
        actual, reference = actual[~masked], reference[~masked]
    norms = float(actual.dot(actual)) ** 0.5 * float(reference.dot(reference)) ** 0.5
    return Difference(
        max_abs_error=worst,
        mean_abs_error=l1 / len(error),
        mse=float(error.dot(error)) / len(error),
        l1=l1,
        snr_db=snr,
        score_db=score,
        cosine=max(-1.0, min(1.0, float(actual.dot(reference)) / norms)) if norms else 0.0,
    )


def _decibels(error: torch.Tensor, reference: torch.Tensor, worst: float) -> tuple[float, float]:
    """The SNR and the score."""
    if worst == 0:
        return math.inf, math.inf
    if reference.dtype == torch.float64:  # Its largest numbers cannot be squared.
        unit = max(worst, float(reference.abs().max()))
        error, reference, worst = error / unit, reference / unit, worst / unit
    signal, noise = float(reference.dot(reference)), float(error.dot(error))
    snr = _ratio_db(signal, noise) / 2
    if signal == 0 or noise == 0:
        return snr, snr
    scale = _typical_size(reference, math.sqrt(signal / len(reference)))
    worst_element = _ratio_db(scale, worst) + _CREST_DB
    if worst_element < min(snr, _BEYOND_DOUBT_DB):  # That was a bound: a large element may be off by more.
        worst_element = _ratio_db(1.0, float((error / (reference.abs() + scale)).max())) + _CREST_DB
    return snr, min(snr, worst_element)


def _ratio_db(amplitude: float, error: float) -> float:
    if error == 0:
        return math.inf
    return 20 * math.log10(amplitude / error) if amplitude / error > 0 else -math.inf


def _typical_size(reference: torch.Tensor, rms: float) -> float:
    """The median size, so that a few large features, such as a box beside its scores, do not set the scale."""
    step = len(reference) // _ELEMENTS_SAMPLED | 1  # Odd, so that it does not fall in with a row's length.
    sizes = reference[::step].abs()
    sizes = sizes[sizes > 0]
    median = float(sizes.median()) if len(sizes) else rms
    return min(max(median, _SMALLEST_SCALE * rms), rms)


def _masked(reference: torch.Tensor) -> torch.Tensor | None:
    """Which elements are a mask's, if some are and some are not."""
    if not len(reference) or max(abs(float(each)) for each in reference.aminmax()) < _SMALLEST_MASK:
        return None
    sizes = reference.abs()
    exponents = sizes.clamp(min=1).log2().floor().unique()
    upper = exponents[1:]
    starts = upper[(upper - exponents[:-1] > _MASK_GAP_BITS) & (upper >= math.log2(_SMALLEST_MASK))]
    return sizes >= 2.0 ** (float(starts[0]) - 1) if len(starts) else None
