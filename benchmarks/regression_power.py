"""False alarms and detection, on real traces from separate processes."""

import itertools
import random

import numpy as np

from benchmarks import regression_data as data
from etscope import Inspector
from etscope.inspector.inspector import profile_of
from etscope.inspector.regression.diff import compare
from etscope.inspector.regression.limits import Limits
from etscope.inspector.regression.sample import pooled, sample_of


def opened(name, change=None):
    folder, paths = data.traces(name, change)
    return [Inspector.open(path, etrecord=folder / "model.etrecord", pte=folder / "model.pte") for path in paths]


def sample(inspector, slowed=(), factor=1.0):
    """With every call of the sites numbered in `slowed` made `factor` times as long."""
    timings = profile_of(inspector).timings
    original = timings.event_self
    timings.event_self = np.where(np.isin(timings.event_site, slowed), original * factor, original).astype(np.int64)
    result = sample_of(timings, profile_of(inspector).units, None)
    timings.event_self = original
    return result


def rate(outcomes):
    outcomes = list(outcomes)
    return f"{sum(outcomes)} of {len(outcomes)} ({sum(outcomes) / len(outcomes):.0%})"


def measure(name):
    inspectors, limits, generator = opened(name), Limits(), random.Random(0)
    clean, sites = [sample(each) for each in inspectors], profile_of(inspectors[0]).timings.sites
    pairs = list(itertools.permutations(range(len(clean)), 2))
    fives = [generator.sample(range(len(clean)), 10) for _ in range(100)]
    (track,) = pooled(name, clean).tracks.values()
    totals = track.typical.total.time
    shares = track.typical.layers.time.mean(axis=0) / totals.mean()
    print(f"{name}: medians of {len(clean)} processes from {totals.min():.1f} to {totals.max():.1f} ms")

    def one_a_side(new, base=clean):
        return (compare(base[a], new[b], limits) for a, b in pairs)

    def five_a_side(new):
        return (
            compare(pooled("base", [clean[i] for i in each[:5]]), pooled("new", [new[i] for i in each[5:]]), limits)
            for each in fives
        )

    print("  false alarms, one process a side:", rate(each.verdict == "regression" for each in one_a_side(clean)))
    print("  false alarms, five a side:", rate(each.verdict == "regression" for each in five_a_side(clean)))
    target = min(
        (number for number, site in enumerate(sites) if site.kind == "kernel"),
        key=lambda number: abs(shares[number] - 0.04),
    )
    scale = 0.04 / 0.96 * (1 - shares[target]) / shares[target]  # Brings the nearest layer to 4% on both sides.
    for factor in (1.5, 1.3):
        results = one_a_side(*([sample(each, [target], scale * by) for each in inspectors] for by in (factor, 1)))
        first = (
            each.verdict == "regression" and each.rows["module"][0] == sites[target].layer.module for each in results
        )
        print(
            f"  a layer scaled from {shares[target]:.1%} to 4% of the time, {factor - 1:.0%} slower, listed first:",
            rate(first),
        )
    print(
        "  twice as slow throughout:",
        rate(
            each.verdict == "regression"
            for each in one_a_side([sample(each, range(len(sites)), 2) for each in inspectors])
        ),
    )
    gemms = [number for number, site in enumerate(sites) if "GEMM" in site.name]
    print(
        "  all GEMMs 30% slower, five a side:",
        rate(each.verdict == "regression" for each in five_a_side([sample(each, gemms, 1.3) for each in inspectors])),
    )
    for change in ("wider", "undelegated"):
        results = [compare(base, sample(new), limits) for new in opened(name, change) for base in clean]
        print(
            f"  really {change}, caught and listed first:",
            rate(
                each.verdict == "regression" and each.rows["module"][0] in data.GUILTY[name, change] for each in results
            ),
        )


if __name__ == "__main__":
    data.collect()
    for model in data.MODELS:
        measure(model)
