"""Build a collection if it is not there yet, and score it."""

import argparse
from pathlib import Path

import torch

from benchmarks.verdicts import report
from benchmarks.workloads import DATA

parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
parser.add_argument("--seed", type=int, default=0, help="each seed is another collection")
parser.add_argument("--folder", type=Path, default=DATA / "verdicts", help="where the collections are kept")
parser.add_argument("--only", default="", help="score the cases whose folder or fault matches this regular expression")
parser.add_argument("--failures", action="store_true", help="list each failing case's folder")
parser.add_argument("--checkout", type=Path, help="score another checkout of etscope")
arguments = parser.parse_args()

torch.set_num_threads(1)
root = arguments.folder / f"seed-{arguments.seed}"
if not (root / "built").exists():
    from benchmarks.verdicts.collection import build

    build(root, arguments.seed)
cases = report.score(root, arguments.only, arguments.checkout)
report.print_report(cases)
if arguments.failures:
    report.print_failures(cases)
