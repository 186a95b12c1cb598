"""Compare one output with the expected one."""

import math
from dataclasses import replace
from typing import Any

import torch

from etscope.bundled_program.result import OutputCheck
from etscope.bundled_program.tolerances import Tolerance

_DIGITS_SHOWN = 3


def compare_output(row: OutputCheck, actual: Any, expected: Any, tolerance: Tolerance) -> OutputCheck:
    """Return `row`, which says which output this is, with the outcome filled in."""
    row = replace(row, rtol=tolerance.rtol, atol=tolerance.atol)
    if _kind_of(actual) != _kind_of(expected):
        problem = f"a {_kind_of(expected)} was expected, and it is a {_kind_of(actual)}"
        return replace(row, passed=False, problem=problem)
    actual, expected = _as_real(actual), _as_real(expected)
    same = (actual == expected) | (actual.isnan() & expected.isnan())
    if same.all():
        return replace(row, passed=True, max_abs_error=0.0, mismatched=0.0)

    error = (actual.double() - expected.double()).abs().nan_to_num(math.inf, math.inf)
    if not actual.is_floating_point():  # Integers that differ are at least 1 apart, even where float64 cannot tell.
        error = error.clamp(min=1)
    error = error.masked_fill(same, 0)
    needed_atol = error - tolerance.rtol * expected.double().abs().nan_to_num(0, 0)
    wrong = needed_atol > tolerance.atol
    row = replace(
        row, passed=not wrong.any(), max_abs_error=float(error.max()), mismatched=float(wrong.double().mean())
    )
    if row.passed:
        return row

    worst = tuple(int(index) for index in torch.unravel_index(needed_atol.argmax(), needed_atol.shape))
    row = replace(row, worst_index=str(list(worst)), expected=float(expected[worst]), actual=float(actual[worst]))
    if needed_atol[worst] == math.inf:
        return replace(row, problem="NaN or infinity on one side only")
    return replace(row, passing_atol=_rounded_up(float(needed_atol[worst])))


def dtype_name(value: Any) -> str:
    return str(torch.as_tensor(value).dtype).removeprefix("torch.")


def _kind_of(value: Any) -> str:
    return f"{dtype_name(value)}{list(value.shape)}" if isinstance(value, torch.Tensor) else type(value).__name__


def _as_real(value: Any) -> torch.Tensor:
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


def _rounded_up(value: float) -> float:
    """Round up, so that the figure passes as it is printed."""
    last_digit = 10.0 ** (math.floor(math.log10(value)) - _DIGITS_SHOWN + 1)
    return float(f"{(math.floor(value / last_digit) + 1) * last_digit:.{_DIGITS_SHOWN}g}")
