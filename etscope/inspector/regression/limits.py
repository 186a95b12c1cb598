"""How large a change must be to count."""

import math
from dataclasses import dataclass

from etscope.errors import UsageError
from etscope.support.caller import Default, option

DEFAULT_TIME_LIMIT = 120.0  # Seconds, for paired runs.
FIX_TIME_LIMIT = 30.0  # `fix` may need several comparisons.


@dataclass(frozen=True)
class ChangeLimits:
    threshold: float = Default(0.05)  # The least change in a method's total that matters.
    layer_threshold: float = Default(0.15)  # The same for a layer.
    min_share: float = Default(0.007)  # The least part of the total that a layer's change must be.
    noise: float = Default(0.35)  # How far two processes running the same program may differ throughout.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise UsageError(option(name), f"{value} is not a fraction", "Give one such as 0.05 for 5%.")

    def notes(self) -> list[str]:
        """Note each limit that was probably meant as a percentage."""
        return [
            f"{option(name)} is a fraction, so {value:g} means {value:.0%}; for {value:g}% give {value / 100:g}."
            for name, value in vars(self).items()
            if value >= 1
        ]
