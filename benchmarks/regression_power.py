"""`diff` on real traces from separate processes, on a calm machine and beside a bursty load: `[COLLECTION]`."""

import itertools
import random
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from benchmarks import regression_data as data
from benchmarks import workloads
from benchmarks.load import bursty
from etscope.experiments.programs import open_program
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.comparison import compare
from etscope.inspector.regression.gate import Gate
from etscope.inspector.regression.pooling import pooled
from etscope.inspector.regression.result import MOVED, Verdict
from etscope.inspector.regression.sampling import sample_of
from etscope.targets.capturing import calls_of_run
from etscope.targets.devices.target import DeviceTarget
from etscope.targets.job import Instance, Job, Limits, Tracing
from etscope.workflows.steps import best_steps

RUNS = 40
PROCESSES = 14
CHANGED_PROCESSES = 3
CHANGES = ("wider", "undelegated")
BLAMED = (Verdict.REGRESSION, Verdict.ADDED)
DRAWS = 100
PROCESSES_A_SIDE = 5
TARGET_SHARE = 0.04  # Of the total, for the one layer that is slowed.


def trace_paths(folder, name, change=None):
    """One for each process."""
    return [folder / f"{name}-{change}-{number}.etdp" for number in range(CHANGED_PROCESSES if change else PROCESSES)]


def collect(folder):
    """Each trace comes from a new runner on this computer. The programs take turns."""
    folder.mkdir(parents=True, exist_ok=True)
    jobs = []
    for name, change in itertools.product(data.MODELS, (None, *CHANGES)):
        capture = open_program(data.program_folder(name, change)).capture
        paths = trace_paths(folder, name, change)
        jobs += [(number / len(paths), path, capture) for number, path in enumerate(paths) if not path.exists()]
    for _, path, capture in sorted(jobs):
        instance = Instance(program=capture.files.program, tracing=Tracing.TIMES)
        steps, _ = best_steps(capture, None, [])
        with tempfile.TemporaryDirectory() as scratch:
            outcome = DeviceTarget(None, None, Limits()).run(
                Job(calls=calls_of_run(instance, steps * RUNS)), Path(scratch)
            )
            path.write_bytes(outcome.instances[instance].trace.data)


def opened(folder, name, change=None):
    program = data.program_folder(name, change)
    files = {"etrecord": program / "model.etrecord", "pte": program / "model.pte"}
    return [open_profile(path, **files) for path in trace_paths(folder, name, change)]


def samples(profiles, slowed=(), factor=1.0):
    """With every call of the sites numbered in `slowed` made `factor` times as long."""
    found = []
    for profile in profiles:
        timings = profile.timings
        original = timings.event_self
        timings.event_self = np.where(np.isin(timings.event_site, slowed), original * factor, original).astype(np.int64)
        found.append(sample_of(profile, warmup=None))
        timings.event_self = original
    return found


def one_a_side(base, new):
    """Every ordered pair of different processes."""
    for first, second in itertools.permutations(range(len(base)), 2):
        yield compare(base[first], new[second], Gate())


def five_a_side(base, new):
    """Seeded draws, in which no process is on both sides."""
    generator = random.Random(0)
    for _ in range(DRAWS):
        drawn = generator.sample(range(len(base)), 2 * PROCESSES_A_SIDE)
        base_side = pooled("base", [base[index] for index in drawn[:PROCESSES_A_SIDE]])
        new_side = pooled("new", [new[index] for index in drawn[PROCESSES_A_SIDE:]])
        yield compare(base_side, new_side, Gate())


def report(label, comparisons, guilty=None, verdicts=(Verdict.REGRESSION,)):
    """Print how many are regressions; with `guilty` modules, only those that list one of them first."""
    comparisons = list(comparisons)
    found = [each for each in comparisons if each.verdict in verdicts]
    line = ""
    if guilty:
        found = [each for each in found if each.rows[0].module in guilty]
        named = sum(each.rows[0].module in guilty and each.rows[0].verdict in BLAMED for each in comparisons)
        line = f"; the layer is blamed, whatever the total did, in {named / len(comparisons):.0%}"
    print(f"  {label}: {len(found)} of {len(comparisons)} ({len(found) / len(comparisons):.0%}){line}")


def report_one_slow_layer(profiles, shares):
    sites = profiles[0].timings.sites
    kernels = [number for number, site in enumerate(sites) if site.kind == "kernel"]
    target = min(kernels, key=lambda number: abs(shares[number] - TARGET_SHARE))
    share = shares[target]
    scale = TARGET_SHARE / (1 - TARGET_SHARE) * (1 - share) / share  # Brings it to TARGET_SHARE on both sides.
    base = samples(profiles, [target], scale)
    for factor in (1.5, 1.3):
        report(
            f"a layer scaled from {share:.1%} to {TARGET_SHARE:.0%} of the time, {factor - 1:.0%} slower, listed first",
            one_a_side(base, samples(profiles, [target], scale * factor)),
            guilty=[sites[target].layer.module],
        )


def measure(folder, name):
    profiles = opened(folder, name)
    sites = profiles[0].timings.sites
    clean = samples(profiles)
    (track,) = pooled(name, clean).tracks.values()
    totals = track.typical.total.time
    print(f"{name}, {folder.name}: medians of {len(clean)} processes from {totals.min():.1f} to {totals.max():.1f} ms")

    report("false alarms, one process a side", one_a_side(clean, clean), verdicts=MOVED)
    report("false alarms, five a side", five_a_side(clean, clean), verdicts=MOVED)
    report_one_slow_layer(profiles, shares=track.typical.layers.time.mean(axis=0) / totals.mean())
    report("twice as slow throughout", one_a_side(clean, samples(profiles, range(len(sites)), 2)))
    gemms = [number for number, site in enumerate(sites) if "GEMM" in site.name]
    report("all GEMMs 30% slower, five a side", five_a_side(clean, samples(profiles, gemms, 1.3)))
    for change in CHANGES:
        changed = samples(opened(folder, name, change))
        comparisons = [compare(base, new, Gate()) for new in changed for base in clean]
        report(f"really {change}, caught and listed first", comparisons, guilty=data.GUILTY[name, change])


def main(collection="0"):
    for name, change in itertools.product(data.MODELS, (None, *CHANGES)):
        data.program_folder(name, change)
    for machine, load in (("calm", nullcontext), ("busy", bursty)):
        folder = workloads.DATA / "processes" / f"{machine}-{collection}"
        with load():
            collect(folder)
        for name in data.MODELS:
            measure(folder, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
