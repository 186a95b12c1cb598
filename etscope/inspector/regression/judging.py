"""The rows, summary and notes for one method on one clock."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.pairing import Pair, family, kernel_name, pair_layers
from etscope.inspector.regression.sample import Layer, Statistic, Track
from etscope.inspector.regression.statistics import Estimate, Side
from etscope.inspector.regression.weighing import Setting, Weighing

_SHOWN_CONFIDENCE = 0.95
_BUSY = 1.5


@dataclass
class Judgement:
    summary: dict[str, Any]
    rows: list[dict[str, Any]]
    notes: list[str] = field(default_factory=list)


class Judge:
    """Quiet times decide, since a busy machine only ever adds time. Medians catch what slows only some of the runs."""

    def __init__(self, method: str, base: Track, new: Track, limits: Limits) -> None:
        self._method, self._base, self._new, self._limits = method, base, new, limits
        self._pairs = pair_layers(base.layers, new.layers)
        self._setting = Setting.of(base, new, self._pairs, [self._kind(pair) for pair in self._pairs])
        self._quiet = Weighing(*self._paired(base.quiet, new.quiet), self._setting, limits)
        self._typical = Weighing(*self._paired(base.typical, new.typical), self._setting, limits.for_medians())

    def judge(self) -> Judgement:
        quiet, typical, overall = self._quiet, self._typical, self._overall()
        ratios = Estimate(typical.effect.value + typical.drift, typical.effect.error, typical.effect.freedom)
        low, high = (np.exp(each.clip(-50, 50)) for each in ratios.interval(_SHOWN_CONFIDENCE))
        rows = []
        for index, pair in enumerate(self._pairs):
            by = typical if typical.verdicts[index] == "regression" != quiet.verdicts[index] else quiet
            row = self._row(pair, typical.old[index], typical.young[index])
            row |= {"verdict": by.verdicts[index], "share_change": by.excess[index]}
            if row["ratio"] is not None:
                adjusted = math.exp(by.effect.value[index])
                row |= {"ratio_low": low[index], "ratio_high": high[index], "adjusted_ratio": adjusted}
            rows.append(row)
        return Judgement(self._summary(overall), rows, self._notes(overall) + self._machine_notes())

    def _overall(self) -> str:
        quiet, typical = self._quiet, self._typical
        if "regression" in (quiet.overall, typical.overall):
            return "regression"
        if quiet.overall == "unchanged" and typical.overall != "unchanged":
            return typical.overall
        return "inconclusive" if quiet.overall == "improvement" and typical.shift > 0 else quiet.overall

    def _paired(self, base: Statistic, new: Statistic) -> tuple[Statistic, Statistic]:
        return (
            Statistic(base.total, _summed(base.layers, [pair.base for pair in self._pairs])),
            Statistic(new.total, _summed(new.layers, [pair.new for pair in self._pairs])),
        )

    def _kind(self, pair: Pair) -> str:
        """The kernel that runs a pair; empty unless it is the same on both sides."""
        names = {kernel_name(self._base.layers[index]) for index in pair.base}
        names |= {kernel_name(self._new.layers[index]) for index in pair.new}
        return names.pop() if len(names) == 1 else ""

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

    def _summary(self, verdict: str) -> dict[str, Any]:
        ratio = math.exp(self._typical.shift)
        low, high = (math.exp(min(each[0], 50)) for each in self._typical.total.interval(_SHOWN_CONFIDENCE))
        if not self._setting.replicated and not self._setting.exact:
            # Run-to-run noise alone would flatter one process a side.
            low, high = min(low, ratio / (1 + self._limits.noise)), max(high, ratio * (1 + self._limits.noise))
        base, new = (
            float(np.exp(np.log(np.maximum(track.typical.total.time, 1e-300)).mean()))
            for track in (self._base, self._new)
        )
        return {
            "method": self._method,
            "base_time": base,
            "new_time": new,
            "unit": self._new.unit,
            "ratio": ratio,
            "ratio_low": low,
            "ratio_high": high,
            "quiet_ratio": math.exp(self._quiet.shift),
            "drift": math.exp(self._quiet.overall_drift),
            "base_processes": len(self._base.runs),
            "new_processes": len(self._new.runs),
            "verdict": verdict,
        }

    def _machine_notes(self) -> list[str]:
        notes = []
        if abs(drift := math.expm1(self._quiet.overall_drift)) > self._limits.layer_threshold:
            notes.append(
                f"Most layers of {self._method} moved by about {drift:+.0%} together. That is taken for the machine's "
                "doing, and left out of their verdicts."
            )
        unrest = max(
            np.mean(track.typical.total.time / np.maximum(track.quiet.total.time, 1e-300))
            for track in (self._base, self._new)
        )
        if unrest > _BUSY and not self._setting.too_few:
            notes.append(
                f"A typical run of {self._method} takes {unrest:.1f} times as long as its layers do at their quickest. "
                "On so busy a machine small changes are often missed; more runs and more processes help."
            )
        return notes

    def _notes(self, verdict: str) -> list[str]:
        if self._setting.exact:
            return [
                f"The cycle counts of {self._method} do not vary between the runs given, so they are taken as exact."
            ]
        if self._setting.too_few:
            return [
                f"{self._method} has {self._base.runs.sum()} and {self._new.runs.sum()} runs after warm-up, "
                "too few to call anything unchanged. Capture 20 or more."
            ]
        if verdict != "inconclusive":
            return []
        moved = self._typical if self._quiet.overall == "unchanged" else self._quiet
        have = min(len(self._base.runs), len(self._new.runs))
        spread = (
            float(moved.total.error[0]) / math.sqrt(1 / len(self._base.runs) + 1 / len(self._new.runs))
            if self._setting.replicated
            else math.log1p(self._limits.noise) / 4
        )
        needed = max(3, have + 1, math.ceil(2 * (3.2 * spread / moved.shift) ** 2))
        return [
            f"{self._method} moved by {math.expm1(self._typical.shift):+.0%} in a typical run and "
            f"{math.expm1(self._quiet.shift):+.0%} at its quickest, which separate processes do by chance. "
            f"About {needed - have} more captures a side, from separate processes and interleaved, would settle it."
        ]


def _summed(side: Side, groups: list[list[int]]) -> Side:
    time, variance = np.zeros((2, len(groups), len(side.time)))
    rows = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    columns = [index for group in groups for index in group]
    np.add.at(time, rows, side.time.T[columns])
    np.add.at(variance, rows, side.error.T[columns] ** 2)
    return Side(time.T, np.sqrt(variance).T)


def _main(track: Track, indices: list[int]) -> Layer | None:
    """The layer that a group is named after."""
    if len(indices) < 2:
        return track.layers[indices[0]] if indices else None
    return track.layers[
        max(
            indices,
            key=lambda index: (
                family(track.layers[index]) in ("linear", "convolution"),
                track.typical.layers.time[:, index].sum(),
            ),
        )
    ]
