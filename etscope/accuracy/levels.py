"""How much error each number format explains."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from etscope.errors import UsageError
from etscope.support.caller import option
from etscope.support.results import Word


class Precision(Word):
    """The members go from the finest to the coarsest."""

    FLOAT = "float"
    HALF = "half"
    BFLOAT16 = "bfloat16"
    QUANTIZED = "quantized"


@dataclass(frozen=True, kw_only=True)
class Levels:
    """The scores that a number format must reach, in decibels."""

    one_op: float  # An op at this level or above passes. Sound kernels reach about 100, 55, 35 and 25.
    stretch: float  # The same for an output or a whole delegate. Lower ones pass only if rounding explains them.
    same_program: float  # The same for the device against the same program on the reference runtime.
    floor: float  # Below this nothing passes: an error that rounding explains is then uncertain.
    suspect: float  # An op that passes below this, for no reason that rounding gives, gets a note.


LEVELS = {
    Precision.FLOAT: Levels(one_op=70.0, stretch=70.0, same_program=85.0, floor=40.0, suspect=95.0),
    Precision.HALF: Levels(one_op=35.0, stretch=52.0, same_program=52.0, floor=25.0, suspect=50.0),
    Precision.BFLOAT16: Levels(one_op=20.0, stretch=36.0, same_program=36.0, floor=15.0, suspect=32.0),
    Precision.QUANTIZED: Levels(one_op=15.0, stretch=45.0, same_program=45.0, floor=15.0, suspect=15.0),
}


class Thresholds:
    """The caller's thresholds. They replace the levels and the allowance for rounding, not the worst-element rule."""

    def __init__(self, given: float | Mapping[str, float] | None = None) -> None:
        if given is None:
            given = {}
        self._given = dict(given) if isinstance(given, Mapping) else {str(precision): given for precision in Precision}
        for name, value in self._given.items():
            if name not in list(Precision) or not isinstance(value, int | float) or math.isnan(value):
                remedy = f"Give decibels, alone or for one of {', '.join(Precision)}."
                raise UsageError(option("min_snr_db"), f"{name}={value} is not a threshold", remedy)

    def given(self, precision: Precision) -> float | None:
        return self._given.get(precision.value)

    def for_one_op(self, precision: Precision) -> float:
        return self._given.get(precision.value, LEVELS[precision].one_op)


def precision_of(dtypes: Iterable[str], is_quantized: bool) -> Precision:
    names = set(dtypes)
    if is_quantized or any(name.startswith("float8") for name in names):
        return Precision.QUANTIZED
    if "bfloat16" in names:
        return Precision.BFLOAT16
    return Precision.HALF if "float16" in names else Precision.FLOAT


def coarsest(precisions: Iterable[Precision | None]) -> Precision:
    return max(filter(None, precisions), key=list(Precision).index, default=Precision.FLOAT)
