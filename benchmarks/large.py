"""The commands that run programs, at ten times the usual size: `[layers] [methods] [gigabyte]`."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from torch import nn

import etscope
from benchmarks import measure

TIME_LIMIT = 30
GIGABYTE_LAYERS, GIGABYTE_WIDTH = 15, 4096


class Cube(nn.Module):
    """XNNPACK takes this power only once `fix` has rewritten it."""

    def forward(self, x):
        return torch.tanh(x**3)


def chain(layers, seed=0):
    torch.manual_seed(seed)
    modules = (Cube() if number % 50 == 1 else nn.Linear(64, 64) for number in range(layers))
    return nn.Sequential(*modules).eval(), (torch.randn(16, 64),)


def gigabyte():
    torch.manual_seed(int(os.environ.get("SEED", 0)))
    layers = (nn.Linear(GIGABYTE_WIDTH, GIGABYTE_WIDTH) for _ in range(GIGABYTE_LAYERS))
    return nn.Sequential(*layers).eval(), (torch.randn(1, GIGABYTE_WIDTH),)


def export_plainly(path, make=gigabyte):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(*make())
    with open(path, "wb") as file:
        to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch().write_to_file(file)


def growth(name, small, large):
    print(f"{name}: {small:.1f} s, and {large:.1f} s at ten times the size: {large / small:.1f}x", flush=True)


def layers(folder):
    export_plainly(folder / "plain.pte", partial(chain, 3))  # The imports.
    seconds = {}
    for count in (100, 1000):
        base = etscope.profile(*chain(count), threads=1, folder=folder / str(count))
        program = folder / str(count) / "model.pte"
        new = etscope.run(program.read_bytes() + bytes(16), etrecord=program.with_suffix(".etrecord"), threads=1)
        jobs = {
            "the plain export": partial(export_plainly, folder / "plain.pte", partial(chain, count)),
            "compare": partial(etscope.compare, base, new, threads=1, time_limit=TIME_LIMIT),
            "report": base.report,
            "fix": partial(etscope.fix, *chain(count), threads=1, time_limit=TIME_LIMIT),
        }
        for name, job in jobs.items():
            seconds.setdefault(name, []).append(measure.seconds(job))
    for name, (small, large) in seconds.items():
        growth(f"{name}, 100 layers", small, large)


def methods(_):
    def profile(count):
        models = {f"method{number}": chain(3, number) for number in range(count)}
        etscope.profile(*({name: pair[side] for name, pair in models.items()} for side in (0, 1)), threads=1)

    profile(1)  # The imports.
    growth("profile, 10 methods", *(measure.seconds(partial(profile, count)) for count in (10, 100)))


def gigabyte_programs(folder):
    export = ["-c", "import sys; from benchmarks.large import export_plainly; export_plainly(sys.argv[1])"]
    plain = measure.command(*export, folder / "plain.pte", repeats=1)
    print(f"The plain export of {(folder / 'plain.pte').stat().st_size / 1e6:.0f} MB: {plain}", flush=True)
    ways = {"base": ["benchmarks.large:gigabyte"], "new": ["--", sys.executable, *export, folder / "plain.pte"]}
    for seed, (side, model) in enumerate(ways.items()):
        os.environ["SEED"] = str(seed)
        cost = measure.command("-m", "etscope", "profile", "--runs", 3, "-o", folder / side, *model, repeats=1)
        kind = "factory" if side == "base" else "command"
        time, memory = cost.seconds / plain.seconds, cost.megabytes / plain.megabytes
        print(f"profile of a {kind}: {time:.2f}x the time, {memory:.2f}x the memory", flush=True)
    flags = ["--accept", "outputs,time,load,inconclusive", "--time-limit", TIME_LIMIT, "--captures", folder / "pair"]
    cost = measure.command("-m", "etscope", "compare", folder / "base", folder / "new", *flags, repeats=1)
    copied = sum(path.stat().st_size for path in (folder / "pair").rglob("*.*") if path.stat().st_nlink == 1)
    print(f"compare, with a limit of {TIME_LIMIT} s: {cost}; it wrote {copied / 1e6:.1f} MB")


if __name__ == "__main__":
    parts = {"layers": layers, "methods": methods, "gigabyte": gigabyte_programs}
    for part in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[part](Path(scratch))
