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
    from etscope.experiments.tune.measuring import MeasuredPlan
    from etscope.experiments.tune.simulation import Boundary

_SHRUNK = 0.8  # A layer whose weights kept more of their size than this was not quantized, whatever the plan said.
_TIE_BREAK = 0.01  # The weight of size when time is minimized, and the other way round.


@dataclass(frozen=True, kw_only=True)
class PlanCostModel:
    """A model of any plan's cost. A choice's time and bytes are added to the float program's, so most are negative."""

    base_time: float
    base_bytes: int
    time: Mapping[Choice, float]
    bytes: Mapping[Choice, float]
    boundaries: Sequence["Boundary"]
    time_per_element: float  # Of converting to or from static int8.

    def time_of(self, choices: Choices) -> float:
        converting = self.time_per_element * _converted(self.boundaries, choices)
        return self.base_time + sum(self.time[choice] for choice in choices) + converting

    def bytes_of(self, choices: Choices) -> int:
        return round(self.base_bytes + sum(self.bytes[choice] for choice in choices))

    def solve(self, harms: Mapping[Choice, float], most_noise: float, minimize: str) -> Choices:
        """Choose the cheapest options among those in `harms`, whose noises are taken to add up."""
        options = [choice for choice, harm in harms.items() if harm <= most_noise]
        if not options:
            return frozenset()
        per_time = (1 if minimize == "time" else _TIE_BREAK) / self.base_time
        per_byte = (1 if minimize == "size" else _TIE_BREAK) / self.base_bytes
        # A variable for each option, and then one for each boundary: whether its value is converted.
        objective = [per_time * self.time[choice] + per_byte * self.bytes[choice] for choice in options]
        objective += [per_time * self.time_per_element * boundary.elements for boundary in self.boundaries]
        # A row is a constraint: its coefficients by variable, and the most that their sum may be. First, the noise.
        rows = [({column: harms[choice] / most_noise for column, choice in enumerate(options)}, 1)]
        for layer in {layer for layer, _ in options}:  # A layer takes one precision at most.
            rows.append(({column: 1 for column, (name, _) in enumerate(options) if name == layer}, 1))
        static: dict[str | None, int] = {
            name: column for column, (name, precision) in enumerate(options) if precision == STATIC
        }
        # A value is converted if one of its layers is static and another is not.
        for column, boundary in enumerate(self.boundaries, len(options)):
            for first, second in permutations(boundary.layers, 2):
                if first in static:
                    second_term = {static[second]: -1} if second in static else {}
                    rows.append(({static[first]: 1, column: -1, **second_term}, 0))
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
        return frozenset(choice for choice, taken in zip(options, solution.x, strict=False) if taken > 0.5)


def really_quantized(base: "MeasuredPlan", uniform: "MeasuredPlan") -> Choices:
    """Return the choices of a uniform export that took effect, as the size of their layers' weights shows.

    A table of fixed positions may be gone altogether, since quantizing it folds its lookup.
    """
    return frozenset(
        (layer, precision)
        for layer, precision in uniform.plan.choices
        if uniform.layer_bytes[layer] < _SHRUNK * base.layer_bytes[layer]
        and (uniform.layer_bytes[layer] or precision.endswith("table"))
    )


def fit_costs(
    base: "MeasuredPlan", uniforms: Sequence["MeasuredPlan"], boundaries: Sequence["Boundary"]
) -> PlanCostModel:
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
        time = _changes(options, base, uniform, lambda run, name: run.layer_share[name] * run.time, gained) | time
        grown = uniform.bytes - base.bytes
        size = _changes(options, base, uniform, lambda run, name: run.layer_bytes[name], grown) | size
    return PlanCostModel(
        base_time=base.time,
        base_bytes=base.bytes,
        time=time,
        bytes=size,
        boundaries=boundaries,
        time_per_element=time_per_element,
    )


def _changes(
    options: Collection[Choice],
    base: "MeasuredPlan",
    new: "MeasuredPlan",
    of: Callable[["MeasuredPlan", str], float],
    whole: float,
) -> dict[Choice, float]:
    """Return each layer's change in cost. The rest of `whole` is shared out by the layers' float cost."""
    changes = {choice: of(new, choice[0]) - of(base, choice[0]) for choice in options}
    rest = (whole - sum(changes.values())) / (sum(of(base, layer) for layer, _ in options) or 1)
    return {choice: change + rest * of(base, choice[0]) for choice, change in changes.items()}


def _converted(boundaries: Sequence["Boundary"], choices: Choices) -> int:
    static = {layer for layer, precision in choices if precision == STATIC}
    return sum(boundary.elements for boundary in boundaries if boundary.layers & static and boundary.layers - static)
