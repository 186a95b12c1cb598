"""`history` on real comparisons of MiniLM with a rebuild, half of them beside a bursty load: `[COMMITS]`."""

import pickle
import random
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import etscope
from benchmarks import regression_data as data
from benchmarks import workloads
from benchmarks.load import bursty
from etscope.capture.origin import Revision
from etscope.inspector.history.building import history_of
from etscope.inspector.history.points import points_of
from etscope.inspector.regression.sides import open_side

TRIALS = 100
WHOLE = 1.15
LEAST_SHARE = 0.02  # Of the total, for the layer that is doubled.


def comparison(machine, number):
    """Its verdict and its points. They are kept, since each takes seconds."""
    path = workloads.DATA / "history" / f"{machine}-{number}.pickle"
    if not path.exists():
        with tempfile.TemporaryDirectory() as folder:
            result = etscope.compare(
                data.program_folder("minilm"), data.program_folder("minilm", "rebuilt"), folder=folder
            )
            fixed, sample = (open_side(Path(folder, side), None, {}) for side in ("base", "new"))
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(pickle.dumps(((result.verdict, result.passed), list(points_of(sample, fixed)))))
    return pickle.loads(path.read_bytes())


def steps(commits, slow=lambda number, layers: layers):
    """As (commit, measure, module, name), after `slow` has scaled each commit's layers."""
    points = []
    for number, own in enumerate(commits):
        for point in own:
            if point.layers:
                layers = slow(number, point.layers)
                point = replace(
                    point, layers=layers, value=point.value * sum(layers.values()) / sum(point.layers.values())
                )
            points.append(replace(point, revision=Revision(commit=str(number))))
    found = history_of(points, with_layers=False).steps
    return {(int(step.commit), step.measure.value, step.module, step.name) for step in found}


def trial(commits, chance):
    """The false steps of a clean history; then whether each planted step is found, and the false ones beside them."""
    commits = chance.sample(commits, len(commits))
    whole_at, layer_at = chance.sample(range(2, len(commits) - 1), 2)
    shares = next(point.layers for point in commits[0] if point.layers)
    doubled = chance.choice([layer for layer, share in shares.items() if share > LEAST_SHARE])

    def slow(number, layers):
        whole = WHOLE if number >= whole_at else 1
        return {
            name: time * whole * (2 if name == doubled and number >= layer_at else 1) for name, time in layers.items()
        }

    found = steps(commits, slow)
    return Counter(
        {
            "false steps in clean histories": len(steps(commits)),
            "the whole, at its commit": (whole_at, "time", None, None) in found,
            "the layer, at its commit": (layer_at, "time", doubled.module, doubled.name) in found,
            "false steps beside those": sum(step[0] not in (whole_at, layer_at) for step in found),
        }
    )


def main(count=100):
    commits = []
    for machine, load in (("calm", nullcontext), ("busy", bursty)):
        with load():
            verdicts, points = zip(*(comparison(machine, number) for number in range(count // 2)), strict=True)
        print(f"{machine}: (verdict, passed) {dict(Counter(verdicts))}", flush=True)
        commits += points
    print(f"False steps, in the order of measuring: {len(steps(commits))}")
    totals, chance = Counter(), random.Random(0)
    for _ in range(TRIALS):
        totals.update(trial(commits, chance))
    print(f"{TRIALS} shuffled histories of {count} commits: {dict(totals)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
