"""The verdicts on ExecuTorch's own operator cases, read from the installed wheel, beside eager PyTorch's opinion."""

import argparse
import gc
import importlib
import inspect
import json
import pkgutil
import re
import unittest
import zlib
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.verdicts.examine import examine
from benchmarks.workloads import DATA

SUITE = "executorch.backends.test.suite.operators"
FLOW = SimpleNamespace(quantize=False)  # All that a test asks of its backend.


class Collector:
    """Stands in for the suite's `test_runner` fixture, and keeps what a test would run."""

    def __init__(self):
        self._flow, self.cases = FLOW, []

    def lower_and_run_model(self, model, inputs, **_):
        self.cases.append((model.eval(), tuple(inputs)))


def operator_cases():
    """Yields (name, model, inputs). A test's cases are numbered from 0; the tests that the suite skips have none."""
    for found in pkgutil.iter_modules(importlib.import_module(SUITE).__path__):
        module = importlib.import_module(f"{SUITE}.{found.name}")
        for name, test in inspect.getmembers(module, inspect.isfunction):
            if not name.startswith("test_"):
                continue
            torch.manual_seed(zlib.crc32(name.encode()))
            collector = Collector()
            options = {"dtype": torch.float32} if "dtype" in inspect.signature(test).parameters else {}
            with suppress(unittest.SkipTest):
                test(collector, **options)
            for number, case in enumerate(collector.cases):
                yield f"{found.name.removeprefix('test_')}.{name.removeprefix('test_')}.{number}", *case


def capture(folder, model, inputs):
    """Export and run one case. Returns eager's label, or the step that failed with its reason."""
    from benchmarks.verdicts import device, rule
    from tests import oracle

    methods, calls = {"forward": model}, [("forward", inputs)]
    try:
        expected = rule.expect(methods, calls)
        oracle.export(folder, {"forward": (model, inputs)}, xnnpack=True)
    except Exception as error:
        return {"label": "not exported", "reason": repr(error)[:200]}
    calls = [("forward", tree_leaves(inputs))]
    room = (8 << 20) + 16 * sum(output.eager.nbytes for output in expected)
    for debug_bytes in (room, 0):
        try:
            outputs = device.run(folder, calls, debug_bytes=debug_bytes)
        except device.DidNotRun as error:
            reason = str(error)
        else:
            device.save_calls(folder, calls, outputs)
            return {"label": rule.label(outputs, expected)}
    return {"label": "did not run", "reason": reason}


def build(root):
    for name, model, inputs in operator_cases():
        folder = root / name
        if not (folder / "case.json").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "case.json").write_text(json.dumps(capture(folder, model, inputs)))
            gc.freeze()  # Else each collection walks all that torch has loaded.
    (root / "built").touch()


def report(root, only, against):
    files = [file for file in sorted(root.glob("*/case.json")) if re.search(only, file.parent.name)]
    cases = pd.DataFrame([{"folder": str(file.parent)} | json.loads(file.read_text()) for file in files])
    print(cases.label.value_counts().to_string(), end="\n\n")
    cases = cases[~cases.label.isin(["not exported", "did not run"])].copy()
    answers = examine(cases.folder)
    cases["verdict"] = [answer.verdict for answer in answers]
    cases["error"] = [answer.error or "" for answer in answers]
    print(pd.crosstab(cases.label, cases.verdict))
    listed = {
        "Not `match`, though eager agrees": cases[(cases.label == "right") & (cases.verdict != "match")],
        "Eager does not agree": cases[cases.label != "right"],
    }
    if against:
        cases["other"] = [answer.verdict for answer in examine(cases.folder, against)]
        print(f"\nWith {against}:", pd.crosstab(cases.label, cases.other), sep="\n")
        listed["Verdicts that differ"] = cases[cases.verdict != cases.other]
    for title, rows in listed.items():
        print(f"\n{title}: {len(rows)}")
        for row in rows.itertuples():
            other = f" (other: {cases.other[row.Index]})" if against else ""
            print(f"  {row.folder}  eager: {row.label}, {row.verdict}{other}  {row.error[:200]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=DATA / "operator_suite", help="where the captures are kept")
    parser.add_argument("--only", default="", help="score the cases whose names match this regular expression")
    parser.add_argument("--against", type=Path, help="another checkout of etscope, to compare verdicts with")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    if not (arguments.folder / "built").exists():
        build(arguments.folder)
    report(arguments.folder, arguments.only, arguments.against)
