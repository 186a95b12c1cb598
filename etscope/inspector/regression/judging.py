"""Verdicts for one method on one clock."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from etscope.errors import UsageError
from etscope.inspector.regression.pairing import Pair, family, pair_layers
from etscope.inspector.regression.sample import Layer, Track
from etscope.inspector.regression.statistics import Estimate, Side, difference, scatter, speeds, within_process

MIN_RUNS = 5
_LAYER_CONFIDENCE, _TOTAL_CONFIDENCE, _SHOWN_CONFIDENCE = 0.99, 0.98, 0.95
_STEADY_CYCLES = 0.01


@dataclass(frozen=True)
class Limits:
    threshold: float = 0.05  # The least change in a method's total that matters.
    layer_threshold: float = 0.2  # The same for a layer.
    min_share: float = 0.0075  # The least part of the total that a layer's change must be.
    noise: float = 0.35  # How far two processes running the same program may differ throughout.

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 <= value < math.inf:
                raise UsageError(
                    f"--{name.replace('_', '-')}", f"{value} is not a fraction", "Give one such as 0.05 for 5%."
                )


@dataclass
class Judgement:
    summary: dict[str, Any]
    rows: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)


class Judge:
    def __init__(self, method: str, base: Track, new: Track, limits: Limits) -> None:
        self._method, self._base, self._new, self._limits = method, base, new, limits
        self._pairs = pair_layers(base.layers, new.layers)
        self._old, self._young = (
            _summed(base, [pair.base for pair in self._pairs]),
            _summed(new, [pair.new for pair in self._pairs]),
        )
        self._shared = np.array([bool(pair.base and pair.new) for pair in self._pairs])
        self._floor = np.array([max([*base.resolution[pair.base], *new.resolution[pair.new]]) for pair in self._pairs])
        self._runs = int(base.runs.sum() + new.runs.sum())
        self._exact = all(
            track.counts_cycles and np.ptp(track.total[:, 2:]) <= _STEADY_CYCLES * track.total[:, 0].mean()
            for track in (base, new)
        )
        self._replicated = min(len(base.runs), len(new.runs)) > 1 and len(base.runs) + len(new.runs) > 4
        self._too_few = not self._exact and min(base.runs.sum(), new.runs.sum()) < MIN_RUNS
        self._whole = max(base.total[:, 0].mean(), float(self._floor.min()))

    def judge(self) -> Judgement:
        total = self._totals()
        overall = self._total_verdict(total)
        effect, drift = self._effects()
        old, young = self._old.time.mean(axis=0), self._young.time.mean(axis=0)
        excess = (young / math.exp(drift) - old) / self._whole
        verdicts = self._layer_verdicts(effect, excess, float(total.value[0]))
        net = excess[np.isin(verdicts, ["regression", "improvement", "added", "removed"])].sum()
        restructured = excess[~self._shared].sum() > 2 * self._limits.min_share and not self._too_few
        if overall not in ("regression", "improvement"):
            if net > self._limits.min_share and ("regression" in verdicts or restructured):
                overall = "regression"
            elif net < -self._limits.min_share and "improvement" in verdicts and total.value[0] < 0:
                overall = "improvement"
        low, high = (
            np.exp(each.clip(-50, 50))
            for each in Estimate(effect.value + drift, effect.error, effect.freedom).interval(_SHOWN_CONFIDENCE)
        )
        rows = [
            self._row(pair, old[index], young[index])
            | {"verdict": str(verdicts[index]), "share_change": excess[index]}
            | (
                {"ratio_low": low[index], "ratio_high": high[index], "adjusted_ratio": math.exp(effect.value[index])}
                if self._shared[index] and old[index] > 0
                else {}
            )
            for index, pair in enumerate(self._pairs)
        ]
        return Judgement(self._summary(total, overall, drift), rows, self._notes(total, overall))

    def _totals(self) -> Estimate:
        base, new = (Side(track.total[:, :1], track.total[:, 1:2]) for track in (self._base, self._new))
        floor = self._floor.min(keepdims=True)
        old, young = (np.log(np.maximum(side.time, floor)) for side in (base, new))
        return difference(old, young, within_process(base, new, floor), self._runs)

    def _total_verdict(self, total: Estimate) -> str:
        shift, (low, high) = float(total.value[0]), total.interval(_TOTAL_CONFIDENCE)
        moved = "regression" if shift > 0 else "improvement"
        large = abs(shift) > math.log1p(self._limits.threshold)
        beyond_noise = large and abs(shift) > math.log1p(self._limits.noise)
        if self._exact:
            return moved if large else "unchanged"
        if self._too_few:  # Only a gap between all of the runs counts.
            quick, slow = (track.total for track in (self._base, self._new)[:: 1 if shift > 0 else -1])
            apart = (
                slow[:, 2].min() > quick[:, 3].max() * (1 + self._limits.noise)
                and min(self._base.runs.sum(), self._new.runs.sum()) > 1
            )
            return moved if apart else "inconclusive"
        certain = low[0] > 0 or high[0] < 0
        if large and certain and (beyond_noise or self._replicated):
            return moved
        return "inconclusive" if large else "unchanged"

    def _effects(self) -> tuple[Estimate, float]:
        """Each layer's change with the machine's drift divided out, and that drift."""
        old, young = (np.log(np.maximum(side.time, self._floor)) for side in (self._old, self._young))
        within = within_process(self._old, self._young, self._floor)
        found = None if self._exact else speeds(self._old, self._young, self._floor)
        drift = float(found[1].mean() - found[0].mean()) if found else 0.0
        self._has_drift = found is not None and self._is_the_machines(drift)
        if found is None or not self._has_drift:
            return difference(old, young, within * (not self._exact), self._runs), 0.0
        base_slowness, new_slowness, usable = found
        effect = difference(old - base_slowness[:, None], young - new_slowness[:, None], within, self._runs)
        if not self._replicated:
            costly = usable & (self._old.time.mean(axis=0) > self._limits.min_share * self._whole)
            effect.error = np.maximum(effect.error, scatter(effect.value[costly]) if costly.sum() >= MIN_RUNS else 0)
        return effect, drift

    def _is_the_machines(self, drift: float) -> bool:
        """Small ops swing up to twice as far as the total when a neighbour takes the cache, but no further."""
        allowance = math.log1p(self._limits.noise)
        return abs(drift) <= allowance * (2 if abs(self._totals().value[0]) <= allowance else 1)

    def _layer_verdicts(self, effect: Estimate, excess: np.ndarray, total_shift: float) -> np.ndarray:
        limits, (low, high) = self._limits, effect.interval(_LAYER_CONFIDENCE)
        least = (
            limits.threshold
            if self._exact
            else limits.layer_threshold
            if self._has_drift or self._replicated
            else max(limits.layer_threshold, limits.noise)
        )
        old, young = self._old.time.mean(axis=0), self._young.time.mean(axis=0)
        matters = (
            (np.abs(effect.value) > math.log1p(least))
            & (np.abs(excess) > limits.min_share)
            & (np.abs(young - old) > self._floor * (not self._exact))
        )
        slower, faster = matters & (low > 0), matters & (high < 0)
        if not self._exact:
            # If most layers really changed, the rest only seem to have changed the other way.
            slower &= ~((total_shift < 0) & (young <= old * (1 + least)) & (old[slower].sum() > 0.15 * self._whole))
            faster &= ~((total_shift > 0) & (young * (1 + least) >= old))
        verdicts = np.where(matters | self._too_few, "inconclusive", "unchanged").astype(object)
        if not self._too_few:
            verdicts[slower], verdicts[faster] = "regression", "improvement"
        verdicts[[not pair.base for pair in self._pairs]], verdicts[[not pair.new for pair in self._pairs]] = (
            "added",
            "removed",
        )
        return verdicts

    def _row(self, pair: Pair, old: float, young: float) -> dict[str, Any]:
        before, after = _main(self._base, pair.base), _main(self._new, pair.new)
        shown = after or before
        assert shown is not None
        return {
            "method": self._method,
            "module": shown.module if shown.module is not None or before is None else before.module,
            "instruction": after and after.instruction,
            "name": shown.name,
            "op": shown.op,
            "source": shown.source,
            "base_time": old if before else None,
            "new_time": young if after else None,
            "unit": self._new.unit,
            "ratio": young / old if before and after and old > 0 else None,
            "change": self._change(before, after),
        }

    def _change(self, before: Layer | None, after: Layer | None) -> str | None:
        if before and after:
            inside = [each.kind == "kernel" for each in (before, after)]
            return (
                None
                if inside[0] == inside[1]
                else "moved out of the delegate"
                if inside[0]
                else "moved into a delegate"
            )
        lone, other = (before, self._new) if before else (after, self._base)
        assert lone is not None
        if lone.op and any(lone.op in (each.fused or "").split(", ") for each in other.layers):
            return "now fused" if before else "no longer fused"
        return None

    def _summary(self, total: Estimate, verdict: str, drift: float) -> dict[str, Any]:
        low, high = (math.exp(min(each[0], 50)) for each in total.interval(_SHOWN_CONFIDENCE))
        if not self._replicated and not self._exact:  # Run-to-run noise alone would flatter one process a side.
            low, high = (
                min(low, math.exp(total.value[0]) / (1 + self._limits.noise)),
                max(high, math.exp(total.value[0]) * (1 + self._limits.noise)),
            )
        base, new = (
            float(np.exp(np.log(np.maximum(track.total[:, 0], 1e-300)).mean())) for track in (self._base, self._new)
        )
        return {
            "method": self._method,
            "base_time": base,
            "new_time": new,
            "unit": self._new.unit,
            "ratio": math.exp(total.value[0]),
            "ratio_low": low,
            "ratio_high": high,
            "drift": math.exp(drift),
            "base_processes": len(self._base.runs),
            "new_processes": len(self._new.runs),
            "verdict": verdict,
        }

    def _notes(self, total: Estimate, verdict: str) -> list[str]:
        if self._exact:
            return [
                f"The cycle counts of {self._method} do not vary between the runs given, so they are taken as exact."
            ]
        if self._too_few:
            return [
                f"{self._method} has {self._base.runs.sum()} and {self._new.runs.sum()} runs after warm-up, "
                "too few to call anything unchanged. Capture 20 or more."
            ]
        if verdict != "inconclusive":
            return []
        shift, have = abs(float(total.value[0])), min(len(self._base.runs), len(self._new.runs))
        spread = (
            float(total.error[0]) / math.sqrt(1 / len(self._base.runs) + 1 / len(self._new.runs))
            if self._replicated
            else math.log1p(self._limits.noise) / 4
        )
        needed = max(3, have + 1, math.ceil(2 * (3.2 * spread / shift) ** 2))
        return [
            f"{self._method} moved by {math.expm1(total.value[0]):+.0%} throughout, "
            "which separate processes do by chance. "
            f"About {needed - have} more captures a side, from separate processes and interleaved, would settle it."
        ]


def _summed(track: Track, groups: list[list[int]]) -> Side:
    time, variance = np.zeros((2, len(groups), len(track.runs)))
    rows, columns = (
        np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
        [index for group in groups for index in group],
    )
    np.add.at(time, rows, track.time.T[columns])
    np.add.at(variance, rows, track.error.T[columns] ** 2)
    return Side(time.T, np.sqrt(variance).T)


def _main(track: Track, indices: list[int]) -> Layer | None:
    """The layer that a group is named after."""
    if len(indices) < 2:
        return track.layers[indices[0]] if indices else None
    return track.layers[
        max(
            indices,
            key=lambda index: (family(track.layers[index]) in ("linear", "convolution"), track.time[:, index].sum()),
        )
    ]
