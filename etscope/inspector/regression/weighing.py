"""Verdicts on a method and its layers, from one statistic of their times."""

import math
from dataclasses import dataclass

import numpy as np

from etscope.inspector.regression.drift import find_drift
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.pairing import Pair
from etscope.inspector.regression.sample import Statistic, Track
from etscope.inspector.regression.statistics import Estimate, Side, difference, within_process

_MIN_RUNS = 5
_STEADY_CYCLES = 0.01
_TOTAL_CONFIDENCE = 0.97
_LAYER_CONFIDENCE = {True: 0.99, False: 0.97}  # By whether processes are sampled; scatter alone errs on the wide side.


@dataclass
class Setting:
    """What is known of a comparison before its times are looked at. Arrays have an entry per pair of layers."""

    in_base: np.ndarray
    in_new: np.ndarray
    kinds: np.ndarray
    floor: np.ndarray  # The clock's resolution.
    runs: tuple[int, int]
    extremes: tuple[tuple[float, float], tuple[float, float]]
    exact: bool
    replicated: bool

    @classmethod
    def of(cls, base: Track, new: Track, pairs: list[Pair], kinds: list[str]) -> "Setting":
        return cls(
            np.array([bool(pair.base) for pair in pairs]),
            np.array([bool(pair.new) for pair in pairs]),
            np.array(kinds, object),
            np.array([max([*base.resolution[pair.base], *new.resolution[pair.new]]) for pair in pairs]),
            (int(base.runs.sum()), int(new.runs.sum())),
            (base.extremes, new.extremes),
            all(
                track.counts_cycles and np.ptp(track.extremes) <= _STEADY_CYCLES * track.typical.total.time.mean()
                for track in (base, new)
            ),
            min(len(base.runs), len(new.runs)) > 1 and len(base.runs) + len(new.runs) > 4,
        )

    @property
    def too_few(self) -> bool:
        return not self.exact and min(self.runs) < _MIN_RUNS


class Weighing:
    def __init__(self, base: Statistic, new: Statistic, setting: Setting, limits: Limits) -> None:
        self._setting, self._limits = setting, limits
        self._whole = max(base.total.time.mean(), float(setting.floor.min()))
        self.old, self.young = base.layers.time.mean(axis=0), new.layers.time.mean(axis=0)
        self.total = self._estimate(base.total, new.total, setting.floor.min(keepdims=True))
        self.shift = float(self.total.value[0])
        drift = (
            None
            if setting.exact
            else find_drift(
                base.layers, new.layers, setting.floor, setting.kinds, self.total, limits.noise, setting.replicated
            )
        )
        slowness = (drift.base, drift.new) if drift else (np.zeros((1, 1)), np.zeros((1, 1)))
        self.effect = self._estimate(base.layers, new.layers, setting.floor, slowness)
        if drift and not setting.replicated:
            self.effect.error = np.maximum(self.effect.error, drift.scatter)
        self.overall_drift = drift.overall if drift else 0.0
        self.drift = slowness[1].mean(axis=0) - slowness[0].mean(axis=0)
        self.excess = (self.young / np.exp(self.drift) - self.old) / self._whole
        total_verdict = self._total_verdict()
        self.verdicts = self._layer_verdicts(total_verdict, has_drift=drift is not None)
        self.overall = self._overall(total_verdict)

    def _estimate(
        self, base: Side, new: Side, floor: np.ndarray, slowness: tuple[np.ndarray | float, ...] = (0.0, 0.0)
    ) -> Estimate:
        old, young = (np.log(np.maximum(side.time, floor)) - by for side, by in zip((base, new), slowness, strict=True))
        within = within_process(base, new, floor) * (not self._setting.exact)
        return difference(old, young, within, sum(self._setting.runs))

    def _sign(self, estimate: Estimate, confidence: float) -> np.ndarray:
        """Few processes give a wide interval, but a gap between all of them that is beyond the noise is certain."""
        gap = estimate.gap * (np.abs(estimate.gap) > math.log1p(self._limits.noise))
        return np.sign(estimate.sign(confidence) + np.sign(gap))

    def _overall(self, verdict: str) -> str:
        """The total's verdict, unless its layers settle what it left open."""
        share = self._limits.min_share
        if verdict in ("regression", "improvement"):
            return verdict
        net = self.excess[np.isin(self.verdicts, ["regression", "improvement", "added", "removed"])].sum()
        lone = self._setting.in_base != self._setting.in_new
        restructured = self.excess[lone].sum() > 2 * share and not self._setting.too_few
        if net > share and ("regression" in self.verdicts or restructured):
            return "regression"
        return "improvement" if net < -share and "improvement" in self.verdicts and self.shift < 0 else verdict

    def _total_verdict(self) -> str:
        setting, limits = self._setting, self._limits
        moved = "regression" if self.shift > 0 else "improvement"
        large = abs(self.shift) > math.log1p(limits.threshold)
        if setting.exact:
            return moved if large else "unchanged"
        if setting.too_few:  # Only a gap between all of the runs counts.
            quick, slow = setting.extremes[:: 1 if self.shift > 0 else -1]
            return moved if slow[0] > quick[1] * (1 + limits.noise) and min(setting.runs) > 1 else "inconclusive"
        credible = setting.replicated or abs(self.shift) > math.log1p(limits.noise)
        if large and credible and self._sign(self.total, _TOTAL_CONFIDENCE)[0]:
            return moved
        return "inconclusive" if large else "unchanged"

    def _layer_verdicts(self, total_verdict: str, has_drift: bool) -> np.ndarray:
        setting, limits, old, young = self._setting, self._limits, self.old, self.young
        if setting.exact:
            least = limits.threshold
        elif has_drift or setting.replicated:
            least = limits.layer_threshold
        else:
            least = max(limits.layer_threshold, limits.noise)
        matters = (
            (np.abs(self.effect.value) > math.log1p(least))
            & (np.abs(self.excess) > limits.min_share)
            & (np.abs(young - old) > setting.floor * (not setting.exact))
        )
        sign = self._sign(self.effect, _LAYER_CONFIDENCE[setting.replicated])
        slower, faster = matters & (sign > 0), matters & (sign < 0)
        if not setting.exact:
            # If most layers really changed, the rest only seem to have changed the other way.
            slower &= ~((self.shift < 0) & (young <= old * (1 + least)) & (old[slower].sum() > 0.15 * self._whole))
            faster &= ~((self.shift > 0) & (young * (1 + least) >= old))
        verdicts = np.where(matters | setting.too_few, "inconclusive", "unchanged").astype(object)
        if not setting.too_few:
            verdicts[slower], verdicts[faster] = "regression", "improvement"
        elif total_verdict != "inconclusive":  # The whole surely moved: name what carried it.
            verdicts[matters & (self.effect.value * np.sign(self.shift) > math.log1p(limits.noise))] = total_verdict
        verdicts[~setting.in_base], verdicts[~setting.in_new] = "added", "removed"
        return verdicts
