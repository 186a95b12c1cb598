"""A setting's times over its processes, and whether it agrees with eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from etscope.support.results import Result, Word
from etscope.workflows.bench.process import Measured
from etscope.workflows.bench.settings import Setting

_CONFIDENCE = 0.95


class Agreement(Word):
    MATCH = "match"
    MISMATCH = "mismatch"


@dataclass(frozen=True, kw_only=True)
class BenchRow:
    setting: str
    load_time: float
    first_time: float
    first_low: float
    first_high: float
    steady_time: float
    steady_low: float
    steady_high: float
    traced_time: float
    traced_low: float
    traced_high: float
    unit: str = "ms"
    snr_db: float | None
    matches: bool
    capture: str


@dataclass(frozen=True, eq=False, kw_only=True)
class Bench(Result[BenchRow]):
    row_type = BenchRow
    verdict: Agreement


@dataclass(frozen=True)
class _Interval:
    mean: float
    low: float
    high: float


def bench_row(setting: Setting, measured: Sequence[Measured], min_snr_db: float, capture: str) -> BenchRow:
    snr = min((each.snr_db for each in measured if each.snr_db is not None), default=None)
    first = _interval([each.first for each in measured])
    steady = _interval([each.steady for each in measured])
    traced = _interval([each.traced for each in measured])
    return BenchRow(
        setting=setting.label,
        load_time=float(np.mean([each.load for each in measured])),
        first_time=first.mean,
        first_low=first.low,
        first_high=first.high,
        steady_time=steady.mean,
        steady_low=steady.low,
        steady_high=steady.high,
        traced_time=traced.mean,
        traced_low=traced.low,
        traced_high=traced.high,
        snr_db=snr,
        matches=snr is not None and snr >= min_snr_db,
        capture=capture,
    )


def _interval(times: list[float]) -> _Interval:
    """On a log scale, so that it never reaches below zero."""
    mean = float(np.mean(times))
    if len(times) < 2:
        return _Interval(mean, np.nan, np.nan)
    reach = np.exp(stats.t.ppf((1 + _CONFIDENCE) / 2, len(times) - 1) * stats.sem(np.log(times)))
    return _Interval(mean, mean / reach, mean * reach)
