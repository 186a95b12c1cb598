"""`compare` on really different exports, on a calm machine and beside a bursty load: `[SCALE]` of the trials."""

import statistics
import sys
import time
from collections import Counter
from contextlib import nullcontext

import etscope
from benchmarks import regression_data as data
from benchmarks.load import bursty

REBUILT = {"minilm": 75, "resnet": 25}  # On each machine. One of ResNet-50 takes five times as long.
CHANGED = 20
SIDES = {"rebuilt": (None, "rebuilt"), "slower": (None, "slower"), "slower_layer": ("layer", "slower_layer")}


def measure(name, case, trials):
    base, new = (data.program_folder(name, change) for change in SIDES[case])
    results, seconds = [], []
    for _ in range(trials):
        start = time.perf_counter()
        results.append(etscope.compare(base, new, accept=[] if case == "rebuilt" else "outputs,size,memory,load"))
        seconds.append(time.perf_counter() - start)
    verdicts = Counter(result.verdict for result in results)
    line = f"{dict(verdicts)}; median {statistics.median(seconds):.0f} s, longest {max(seconds):.0f} s"
    line += f"; the total's ratio is {statistics.median(result.methods['ratio'].item() for result in results):.3f}"
    if guilty := data.GUILTY.get((name, case)):
        rows = [result.rows[result.rows["module"].isin(guilty)].iloc[0] for result in results]
        share = statistics.median(
            row["base_time"] / result.methods["base_time"].item() for row, result in zip(rows, results, strict=True)
        )
        first = sum(row.name == 0 and row["verdict"] == "regression" for row in rows)
        ratio = statistics.median(row["ratio"] for row in rows)
        line += f"; the layer has {share:.1%}, a ratio of {ratio:.2f}, and is first in {first}"
    return line


def main(scale=1.0):
    for name in data.MODELS:
        for change in ("rebuilt", "slower", "layer", "slower_layer"):
            data.program_folder(name, change)
    for name in data.MODELS:
        for machine, load in (("calm", nullcontext), ("busy", bursty)):
            with load():
                for case in SIDES:
                    trials = max(1, round(scale * (REBUILT[name] if case == "rebuilt" else CHANGED)))
                    print(f"{name}, {machine}, {case}, {trials} trials: {measure(name, case, trials)}", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
