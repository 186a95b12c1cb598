"""Rules about how a method's runs differ from each other. They are about no typical run, so they claim no sites."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from etscope.inspector.attribution.phases import PREFILL
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.token_counts import UNKNOWN
from etscope.inspector.triage.context import Context
from etscope.inspector.triage.finding import Finding, FindingKind
from etscope.support.caller import hint

_MIN_RUNS_FOR_MEDIAN = 4
_MIN_RUNS_FOR_TREND = 15  # Five for each third.
_SLOW = 2  # A slow run takes over this many times the median. The evidence of `outliers` says "twice".
_MIN_RUNS_PER_LOAD = 100  # An application runs a method more often than a short trace does.
_MIN_OUTLIER_SHARE = 0.05
_MIN_GROWTH = 1.2  # From the first third of the runs to the last.
_MIN_RANK_CORRELATION = 0.7  # Of a run's time with its position: the rise must be steady, and not a few late spikes.
_BASELINE_RUNS = 200  # Bounds the cost of taking a median for every site.


def find_slow_first_run(context: Context) -> Iterator[Finding]:
    median = _warm_median(context)
    cold = np.flatnonzero(context.is_cold)
    if median is None or not len(cold):
        return
    cold_time = context.run_times[cold].mean()
    if cold_time <= _SLOW * median:
        return
    runs_per_load = max(len(context.run_times) / len(cold), _MIN_RUNS_PER_LOAD)
    with_option = hint(" with {warmup}")
    yield context.finding_at(
        FindingKind.SLOW_FIRST_RUN,
        _site_that_grew_most(context, cold, baseline=_warm_runs(context)[:_BASELINE_RUNS]),
        share=(cold_time - median) / (cold_time + median * (runs_per_load - 1)),
        evidence=f"The first run takes {cold_time / median:.1f} times the median.",
        advice="Run the method once right after loading it, off the critical path, "
        f"and leave that run out of timings{with_option}.",
    )


def find_unsteady_runs(context: Context) -> Iterator[Finding]:
    """Drift, or failing that outliers: the late runs of a drift could pass for outliers too."""
    median = _warm_median(context)
    if median is None:
        return
    series = _longest_series(context)
    if len(series) < _MIN_RUNS_FOR_TREND:
        return
    if finding := _drift(context, series) or _outliers(context, median):
        yield finding


def _drift(context: Context, series: np.ndarray) -> Finding | None:
    times = context.run_times
    early, _, late = np.array_split(series, 3)
    early_time = np.median(times[early])
    growth = np.median(times[late]) / max(early_time, 1)
    if not (growth > _MIN_GROWTH and _rises_steadily(times[series])):
        return None
    return context.finding_at(
        FindingKind.DRIFT,
        _site_that_grew_most(context, late, baseline=early),
        share=max(1 - early_time / times[series].mean(), 0),
        evidence=f"The last third of the runs is {growth - 1:.0%} slower than the first.",
        advice="If one layer grows, its work depends on position, as attention over a cache does; if all do, "
        "suspect thermal throttling.",
    )


def _rises_steadily(times: np.ndarray) -> bool:
    return np.corrcoef(pd.Series(times).rank(), np.arange(len(times)))[0, 1] > _MIN_RANK_CORRELATION


def _outliers(context: Context, median: float) -> Finding | None:
    times = context.run_times
    warm = _warm_runs(context)
    slow = warm[times[warm] > _SLOW * median]
    if not len(slow):
        return None
    share = (times[slow] - median).sum() / times[warm].sum()
    if share < _MIN_OUTLIER_SHARE:
        return None
    finding = context.finding_at(
        FindingKind.OUTLIERS,
        _site_that_grew_most(context, slow, baseline=warm[:_BASELINE_RUNS]),
        share=share,
        evidence=f"{len(slow)} of {len(warm)} runs take over twice the median, "
        f"the worst {times[slow].max() / median:.1f} times.",
        advice="Unless those runs had larger inputs, look for other load on the device: "
        "pin threads to the fast cores, and use no more threads than there are.",
    )
    if context.typical.phase and not _stall_in_one_place(context, slow):
        return replace(finding, module=None, source=None, instruction=None, op=None)
    return finding


def _stall_in_one_place(context: Context, slow: np.ndarray) -> bool:
    """Whether the same site lost the most in several of the slow runs, and in over half of them."""
    by_run = context.typical.by_run
    usual = np.median(by_run[_warm_runs(context)[:_BASELINE_RUNS]], axis=0)
    repeats = np.bincount((by_run[slow] - usual).argmax(axis=1)).max()
    return bool(repeats > max(1, len(slow) / 2))


def _warm_runs(context: Context) -> np.ndarray:
    """As positions in `context.typical.runs`, like every array of runs in this file."""
    return np.flatnonzero(~context.is_cold)


def _warm_median(context: Context) -> float | None:
    """None if there are too few runs, if they may not do the same work, or if the clock did not move."""
    if context.typical.phase == PREFILL:
        tokens = context.profile.phases.tokens[context.typical.runs]
        if tokens[0] == UNKNOWN or np.ptp(tokens):
            return None
    times = context.run_times[~context.is_cold]
    if len(times) < _MIN_RUNS_FOR_MEDIAN:
        return None
    median = float(np.median(times))
    return median if median > 0 else None


def _longest_series(context: Context) -> np.ndarray:
    """The warm runs of the process that has the most."""
    warm = _warm_runs(context)
    process = context.profile.timings.process[context.typical.runs[warm]]
    return warm[process == np.bincount(process).argmax()]


def _site_that_grew_most(context: Context, runs: np.ndarray, *, baseline: np.ndarray) -> Site:
    by_run = context.typical.by_run
    # A generation is long enough to meet stalls, and a mean would blame the layer that one of them struck.
    average = np.median if context.typical.phase else np.mean
    growth = average(by_run[runs], axis=0) - np.median(by_run[baseline], axis=0)
    return context.typical.sites[int(growth.argmax())]
