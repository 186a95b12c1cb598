"""Findings about how a method's runs differ from each other."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from etscope.inspector.attribution.sites import Site
from etscope.inspector.time.typical_run import TypicalRun
from etscope.inspector.triage.finding import Finding

_FEW, _ENOUGH = 4, 15
_LIFETIME = 100  # A first run's cost is spread over at least this many.


def run_findings(steady: TypicalRun, process: np.ndarray, was_first: np.ndarray) -> Iterator[Finding]:
    """`process` and `was_first` describe each of `steady.runs`."""
    totals = steady.by_run.sum(axis=1)
    warm = np.flatnonzero(~was_first)
    if len(warm) < _FEW or (median := float(np.median(totals[warm]))) <= 0:
        return

    def site_behind(rows: np.ndarray, others: np.ndarray) -> Site:
        return steady.sites[int((steady.by_run[rows].mean(axis=0) - np.median(steady.by_run[others], axis=0)).argmax())]

    first = np.flatnonzero(was_first)
    if len(first) and (cold := totals[first].mean()) > 2 * median:
        share = (cold - median) / (cold + median * (max(len(totals) / len(first), _LIFETIME) - 1))
        advice = (
            "Run the method once right after loading it, off the critical path, "
            "and leave that run out of timings with --warmup."
        )
        yield Finding(
            "slow first run",
            share,
            f"The first run takes {cold / median:.1f} times the median.",
            advice,
            site_behind(first, warm[:200]),
        )
    longest = warm[process[warm] == np.bincount(process[warm]).argmax()]
    if len(longest) < _ENOUGH:
        return
    early, _, late = np.array_split(longest, 3)
    growth = np.median(totals[late]) / max(np.median(totals[early]), 1)
    if growth > 1.2 and np.corrcoef(pd.Series(totals[longest]).rank(), np.arange(len(longest)))[0, 1] > 0.7:
        evidence = f"The last third of the runs is {growth - 1:.0%} slower than the first."
        advice = (
            "If one layer grows, its work depends on position, as attention over a cache does; if all do, "
            "suspect thermal throttling."
        )
        yield Finding(
            "drift",
            max(1 - np.median(totals[early]) / totals[longest].mean(), 0),
            evidence,
            advice,
            site_behind(late, early),
        )
        return
    slow = warm[totals[warm] > 2 * median]
    if len(slow) and (share := (totals[slow] - median).sum() / totals[warm].sum()) >= 0.05:
        evidence = (
            f"{len(slow)} of {len(warm)} runs take over twice the median, "
            f"the worst {totals[slow].max() / median:.1f} times."
        )
        advice = (
            "Unless those runs had larger inputs, look for other load on the device: "
            "pin threads to the fast cores, and use no more threads than there are."
        )
        yield Finding("outliers", share, evidence, advice, site_behind(slow, warm[:200]))
