"""Store a release's files, answers and API: `python -m tests.release.record FOLDER`, with that release installed."""

import gzip
import json
import sys
from pathlib import Path

import torch
from torch import nn

import etscope
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from tests import models, oracle
from tests.release import answers, surface


def write_files(folder):
    """Between them, the captures fill every field of `capture.json`, and the baselines are of every version."""
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3), nn.Sigmoid()
    model, inputs = nn.Sequential(*layers).eval(), (torch.randn(1, 2, 4, 4),)
    options = {"runtime": "reference", "backends": ["fused"], "runs": 8, "tensors": "all"}
    etscope.profile(model, inputs, folder=folder / "fused", **options)
    etscope.save_baseline(folder / "fused", folder / "baseline.json")
    suite = MethodTestSuite("forward", [MethodTestCase(inputs)])
    build(folder / "fused/model.pte", [suite], folder / "cases.bpte", model=model)

    chain, inputs = models.chain(8, 4)
    etscope.profile(oracle.quantize(chain, inputs), inputs, runtime="executorch", runs=12, folder=folder / "int8")
    stated = {"run_methods": "forward*", "phases": "prefill,prefill,prefill,decode*", "salvage": True}
    etscope.Inspector.open(folder / "int8", ticks="cycles", clock_hz=2e9, **stated).save(folder / "phases")
    etscope.save_baseline(folder / "phases", folder / "baseline-phases.json", warmup=0)
    etscope.compare(folder / "int8", folder / "int8", threads=1, time_limit=0.01, folder=folder / "pair")


def write_answers(folder):
    api_page = (Path(etscope.__file__).parent.parent / "docs/api.md").read_text()
    api = {
        "functions": surface.signatures(surface.documented_functions(api_page)),
        "commands": surface.commands(),
        "tables": answers.table_shapes(folder),
    }
    (folder / "api.json").write_text(json.dumps(api, indent=1) + "\n")
    captures = sorted(path.parent for path in folder.rglob("capture.json"))
    tables = {path.relative_to(folder).as_posix(): answers.tables(path) for path in captures}
    (folder / "answers.json.gz").write_bytes(gzip.compress(json.dumps(tables).encode(), mtime=0))


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
    write_answers(Path(sys.argv[1]))
