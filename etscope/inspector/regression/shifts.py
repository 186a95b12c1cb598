"""How far a method and its layers moved, by one statistic of their times."""

from dataclasses import dataclass, replace

import numpy as np

from etscope.inspector.regression.aligned import AlignedTracks
from etscope.inspector.regression.drift import Drift, find_drift
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.sample import Statistic
from etscope.inspector.regression.statistics import Estimate, Times, difference, run_to_run_error


@dataclass(frozen=True, kw_only=True)
class Shifts:
    """Arrays have an entry for each pair of layers. Shifts and drifts are logarithms of new over base."""

    total: Estimate
    layers: Estimate  # Without the machine's drift.
    base_total: float
    base_time: np.ndarray
    new_time: np.ndarray
    lost_share: np.ndarray  # The time that a layer lost, without the drift, as a part of `base_total`.
    layer_drift: np.ndarray
    overall_drift: float
    drift_is_known: bool  # If not, both drifts are 0.

    @property
    def total_shift(self) -> float:
        return float(self.total.value[0])


def measure_shifts(base: Statistic, new: Statistic, aligned: AlignedTracks, limits: Limits) -> Shifts:
    finest_step = aligned.resolution.min(keepdims=True)
    total = _estimate(base.total, new.total, finest_step, aligned)

    base_layers, new_layers = aligned.by_pair(base, new)
    drift = None if aligned.exact else find_drift(base_layers, new_layers, total, aligned, limits)
    layers = _estimate(base_layers, new_layers, aligned.resolution, aligned, drift)
    if drift and not aligned.replicated:
        layers = replace(layers, error=np.maximum(layers.error, drift.scatter))

    layer_drift = drift.new.mean(axis=0) - drift.base.mean(axis=0) if drift else np.zeros(len(aligned.pairs))
    base_total = max(base.total.time.mean(), float(finest_step[0]))
    base_time = base_layers.time.mean(axis=0)
    new_time = new_layers.time.mean(axis=0)
    return Shifts(
        total=total,
        layers=layers,
        base_total=base_total,
        base_time=base_time,
        new_time=new_time,
        lost_share=(new_time / np.exp(layer_drift) - base_time) / base_total,
        layer_drift=layer_drift,
        overall_drift=drift.overall if drift else 0.0,
        drift_is_known=drift is not None,
    )


def _estimate(
    base: Times, new: Times, resolution: np.ndarray, aligned: AlignedTracks, drift: Drift | None = None
) -> Estimate:
    base_logs = np.log(np.maximum(base.time, resolution))
    new_logs = np.log(np.maximum(new.time, resolution))
    if drift:
        base_logs = base_logs - drift.base
        new_logs = new_logs - drift.new
    error = np.zeros(len(resolution)) if aligned.exact else run_to_run_error(base, new, resolution)
    return difference(base_logs, new_logs, least_error=error, runs=aligned.base.run_count + aligned.new.run_count)
