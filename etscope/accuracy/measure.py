"""How far a tensor is from its reference. NaN and infinity count as equal only to the same in the same place."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from etscope.accuracy.parts import parts_of, unmasked
from etscope.tensors.data import TensorData

# In sound noise the worst element is up to about six times the root mean square.
_CREST_DB = 20.0
_ELEMENTS_SAMPLED = 2048
_SMALLEST_SCALE = 0.01  # Of the root mean square. Kernels err by about the same amount on elements near zero.
_BEYOND_DOUBT_DB = 100.0  # Above every level, so the worst element need not be looked for.
_FLOAT32_POWERS = 1e-20, 1e30  # Sums of squares that float32 holds with room to spare.


@dataclass(frozen=True, kw_only=True)
class Difference:
    max_abs_error: float = 0.0
    mean_abs_error: float = 0.0
    mse: float = 0.0
    l1: float = 0.0
    snr_db: float = math.inf  # Of the worst part that has a scale of its own.
    # What is judged: the SNR, or less if a few elements are wrong, which the SNR of a large tensor hides.
    score_db: float = math.inf
    cosine: float = 1.0
    wrong_share: float | None = None  # Of integers or booleans. They have no near misses, so one ruins the score.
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


def as_array(value: Any) -> np.ndarray:
    """Convert a torch tensor, TensorData, array or number. A complex element becomes two along a new last axis."""
    if isinstance(value, TensorData):
        value = value.numpy()
    elif hasattr(value, "detach"):
        is_narrow = value.is_floating_point() and value.element_size() < 4  # numpy lacks bfloat16 and float8.
        value = (value.float() if is_narrow else value).numpy(force=True)
    array = np.asarray(value)
    return np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array


def compare(actual: Any, reference: Any) -> Difference:
    actual, reference = as_array(actual), as_array(reference)
    if actual.shape != reference.shape:
        return INCOMPARABLE
    if not reference.size:
        return Difference()
    if reference.dtype.kind != "f" and np.array_equal(actual, reference):  # As doubles, a mask is eight times as large.
        return Difference(wrong_share=0.0)
    with np.errstate(all="ignore"):
        difference = _compare_numbers(actual, reference)
    if reference.dtype.kind == "f":
        return difference
    wrong_share = float(np.mean(actual != reference))
    return replace(difference, wrong_share=wrong_share, score_db=-math.inf if wrong_share else math.inf)


def snr_db(actual: Any, reference: Any) -> float:
    return compare(actual, reference).snr_db


def whole_snr_db(actual: Any, reference: Any) -> float:
    """Measure all parts together. Use it only to describe an inner tensor, whose small parts may not matter."""
    signal, noise = root_mean_square(reference), math.sqrt(compare(actual, reference).mse)
    return _ratio_db(signal, noise)


def worst_score(outputs: Iterable[Any], references: Iterable[Any]) -> float:
    pairs = zip(outputs, references, strict=True)
    return min((compare(actual, reference).score_db for actual, reference in pairs), default=math.inf)


def root_mean_square(value: Any) -> float:
    """Leave out masks and elements that are not finite."""
    values = as_array(value).astype(np.float64).reshape(-1)
    values = unmasked(values[np.isfinite(values)])
    return math.sqrt(_power(values) / len(values)) if len(values) else 0.0


def _power(values: np.ndarray) -> float:
    return float(np.vdot(values, values))


def _compare_numbers(actual: np.ndarray, reference: np.ndarray) -> Difference:
    pair = actual, reference
    if all(array.dtype.kind in "fb" and array.itemsize <= 4 for array in pair):
        actual, reference = (np.asarray(array, np.float32, order="C") for array in pair)
        low, high = _FLOAT32_POWERS
        if all(low < _power(array) < high or not array.any() for array in (actual, reference)):
            return _compare_finite(actual, reference)
    actual, reference = (np.asarray(array, np.float64, order="C") for array in pair)
    actual_finite, reference_finite = np.isfinite(actual), np.isfinite(reference)
    agree = (actual_finite & reference_finite) | (actual == reference) | (np.isnan(actual) & np.isnan(reference))
    difference = INCOMPARABLE
    if agree.all():
        difference = _compare_finite(np.where(actual_finite, actual, 0), np.where(actual_finite, reference, 0))
    return replace(difference, non_finite=not actual_finite.all(), reference_non_finite=not reference_finite.all())


def _compare_finite(actual: np.ndarray, reference: np.ndarray) -> Difference:
    error = (actual - reference).reshape(-1)
    np.abs(error, out=error)
    l1, worst = float(error.sum()), float(error.max())
    if worst == 0:
        return Difference()
    parts = parts_of(reference)
    actual, reference = actual.reshape(-1), reference.reshape(-1)
    snr, score = map(min, zip(*(_decibels(error[part], reference[part]) for part in parts), strict=True))
    actual, reference = actual[parts[0]], reference[parts[0]]
    norms = math.sqrt(_power(actual)) * math.sqrt(_power(reference))
    return Difference(
        max_abs_error=worst,
        mean_abs_error=l1 / len(error),
        mse=_power(error) / len(error),
        l1=l1,
        snr_db=snr,
        score_db=score,
        cosine=max(-1.0, min(1.0, float(np.vdot(actual, reference)) / norms)) if norms else 0.0,
    )


def _decibels(error: np.ndarray, reference: np.ndarray) -> tuple[float, float]:
    """Return the SNR and the score."""
    worst = float(error.max())
    if worst == 0:
        return math.inf, math.inf
    if reference.dtype == np.float64:  # Its largest numbers cannot be squared.
        unit = max(worst, float(np.abs(reference).max()))
        error, reference, worst = error / unit, reference / unit, worst / unit
    signal, noise = _power(reference), _power(error)
    snr = _ratio_db(signal, noise) / 2
    if signal == 0 or noise == 0:
        return snr, snr
    scale = _typical_size(reference, math.sqrt(signal / len(reference)))
    worst_element = _ratio_db(scale, worst) + _CREST_DB
    if worst_element < min(snr, _BEYOND_DOUBT_DB):  # That was a bound: a large element may be off by more.
        worst_element = _ratio_db(1.0, float((error / (np.abs(reference) + scale)).max())) + _CREST_DB
    return snr, min(snr, worst_element)


def _ratio_db(amplitude: float, error: float) -> float:
    if error == 0:
        return math.inf
    return 20 * math.log10(amplitude / error) if amplitude / error > 0 else -math.inf


def _typical_size(reference: np.ndarray, rms: float) -> float:
    """Return the median size, so that a few large features do not set the scale."""
    step = len(reference) // _ELEMENTS_SAMPLED | 1  # Odd, so that it does not fall in with a row's length.
    sizes = np.sort(np.abs(reference[::step]))
    sizes = sizes[sizes > 0]
    median = float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else rms
    return min(max(median, _SMALLEST_SCALE * rms), rms)
