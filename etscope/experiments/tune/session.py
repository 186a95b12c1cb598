"""One tuning: the float program, its layout, the uniform exports, and then the plans that these predict to be best."""

import math
from collections.abc import Iterator
from dataclasses import replace

from etscope.errors import ExecutionError, ExportError
from etscope.experiments.tune.accuracy import Floor
from etscope.experiments.tune.costs import fit_costs, really_quantized
from etscope.experiments.tune.measuring import MeasuredPlan, PlanMeasurer
from etscope.experiments.tune.planning import PrecisionPlanner, PredictedPlan
from etscope.experiments.tune.plans import STATIC, UNIFORM, Choices, PrecisionPlan
from etscope.experiments.tune.result import Candidate
from etscope.experiments.tune.samples import TuningInputs

MOST_EXPORTS = 8
_WORTH_AN_EXPORT = 0.02  # The least part of the time or size that an option or a precision must bear on.
_CLOSE = 1.1  # Times within this factor may be in the wrong order.
_RETRY_DB = 0.5  # Beyond what a plan missed the floor by.
_RETRY_FOR_SCORE_DB = 3.0
_SHOWN_APART_DB = 3.0
_MOST_SHOWN = 5  # Of the plans that were only simulated.


class TuningSession:
    def __init__(self, bench: PlanMeasurer, samples: TuningInputs, floor: Floor, minimize: str) -> None:
        self._bench = bench
        self._samples = samples
        self._floor = floor
        self._minimize = minimize
        self._measured: list[MeasuredPlan] = []
        self._forecasts: dict[str, PredictedPlan] = {}
        self._simulated: list[PredictedPlan] = []
        self._really_quantized: dict[str, Choices] = {}
        self._base_plan = PrecisionPlan()
        self.notes: list[str] = []

    def run(self) -> MeasuredPlan | None:
        """Return the chosen program, if any meets the floor."""
        base = self._bench.measure("float", PrecisionPlan())
        self._measured.append(base)
        if not self._floor.is_met(base.accuracy):
            self.notes.append("Even the float program misses the floor, so nothing was quantized.")
            return None
        base = self._with_best_layout(base)
        self._base_plan = base.plan
        if uniforms := list(self._uniforms(base)):
            costs = fit_costs(base, uniforms, list(self._bench.simulation.boundaries()))
            planner = PrecisionPlanner(self._bench.simulation, self._samples, costs, self._floor, self._minimize)
            self._really_quantized = {export.name: really_quantized(base, export) for export in (*uniforms, base)}
            known = {self._really_quantized[export.name]: export for export in (*uniforms, base)}
            self._try_plans(planner, known)
            others = [plan for choices, plan in planner.predicted.items() if choices not in known]
            shown = map(planner.on_held_out, self._worth_showing(others))
            self._simulated = sorted(shown, key=lambda plan: plan.accuracy.snr_db)
        return self._choose()

    def candidates(self, chosen: MeasuredPlan | None) -> list[Candidate]:
        layers = len(self._bench.simulation.layers)
        rows = []
        for measured in self._measured:
            forecast = self._forecasts.get(measured.name)
            row = self._row(measured.name, measured, self.as_it_came_out(measured).in_words(layers), forecast)
            rows.append(replace(row, measured=True, chosen=measured is chosen))
        for number, plan in enumerate(self._simulated, len(self._forecasts) + 1):
            words = replace(self._base_plan, choices=plan.choices).in_words(layers)
            rows.append(self._row(f"plan {number}", plan, words, plan))
        return rows

    def as_it_came_out(self, measured: MeasuredPlan) -> PrecisionPlan:
        """Return the plan that took effect. A uniform plan asks for every layer, and the quantizer passes over some."""
        return replace(measured.plan, choices=self._really_quantized.get(measured.name, measured.plan.choices))

    def _row(
        self, name: str, facts: MeasuredPlan | PredictedPlan, layers: str, forecast: PredictedPlan | None
    ) -> Candidate:
        return Candidate(
            candidate=name,
            time=facts.time,
            bytes=facts.bytes,
            snr_db=facts.accuracy.snr_db,
            score=facts.accuracy.score,
            worst_input=facts.accuracy.worst_input,
            meets_floor=self._floor.is_met(facts.accuracy),
            measured=False,
            predicted_time=forecast.time if forecast else None,
            predicted_bytes=forecast.bytes if forecast else None,
            predicted_snr_db=forecast.accuracy.snr_db if forecast else None,
            layers=layers,
        )

    def _with_best_layout(self, base: MeasuredPlan) -> MeasuredPlan:
        """Channels-last is tried in float, and kept for all later exports if it helps."""
        if self._minimize != "time" or not any(tensor.dim() == 4 for tensor in self._samples.calls[0]):
            return base
        tried = self._try(f"{base.name}, channels-last", replace(base.plan, channels_last=True))
        # It changes what the application must pass, which a gain within the noise is not worth.
        is_better = tried and self._floor.is_met(tried.accuracy) and tried.time * (1 + _WORTH_AN_EXPORT) < base.time
        return tried if tried and is_better else base

    def _uniforms(self, base: MeasuredPlan) -> Iterator[MeasuredPlan]:
        layers = self._bench.simulation.layers
        for name, precisions in UNIFORM.items():
            if name == STATIC and not self._samples.can_calibrate:
                continue
            choices = frozenset(
                (layer, kind) for layer in layers for kind in precisions if kind in layers[layer].precisions
            )
            of_time = sum(base.layer_share[layer] for layer, _ in choices)
            of_size = sum(base.layer_bytes[layer] for layer, _ in choices) / base.bytes
            if (of_time if self._minimize == "time" else of_size) < _WORTH_AN_EXPORT:
                self.notes.append(f"No export was spent on {name}: the layers that could have it cost too little.")
            elif tried := self._try(name, replace(base.plan, choices=choices), gives_ranges=name == STATIC):
                yield tried

    def _try_plans(self, planner: PrecisionPlanner, known: dict[Choices, MeasuredPlan]) -> None:
        """Export the best plans. One that misses the floor on the target is followed by one with that much to spare."""
        least_db = -math.inf
        while self._bench.exports < MOST_EXPORTS and (best := planner.best(least_db)):
            if planner.cost(best) >= self._cost(self._ranked()[0]):
                return
            tried = self._try_plan(best, known)
            if tried and self._floor.is_met(tried.accuracy):
                rival = min(planner.rivals(best), key=planner.cost, default=None) if self._minimize == "time" else None
                if rival and rival.time < _CLOSE * tried.time and self._bench.exports < MOST_EXPORTS:
                    self._try_plan(rival, known)
                return
            missed_by = (self._floor.min_snr_db or -math.inf) - tried.accuracy.snr_db if tried else 0
            least_db = best.accuracy.snr_db + (missed_by + _RETRY_DB if missed_by > 0 else _RETRY_FOR_SCORE_DB)
            if least_db == math.inf:
                return

    def _try_plan(self, plan: PredictedPlan, known: dict[Choices, MeasuredPlan]) -> MeasuredPlan | None:
        if plan.choices not in known:
            name = f"plan {len(self._forecasts) + 1}"
            self._forecasts[name] = plan
            if tried := self._try(name, replace(self._base_plan, choices=plan.choices)):
                known[plan.choices] = tried
        return known.get(plan.choices)

    def _try(self, name: str, plan: PrecisionPlan, *, gives_ranges: bool = False) -> MeasuredPlan | None:
        try:
            self._measured.append(self._bench.measure(name, plan, gives_ranges=gives_ranges))
        except (ExportError, ExecutionError) as error:
            self.notes.append(f"Left out {name}, because {error.cause.rstrip('.')}.")
            return None
        return self._measured[-1]

    def _choose(self) -> MeasuredPlan:
        """Choose the cheapest. If the two fastest are close, they are first timed against each other."""
        first, *others = self._ranked()
        if self._minimize != "time" or not others or others[0].time > _CLOSE * first.time:
            return first
        _, ratio = self._bench.ratio(first.profile, others[0].profile)
        middle = math.sqrt(first.time * others[0].time)
        times = {first: middle / math.sqrt(ratio), others[0]: middle * math.sqrt(ratio)}
        self._measured = [replace(export, time=times.get(export, export.time)) for export in self._measured]
        return self._ranked()[0]

    def _ranked(self) -> list[MeasuredPlan]:
        """List the programs that meet the floor, the cheapest first."""
        return sorted((export for export in self._measured if self._floor.is_met(export.accuracy)), key=self._cost)

    def _cost(self, measured: MeasuredPlan) -> float:
        return measured.time if self._minimize == "time" else measured.bytes

    def _worth_showing(self, plans: list[PredictedPlan]) -> list[PredictedPlan]:
        """Pick some of the plans that were only simulated, to show what another floor would give."""
        levels = [forecast.accuracy.snr_db for forecast in self._forecasts.values()]
        shown = []
        for plan in plans:
            if all(abs(plan.accuracy.snr_db - level) >= _SHOWN_APART_DB for level in levels):
                levels.append(plan.accuracy.snr_db)
                shown.append(plan)
        return shown[:_MOST_SHOWN]
