"""Store a release's files, answers and API: `python -m tests.release.record FOLDER`, with that release installed."""

import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torch import nn

import etscope
from etscope.bundled_program import MethodTestCase, MethodTestSuite, build
from tests import models, oracle
from tests.release import answers, surface

LOWBIT_FORMATS = ("lut1", "lut2", "lut3", "lut4", "int4", "int8")


def write_files(folder):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3), nn.Sigmoid()
    model, inputs = nn.Sequential(*layers).eval(), (torch.randn(1, 2, 4, 4),)
    etscope.profile(model, inputs, backends=["fused"], runs=8, tensors="all", folder=folder / "fused")
    etscope.save_baseline(folder / "fused", folder / "baseline.json")
    suite = MethodTestSuite("forward", [MethodTestCase(inputs)])
    build(folder / "fused/model.pte", [suite], folder / "cases.bpte", model=model)

    for name in LOWBIT_FORMATS:
        options = {"lowbit": {"format": name, "kernel": "portable"}}
        linear = models.chain(64, 4)
        etscope.profile(*linear, backends=["lowbit"], backend_options=options, runs=2, folder=folder / f"lowbit-{name}")

    chain, inputs = models.chain(8, 4)
    with tempfile.TemporaryDirectory() as exported:
        oracle.export(exported, {"forward": (oracle.quantize(chain, inputs), inputs)}, xnnpack=True)
        command = ["run", exported, "--runtime", "executorch", "--runs", "3", "-o", folder / "int8"]
        subprocess.run([sys.executable, "-m", "etscope", *command], check=True)


def write_answers(folder):
    api_page = (Path(etscope.__file__).parent.parent / "docs/api.md").read_text()
    api = {
        "functions": surface.signatures(surface.documented_functions(api_page)),
        "commands": surface.commands(),
        "tables": answers.table_shapes(folder),
    }
    (folder / "api.json").write_text(json.dumps(api, indent=1) + "\n")
    captures = {path.name: answers.tables(path) for path in sorted(folder.iterdir()) if path.is_dir()}
    (folder / "answers.json.gz").write_bytes(gzip.compress(json.dumps(captures).encode(), mtime=0))


if __name__ == "__main__":
    write_files(Path(sys.argv[1]))
    write_answers(Path(sys.argv[1]))
