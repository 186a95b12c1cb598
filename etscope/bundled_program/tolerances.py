"""How far an output may be from the expected one."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from etscope.errors import UsageError
from etscope.program.bundle import Bundle
from etscope.support.caller import option
from etscope.tensors.dtypes import BY_NAME


class Tolerance(NamedTuple):
    rtol: float
    atol: float


# Wide enough for kernels that sum in another order. Integers and bools must be equal.
_DEFAULTS = {
    "float64": Tolerance(1e-7, 1e-7),
    "float32": Tolerance(1e-4, 1e-4),
    "float16": Tolerance(1e-2, 1e-2),
    "bfloat16": Tolerance(5e-2, 5e-2),
}
_EXACT = Tolerance(0.0, 0.0)
# A bundle has no field for a tolerance, so a reproducer keeps one among its program's named data.
_STORED_KEY = "etscope.atol"
_STORED = struct.Struct("<d")


def stored_tolerance(atol: float) -> dict[str, memoryview]:
    return {_STORED_KEY: memoryview(_STORED.pack(atol))}


@dataclass(frozen=True, kw_only=True)
class Tolerances:
    rtol: float | None = None
    atol: float | None = None
    special: Mapping[str | int, tuple[float, float]] = field(default_factory=dict)

    def of(self, method: str, output: int, dtype: str) -> Tolerance:
        """The narrowest key that fits wins."""
        special = {str(key): value for key, value in self.special.items()}
        for key in (f"{method}:{output}", str(output), dtype):
            if key in special:
                return Tolerance(*special[key])
        default = _DEFAULTS.get(dtype, _EXACT)
        return Tolerance(
            rtol=default.rtol if self.rtol is None else self.rtol,
            atol=default.atol if self.atol is None else self.atol,
        )

    def or_those_stored(self, named_data: Mapping[str, memoryview]) -> "Tolerances":
        stored = named_data.get(_STORED_KEY)
        if stored is None or len(stored) != _STORED.size or self.rtol is not None or self.atol is not None:
            return self
        return replace(self, rtol=0.0, atol=_STORED.unpack(stored)[0])

    def check(self, bundle: Bundle) -> None:
        valid = set(BY_NAME)
        for suite in bundle.suites:
            outputs = max((len(case.expected_outputs) for case in suite.test_cases), default=0)
            valid |= {key for index in range(outputs) for key in (f"{suite.method_name}:{index}", str(index))}
        if unknown := {str(key) for key in self.special} - valid:
            cause = f"{min(unknown)} is no dtype or output of {bundle.name}"
            raise UsageError(option("tolerances"), cause, "Name one like float16, 0 or forward:0.")
        numbers = [self.rtol or 0, self.atol or 0, *(limit for pair in self.special.values() for limit in pair)]
        if not all(0 <= number < math.inf for number in numbers):
            raise UsageError(option("tolerances"), "a tolerance is negative or not finite", "Give 0 or more.")
