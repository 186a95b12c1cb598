"""Predict any plan's time and size from the uniform exports, and solve for the cheapest one within a given noise."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import lil_array

from etscope.experiments.tune.plans import STATIC, Choice, Choices
from etscope.files.streams import STDOUT, captured

if TYPE_CHECKING:
    from etscope.experiments.tune.measuring import Measured
    from etscope.experiments.tune.simulation import Boundary

_SHRUNK = 0.8  # A layer whose weights kept more of their size than this was not quantized, whatever the plan said.
_TIE_BREAK = 0.01  # The weight of size when time is minimized, and the other way round.


@dataclass(frozen=True, kw_only=True)
class Costs:
    """Each option's time and bytes are what it adds to the float program's, and so mostly negative."""

    base_time: float
    base_bytes: int
    time: Mapping[Choice, float]
    bytes: Mapping[Choice, float]
    boundaries: Sequence["Boundary"]
    time_per_element: float  # Of converting to or from static int8.

    def time_of(self, choices: Choices) -> float:
        converting = self.time_per_element * _converted(self.boundaries, choices)
        return self.base_time + sum(self.time[each] for each in choices) + converting

    def bytes_of(self, choices: Choices) -> int:
        return round(self.base_bytes + sum(self.bytes[each] for each in choices))

    def solve(self, harms: Mapping[Choice, float], most_noise: float, minimize: str) -> Choices:
        """Among the options in `harms`, whose noises are taken to add up."""
        options = [each for each, harm in harms.items() if harm <= most_noise]
        if not options:
            return frozenset()
        per_time = (1 if minimize == "time" else _TIE_BREAK) / self.base_time
        per_byte = (1 if minimize == "size" else _TIE_BREAK) / self.base_bytes
        # A variable for each option, and then one for each boundary: whether its value is converted.
        objective = [per_time * self.time[each] + per_byte * self.bytes[each] for each in options]
        objective += [per_time * self.time_per_element * each.elements for each in self.boundaries]
        # A row is a constraint: its coefficients by variable, and the most that their sum may be. First, the noise.
        rows = [({column: harms[each] / most_noise for column, each in enumerate(options)}, 1)]
        for layer in {layer for layer, _ in options}:  # A layer takes one precision at most.
            rows.append(({column: 1 for column, (own, _) in enumerate(options) if own == layer}, 1))
        static: dict[str | None, int] = {each[0]: column for column, each in enumerate(options) if each[1] == STATIC}
        # A value is converted if one of its layers is static and another is not.
        for column, boundary in enumerate(self.boundaries, len(options)):
            for first, second in permutations(boundary.layers, 2):
                if first in static:
                    rows.append(
                        ({static[first]: 1, column: -1} | ({static[second]: -1} if second in static else {}), 0)
                    )
        matrix = lil_array((len(rows), len(objective)))
        for number, (row, _) in enumerate(rows):
            matrix[number, list(row)] = list(row.values())
        with captured(STDOUT):  # HiGHS prints even when told not to.
            solution = milp(
                np.array(objective) * 1e4,  # The solver's tolerances are absolute.
                constraints=LinearConstraint(matrix.tocsr(), ub=[most for _, most in rows]),
                integrality=np.arange(len(objective)) < len(options),
                bounds=Bounds(0, 1),
            )
        return frozenset(each for each, taken in zip(options, solution.x, strict=False) if taken > 0.5)


def really_quantized(base: "Measured", uniform: "Measured") -> Choices:
    """The choices of a uniform export that took effect, as the size of their layers' weights shows.

    A table of fixed positions may be gone altogether, since quantizing it folds its lookup.
    """
    return frozenset(
        (layer, precision)
        for layer, precision in uniform.plan.choices
        if uniform.layer_bytes[layer] < _SHRUNK * base.layer_bytes[layer]
        and (uniform.layer_bytes[layer] or precision.endswith("table"))
    )


def fit_costs(base: "Measured", uniforms: Sequence["Measured"], boundaries: Sequence["Boundary"]) -> Costs:
    time: dict[Choice, float] = {}
    size: dict[Choice, float] = {}
    time_per_element = 0.0
    for uniform in uniforms:
        options = really_quantized(base, uniform)
        converting = 0.0
        if elements := _converted(boundaries, options):
            converting = uniform.conversion_share * uniform.time
            time_per_element = converting / elements
        gained = uniform.time - converting - base.time
        time = _changes(options, base, uniform, lambda each, name: each.layer_share[name] * each.time, gained) | time
        size = (
            _changes(options, base, uniform, lambda each, name: each.layer_bytes[name], uniform.bytes - base.bytes)
            | size
        )
    return Costs(
        base_time=base.time,
        base_bytes=base.bytes,
        time=time,
        bytes=size,
        boundaries=boundaries,
        time_per_element=time_per_element,
    )


def _changes(
    options: Collection[Choice], base: "Measured", new: "Measured", of: Callable[["Measured", str], float], whole: float
) -> dict[Choice, float]:
    """Each layer's own. What else changed is shared out by the layers' float cost, so that they add up to `whole`."""
    own = {each: of(new, each[0]) - of(base, each[0]) for each in options}
    rest = (whole - sum(own.values())) / (sum(of(base, layer) for layer, _ in options) or 1)
    return {each: change + rest * of(base, each[0]) for each, change in own.items()}


def _converted(boundaries: Sequence["Boundary"], choices: Choices) -> int:
    static = {layer for layer, precision in choices if precision == STATIC}
    return sum(each.elements for each in boundaries if each.layers & static and each.layers - static)
