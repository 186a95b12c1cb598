"""Traces from separate processes on the real runtime, of two models as they are and really changed."""

import itertools
import subprocess
import sys

import torch
from torch import nn

from benchmarks import workloads

RUNS = 40
PROCESSES = 14
CHANGED_PROCESSES = 3
MODELS = ("minilm", "resnet")
CHANGES = ("wider", "undelegated")
_MINILM = "model.encoder.layer.3"
_RESNET = "model.resnet.encoder.stages.2.layers.1.layer"
# The modules that each change makes slower.
GUILTY = {
    ("minilm", "wider"): (f"{_MINILM}.intermediate.dense", f"{_MINILM}.output.dense"),
    ("minilm", "undelegated"): (f"{_MINILM}.intermediate.intermediate_act_fn",),
    ("resnet", "wider"): (f"{_RESNET}.1.convolution",),
    ("resnet", "undelegated"): ("model.resnet.embedder.pooler",),
}
_ONE_PROCESS = """
import sys, torch
from executorch.runtime import Runtime
program = Runtime.get().load_program(sys.argv[1], enable_etdump=True)
method, inputs = program.load_method("forward"), torch.load(sys.argv[2])
for _ in range(int(sys.argv[4])):
    method.execute(inputs)
program.write_etdump_result_to_file(sys.argv[3], None)
"""


def widen(name, model):
    if name == "minilm":
        layer = model.get_submodule(_MINILM)
        layer.intermediate.dense = nn.Linear(384, 2304)
        layer.output.dense = nn.Linear(2304, 384)
    else:
        block = model.get_submodule(_RESNET)
        block[1].convolution = nn.Conv2d(256, 384, 3, padding=1)
        block[1].normalization = nn.BatchNorm2d(384)
        block[2].convolution = nn.Conv2d(384, 1024, 1)


def changed(name, change):
    from tests import oracle

    folder = workloads.DATA / f"{name}-{change}"
    if not (folder / "model.etrecord").exists():
        model, inputs = workloads.load(name)
        if change == "wider":
            widen(name, model)
        partitioner = oracle.leaving_out(GUILTY[name, change][0]) if change == "undelegated" else True
        oracle.export(folder, {"forward": (model.eval(), inputs)}, xnnpack=partitioner)
    return folder


def program_folder(name, change=None):
    return changed(name, change) if change else workloads.exported(name)


def trace_paths(name, change=None):
    """One for each process."""
    count = CHANGED_PROCESSES if change else PROCESSES
    return [workloads.DATA / "processes" / f"{name}-{change}-{number}.etdp" for number in range(count)]


def collect():
    """Processes of all the programs take turns, as they should in CI."""
    (workloads.DATA / "processes").mkdir(parents=True, exist_ok=True)
    jobs = []
    for name, change in itertools.product(MODELS, (None, *CHANGES)):
        folder = program_folder(name, change)
        paths = trace_paths(name, change)
        for number, path in enumerate(paths):
            turn = number / len(paths)  # Spreads each program's processes over the whole collection.
            jobs.append((turn, name, folder, path))
    for _, name, folder, path in sorted(jobs):
        if not path.exists():
            arguments = [folder / "model.pte", workloads.exported(name) / "inputs.pt", path, str(RUNS)]
            subprocess.run([sys.executable, "-c", _ONE_PROCESS, *arguments], check=True, capture_output=True)


if __name__ == "__main__":
    with torch.no_grad():
        collect()
