"""Search for plans. The solver takes noises to add up, so each plan that it gives is then simulated whole."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from etscope.experiments.tune.accuracy import Accuracy, Floor, decibels
from etscope.experiments.tune.costs import PlanCostModel
from etscope.experiments.tune.plans import Choices
from etscope.experiments.tune.samples import TuningInputs
from etscope.experiments.tune.simulation import Simulation
from etscope.support import progress

_LOWEST_DB, _HIGHEST_DB = -20.0, 100.0
_FINEST_DB = 0.2


@dataclass(frozen=True, kw_only=True)
class PredictedPlan:
    choices: Choices
    time: float
    bytes: int
    accuracy: Accuracy  # On the calibration inputs, unless it comes from `on_held_out`.


class PrecisionPlanner:
    def __init__(
        self, simulation: Simulation, samples: TuningInputs, costs: PlanCostModel, floor: Floor, minimize: str
    ) -> None:
        self._simulation = simulation
        self._samples = samples
        self._numbers = samples.calibration
        self._calls = [samples.calls[number] for number in self._numbers]
        self._costs = costs
        self._floor = floor
        self._minimize = minimize
        self._expected = [simulation.outputs(call, frozenset()) for call in self._calls]
        self._harms = simulation.harms(self._calls, sorted(costs.time))
        self.predicted: dict[Choices, PredictedPlan] = {}

    def cost(self, plan: PredictedPlan) -> float:
        return plan.time if self._minimize == "time" else plan.bytes

    def best(self, least_db: float = -math.inf) -> PredictedPlan | None:
        """Return the cheapest plan that meets the floor in simulation, and has at least this SNR there."""
        low = max(self._summed_db(self._solve(_LOWEST_DB)), _LOWEST_DB)
        high = _HIGHEST_DB
        with progress.working("Simulating plans"):
            if not self._passes(self.predict(self._solve(_LOWEST_DB)), least_db):
                while high - low > _FINEST_DB:
                    level = (low + high) / 2
                    passes = self._passes(self.predict(self._solve(level)), least_db)
                    low, high = (low, level) if passes else (level, high)
        passing = [plan for plan in self.predicted.values() if self._passes(plan, least_db)]
        return min(passing, key=self.cost, default=None)

    def rivals(self, best: PredictedPlan) -> Iterator[PredictedPlan]:
        """Yield plans as accurate that do without one of its precisions, in case that one's time was misjudged."""
        for unwanted in sorted({precision for _, precision in best.choices if not precision.endswith("table")}):
            rival = self.predict(self._solve(self._summed_db(best.choices), without=unwanted))
            if self._floor.is_met(rival.accuracy):
                yield rival

    def predict(self, choices: Choices) -> PredictedPlan:
        if choices not in self.predicted:
            outputs = [self._simulation.outputs(call, choices) for call in self._calls]
            self.predicted[choices] = PredictedPlan(
                choices=choices,
                time=self._costs.time_of(choices),
                bytes=self._costs.bytes_of(choices),
                accuracy=self._floor.measure(outputs, self._expected, self._numbers),
            )
        return self.predicted[choices]

    def on_held_out(self, plan: PredictedPlan) -> PredictedPlan:
        """Simulate a plan on the held-out inputs, since the search favours plans that suit the calibration inputs."""
        numbers = self._samples.held_out
        outputs, expected = (
            [self._simulation.outputs(self._samples.calls[number], choices) for number in numbers]
            for choices in (plan.choices, frozenset())
        )
        return replace(plan, accuracy=self._floor.measure(outputs, expected, numbers))

    def _solve(self, level_db: float, without: str | None = None) -> Choices:
        harms = {choice: harm for choice, harm in self._harms.items() if choice[1] != without}
        return self._costs.solve(harms, 10 ** (-min(level_db, _HIGHEST_DB) / 10), self._minimize)

    def _summed_db(self, choices: Choices) -> float:
        return decibels(sum(self._harms[choice] for choice in choices))

    def _passes(self, plan: PredictedPlan, least_db: float) -> bool:
        return self._floor.is_met(plan.accuracy) and plan.accuracy.snr_db >= least_db
