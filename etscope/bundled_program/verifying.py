"""Run a bundle's cases, and compare the outputs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from etscope.bundled_program.result import Verification
from etscope.errors import UsageError
from etscope.files.blob import Source, open_blob
from etscope.program.bundle import Bundle
from etscope.runtime.signature import flatten
from etscope.support import progress
from etscope.support.frames import FLAG, REAL, TEXT, make_table, with_notes
from etscope.targets.session import RunSettings, Session
from etscope.tensors.dtypes import BY_NAME

# (rtol, atol), wide enough for kernels that sum in another order. Integers and bools must be equal.
DEFAULTS = {"float64": (1e-7, 1e-7), "float32": (1e-4, 1e-4), "float16": (1e-2, 1e-2), "bfloat16": (5e-2, 5e-2)}
_COLUMNS = {
    "method": TEXT,
    "case": "int64",
    "output": "int64",
    "passed": FLAG,
    "max_abs_error": REAL,
    "mismatched": REAL,
}
_COLUMNS |= {
    "worst_index": TEXT,
    "expected": REAL,
    "actual": REAL,
    "rtol": REAL,
    "atol": REAL,
    "passing_atol": REAL,
    "problem": TEXT,
}


@dataclass
class Tolerances:
    rtol: float | None
    atol: float | None
    special: Mapping[str | int, tuple[float, float]]

    def of(self, method: str, output: int, dtype: str) -> tuple[float, float]:
        special = {str(key): value for key, value in self.special.items()}
        rtol, atol = DEFAULTS.get(dtype, (0.0, 0.0))
        general = rtol if self.rtol is None else self.rtol, atol if self.atol is None else self.atol
        return next((special[key] for key in (f"{method}:{output}", str(output), dtype) if key in special), general)

    def check(self, bundle: Bundle) -> None:
        outputs = {
            (suite.method_name, index)
            for suite in bundle.suites
            for case in suite.test_cases
            for index in range(len(case.expected_outputs))
        }
        valid = {key for method, index in outputs for key in (f"{method}:{index}", str(index))} | BY_NAME.keys()
        if unknown := {str(key) for key in self.special} - valid:
            raise UsageError(
                "--tolerance",
                f"{min(unknown)} is no dtype or output of {bundle.name}",
                "Name one like float16, 0 or forward:0.",
            )
        numbers = [self.rtol or 0, self.atol or 0, *(each for pair in self.special.values() for each in pair)]
        if not all(0 <= number < math.inf for number in numbers):
            raise UsageError("--tolerance", "a tolerance is negative or not finite", "Give 0 or more.")


def run_cases(
    bundle: Bundle, runtime: str, data: Source | None, tolerances: Tolerances, reset_state: bool
) -> Verification:
    cases = [
        (suite.method_name, number, case) for suite in bundle.suites for number, case in enumerate(suite.test_cases)
    ]
    if not any(case.expected_outputs for _, _, case in cases):
        cause = "its cases have no expected outputs" if cases else "it has no test cases"
        raise UsageError(bundle.name, f"{cause}, so there is nothing to verify", "Build it again with some.")
    tolerances.check(bundle)
    session = Session(bundle._program, None if data is None else open_blob(data), RunSettings(runtime), trace=False)
    rows, notes = [], [f"Run on the {runtime} runtime."]
    for method, number, case in progress.track(cases, "Verifying"):
        if reset_state or number == 0:
            session.unload(method)
        outputs, expected = session.call(method, case.inputs), flatten(case.expected_outputs)
        if not expected:
            notes.append(f"Case {number} of {method} ran, and has no expected outputs.")
        for index, wanted in enumerate(expected):
            if len(outputs) != len(expected):
                outcome: dict[str, Any] = {
                    "passed": False,
                    "problem": f"{len(expected)} outputs were expected, and there are {len(outputs)}",
                }
            else:
                dtype = str(torch.as_tensor(wanted).dtype).removeprefix("torch.")
                outcome = _compare(outputs[index], wanted, *tolerances.of(method, index, dtype))
            rows.append({"method": method, "case": number, "output": index} | outcome)
    return Verification(
        with_notes(
            make_table(rows, _COLUMNS), notes, verdict="passed" if all(row["passed"] for row in rows) else "failed"
        )
    )


def _compare(actual: Any, expected: Any, rtol: float, atol: float) -> dict[str, Any]:
    row: dict[str, Any] = {"rtol": rtol, "atol": atol}
    if (
        type(actual) is not type(expected)
        or getattr(actual, "dtype", None) != getattr(expected, "dtype", None)
        or np.shape(actual) != np.shape(expected)
    ):
        kinds = [
            f"{each.dtype}{list(each.shape)}".removeprefix("torch.")
            if isinstance(each, torch.Tensor)
            else type(each).__name__
            for each in (expected, actual)
        ]
        return row | {"passed": False, "problem": f"a {kinds[0]} was expected, and it is a {kinds[1]}"}
    a, b = (
        torch.as_tensor(each, dtype=torch.float64 if isinstance(each, float) else None) for each in (actual, expected)
    )
    a, b = (torch.view_as_real(each) if each.is_complex() else each for each in (a, b))
    same = (a == b) | (a.isnan() & b.isnan())
    if same.all():
        return row | {"passed": True, "max_abs_error": 0.0, "mismatched": 0.0}
    # Integers that differ are at least 1 apart, even where float64 cannot tell.
    error = (
        (a.double() - b.double())
        .abs()
        .nan_to_num(math.inf, math.inf)
        .clamp(min=0 if a.is_floating_point() else 1)
        .masked_fill(same, 0)
    )
    needed = error - rtol * b.double().abs().nan_to_num(0, 0)
    wrong = needed > atol
    row |= {"passed": not wrong.any(), "max_abs_error": float(error.max()), "mismatched": float(wrong.double().mean())}
    if wrong.any():
        worst = tuple(int(each) for each in torch.unravel_index(needed.argmax(), needed.shape))
        row |= {"worst_index": str(list(worst)), "expected": float(b[worst]), "actual": float(a[worst])}
        row |= (
            {"passing_atol": _rounded_up(float(needed.max()))}
            if needed.max() < math.inf
            else {"problem": "NaN or infinity on one side only"}
        )
    return row


def _rounded_up(value: float) -> float:
    """To three digits, so that the figure passes as it is printed."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return float(f"{(math.floor(value / unit) + 1) * unit:.3g}")
