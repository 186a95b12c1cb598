"""`diff` on real traces from separate processes, on a calm machine and beside a bursty load: `[COLLECTION]`."""

import dataclasses
import itertools
import random
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import regression_data as data
from benchmarks import workloads
from benchmarks.load import bursty
from etscope.experiments.programs import open_program
from etscope.inspector.attribution.profile import Selection
from etscope.inspector.opening import open_profile
from etscope.inspector.regression.comparison import compare
from etscope.inspector.regression.gate import Gate
from etscope.inspector.regression.pooling import pooled
from etscope.inspector.regression.result import MOVED, Verdict
from etscope.inspector.regression.sampling import sample_of
from etscope.targets.capturing import calls_of_run
from etscope.targets.devices.target import DeviceTarget
from etscope.targets.job import Instance, Job, RunLimits, Tracing
from etscope.workflows.steps import best_steps

RUNS = 40
PROCESSES = 14
CHANGED_PROCESSES = 3
CHANGES = ("wider", "undelegated")
BRIEF = "5:9"  # One more run of warm-up, and three that count.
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
            outcome = DeviceTarget(None, None, RunLimits()).run(
                Job(calls=calls_of_run(instance, steps * RUNS)), Path(scratch)
            )
            path.write_bytes(outcome.instances[instance].trace.data)


def opened(folder, name, change=None):
    program = data.program_folder(name, change)
    files = {"etrecord": program / "model.etrecord", "pte": program / "model.pte"}
    return [open_profile(path, **files) for path in trace_paths(folder, name, change)]


def samples(profiles, slowed=(), factor=1.0, *, every=1, select=None):
    """With the sites in `slowed` made `factor` times as long. An `every` over 1 spares one run in that many."""
    found = []
    for profile in profiles:
        timings = profile.timings
        original = timings.event_self
        is_slowed = np.isin(timings.event_site, slowed) & ((every == 1) | (timings.runs.event_run % every > 0))
        timings.event_self = np.where(is_slowed, original * factor, original).astype(np.int64)
        found.append(sample_of(dataclasses.replace(profile), warmup=None, among=Selection(select=select)))
        timings.event_self = original
    return found


def one_a_side(base, new):
    """Every ordered pair of different processes."""
    return [(base[first], new[second]) for first, second in itertools.permutations(range(len(base)), 2)]


def five_a_side(base, new):
    """Seeded draws, in which no process is on both sides."""
    generator = random.Random(0)
    draws = (generator.sample(range(len(base)), 2 * PROCESSES_A_SIDE) for _ in range(DRAWS))
    return [
        (
            pooled("base", [base[index] for index in drawn[:PROCESSES_A_SIDE]]),
            pooled("new", [new[index] for index in drawn[PROCESSES_A_SIDE:]]),
        )
        for drawn in draws
    ]


class Case(NamedTuple):
    label: str
    sides: list
    counted: tuple = (Verdict.REGRESSION,)
    guilty: tuple = ()  # If there are any, a verdict counts only with one of these modules listed first.


def cases(folder, name):
    profiles = opened(folder, name)
    sites = profiles[0].timings.sites
    clean = samples(profiles)
    (track,) = pooled(name, clean).tracks.values()
    totals = track.typical.total.time
    print(f"{name}, {folder.name}: medians of {len(clean)} processes from {totals.min():.1f} to {totals.max():.1f} ms")
    gemms = [number for number, site in enumerate(sites) if "GEMM" in site.name]
    brief = samples(profiles, select=BRIEF)

    yield Case("false alarms, one process a side", one_a_side(clean, clean), MOVED)
    yield Case("false alarms, five a side", five_a_side(clean, clean), MOVED)
    yield Case("false alarms, three runs a side", one_a_side(brief, brief), MOVED)
    yield Case("false alarms, all GEMMs 20% faster", one_a_side(clean, samples(profiles, gemms, 0.8)))

    shares = track.typical.layers.time.mean(axis=0) / totals.mean()
    target = min(gemms, key=lambda number: abs(shares[number] - TARGET_SHARE))
    scale = TARGET_SHARE / (1 - TARGET_SHARE) * (1 - shares[target]) / shares[target]  # To TARGET_SHARE on both sides.
    base, guilty = samples(profiles, [target], scale), (sites[target].layer.module,)
    for factor in (1.5, 1.3):
        slower = samples(profiles, [target], scale * factor)
        yield Case(f"a layer with 4% is {factor - 1:.0%} slower", one_a_side(base, slower), guilty=guilty)
    at_times = samples(profiles, [target], 3, every=3)
    yield Case("a layer triples in two runs of three", one_a_side(clean, at_times), guilty=guilty)
    yield Case("twice as slow throughout", one_a_side(clean, samples(profiles, range(len(sites)), 2)))
    yield Case("the same, in three runs", one_a_side(brief, samples(profiles, range(len(sites)), 2, select=BRIEF)))
    yield Case("all GEMMs 30% slower, five a side", five_a_side(clean, samples(profiles, gemms, 1.3)))
    tripled = one_a_side(clean, samples(profiles, gemms, 3))
    yield Case("all GEMMs three times as slow", tripled, guilty=tuple(sites[number].layer.module for number in gemms))
    for change in CHANGES:
        sides = list(itertools.product(clean, samples(opened(folder, name, change))))
        yield Case(f"really {change}", sides, guilty=data.GUILTY[name, change])


def measure(folder, name):
    for case in cases(folder, name):
        comparisons = (compare(base, new, Gate()) for base, new in case.sides)
        found = sum(
            comparison.verdict in case.counted and (not case.guilty or comparison.rows[0].module in case.guilty)
            for comparison in comparisons
        )
        print(f"  {case.label}: {found} of {len(case.sides)} ({found / len(case.sides):.0%})", flush=True)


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
