"""Rules about how a method's runs differ from each other. They are about no typical run, so they claim no sites."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from etscope.inspector.attribution.phases import PREFILL
from etscope.inspector.attribution.sites import Site
from etscope.inspector.attribution.token_counts import UNKNOWN
from etscope.inspector.time.growth import steady_growth
from etscope.inspector.triage.context import RuleContext
from etscope.inspector.triage.finding import Finding, FindingKind, FindingTopic
from etscope.ops.names import short_op
from etscope.support.caller import hint

_MIN_RUNS_FOR_MEDIAN = 4
_MIN_RUNS_FOR_TREND = 15  # Five for each third.
_SLOW = 2  # A slow run takes over this many times the median. The evidence of `outliers` says "twice".
_MIN_RUNS_PER_LOAD = 100  # An application runs a method more often than a short trace does.
_MIN_OUTLIER_SHARE = 0.05
_MIN_GROWTH = 1.2  # From the first third of the runs to the last.
_FASTER_GROWTH = 3  # A site is blamed only if it grew at this many times the others' rate.
_BY_CHANCE = 0.1  # It is blamed for outliers only if so many stalls in one site are less likely than this.
_BASELINE_RUNS = 200  # Bounds the cost of taking a median for every site.


def find_slow_first_run(context: RuleContext) -> Iterator[Finding]:
    median = _warm_median(context)
    cold = np.flatnonzero(context.is_cold)
    if median is None or not len(cold):
        return
    cold_time = context.run_times[cold].mean()
    if cold_time <= _SLOW * median:
        return
    runs_per_load = max(len(context.run_times) / len(cold), _MIN_RUNS_PER_LOAD)
    with_option = hint(" with {warmup}")
    yield _finding(
        context,
        FindingKind.SLOW_FIRST_RUN,
        _site_to_blame(context, cold, baseline=_warm_runs(context)[:_BASELINE_RUNS]),
        share=(cold_time - median) / (cold_time + median * (runs_per_load - 1)),
        evidence=f"The first run takes {cold_time / median:.1f} times the median.",
        advice="Run the method once right after loading it, off the critical path, "
        f"and leave that run out of timings{with_option}.",
    )


def find_unsteady_runs(context: RuleContext) -> Iterator[Finding]:
    """Find drift, or failing that outliers: the late runs of a drift could pass for outliers too."""
    median = _warm_median(context)
    if median is None:
        return
    series = _longest_series(context)
    if len(series) < _MIN_RUNS_FOR_TREND:
        return
    if finding := _drift(context, series) or _outliers(context, median):
        yield finding


def _drift(context: RuleContext, series: np.ndarray) -> Finding | None:
    times = context.run_times
    early, _, late = np.array_split(series, 3)
    early_time = np.median(times[early])
    slope = steady_growth(np.arange(len(series)), times[series])
    growth = 1 + slope.per_position * (len(series) - len(early)) / max(early_time, 1) if slope else 1
    if growth <= _MIN_GROWTH:
        return None
    return _finding(
        context,
        FindingKind.DRIFT,
        _site_to_blame(context, late, baseline=early),
        share=max(1 - early_time / times[series].mean(), 0),
        evidence=f"The last third of the runs is {growth - 1:.0%} slower than the first.",
        advice="If one layer grows, its work depends on position, as attention over a cache does: limit its window. "
        "If all do, suspect thermal throttling, and let the device cool between runs.",
    )


def _outliers(context: RuleContext, median: float) -> Finding | None:
    times = context.run_times
    warm = _warm_runs(context)
    slow = warm[times[warm] > _SLOW * median]
    if not len(slow):
        return None
    share = (times[slow] - median).sum() / times[warm].sum()
    if share < _MIN_OUTLIER_SHARE:
        return None
    site = _site_to_blame(context, slow, baseline=warm[:_BASELINE_RUNS])
    return _finding(
        context,
        FindingKind.OUTLIERS,
        site if site and _is_struck_too_often(context, site, slow) else None,
        share=share,
        evidence=f"{len(slow)} of {len(warm)} runs take over twice the median, "
        f"the worst {times[slow].max() / median:.1f} times.",
        advice="Unless those runs had larger inputs, look for other load on the device: "
        "pin threads to the fast cores, and use no more threads than there are.",
    )


def _finding(
    context: RuleContext, kind: FindingKind, site: Site | None, *, share: float, evidence: str, advice: str
) -> Finding:
    if site is not None:
        evidence += f" Most of the extra time is in one event, {short_op(site.op or site.name)}."
    at = context.finding_at(kind, site or context.layer_times.sites[0], share=share, evidence=evidence, advice=advice)
    finding = replace(at, about=FindingTopic.MEASUREMENT)
    return finding if site else replace(finding, module=None, source=None, instruction=None, op=None, sites=())


def _is_struck_too_often(context: RuleContext, site: Site, slow: np.ndarray) -> bool:
    """A stall strikes whichever layer is running, so a long layer meets several by chance."""
    by_run = context.layer_times.by_run
    usual = np.median(by_run[_warm_runs(context)[:_BASELINE_RUNS]], axis=0)
    repeats = int(((by_run[slow] - usual).argmax(axis=1) == context.layer_times.sites.index(site)).sum())
    if repeats <= max(1, len(slow) / 2):
        return False
    share = max(context.layer_times.share([site]), 1 / len(context.layer_times.sites))
    return math.log(math.comb(len(slow), repeats)) + (repeats - 1) * math.log(share) < math.log(_BY_CHANCE)


def _warm_runs(context: RuleContext) -> np.ndarray:
    """Return the warm runs as positions in `context.layer_times.runs`, like every array of runs in this file."""
    return np.flatnonzero(~context.is_cold)


def _warm_median(context: RuleContext) -> float | None:
    """Return None if there are too few runs, if they may not do the same work, or if the clock did not move."""
    if context.layer_times.phase == PREFILL:
        tokens = context.profile.phases.tokens[context.layer_times.runs]
        if tokens[0] == UNKNOWN or np.ptp(tokens):
            return None
    times = context.run_times[~context.is_cold]
    if len(times) < _MIN_RUNS_FOR_MEDIAN:
        return None
    median = float(np.median(times))
    return median if median > 0 else None


def _longest_series(context: RuleContext) -> np.ndarray:
    """Return the warm runs of the process that has the most."""
    warm = _warm_runs(context)
    process = context.profile.timings.process[context.layer_times.runs[warm]]
    return warm[process == np.bincount(process).argmax()]


def _site_to_blame(context: RuleContext, runs: np.ndarray, *, baseline: np.ndarray) -> Site | None:
    """Return the site that has most of the extra time, if it also grew far more than the others did."""
    by_run = context.layer_times.by_run
    usual = np.median(by_run[baseline], axis=0)
    growth = np.median(by_run[runs], axis=0) - usual
    extra = np.median(context.run_times[runs]) - usual.sum()
    worst = int(growth.argmax())
    others_rate = (extra - growth[worst]) / max(usual.sum() - usual[worst], 1)
    stands_out = growth[worst] > extra / 2 and growth[worst] > _FASTER_GROWTH * others_rate * usual[worst]
    return context.layer_times.sites[worst] if stands_out else None
