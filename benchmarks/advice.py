"""Follow the advice that only a real clock can show to be right, and look for the finding again."""

import tempfile
from contextlib import nullcontext
from pathlib import Path

import torch

import etscope
from benchmarks import load, workloads
from etscope.experiments.tune import recipe
from tests import models, oracle


def triage(folder):
    return etscope.Inspector.open(folder).triage(warmup=3)


def captured(folder, model, inputs, runs=40):
    oracle.capture(folder, model, inputs, runs=runs, xnnpack=True)
    return folder


def show(kind, before, after, module=None):
    def share(folder):
        table = triage(folder)
        rows = table[(table["finding"] == kind) & ((table["module"] == module) if module else True)]
        return f"{rows['share'].iloc[0]:.0%}" if len(rows) else "not found"

    print(f"{kind}: {share(before)} before, {share(after)} after", flush=True)


def bound_by_memory(root):
    before, (model, inputs) = workloads.captured("gpt2", 20), workloads.load("gpt2")
    finding = triage(before).query("finding == 'bound by memory' and module == 'model.lm_head'").iloc[0]
    quantized = recipe.quantized(torch.export.export(model, inputs), [inputs], {finding.module: "dynamic int8"})
    after = captured(root / "int8", quantized, inputs)
    show("bound by memory", before, after, finding.module)
    ratio = etscope.compare(before, after, inputs=inputs, time_limit=20).methods["ratio"].item()
    print(f"  {finding.advice}\n  It saved {1 - ratio:.0%}.")


def outliers(root):
    for name, neighbours in (("loaded", load.bursty), ("alone", nullcontext)):
        workloads.link_model(workloads.exported("minilm"), root / name)
        with neighbours():
            oracle.run(root / name, [("forward", workloads.inputs_of("minilm"))] * 1000)
    show("outliers", root / "loaded", root / "alone")


def drift(root):
    attention = models.Function(lambda query, cache: (query @ cache.mT).softmax(-1) @ cache)
    shapes = {"forward": ((None, {1: torch.export.Dim("position", max=4096)}),)}
    query, cache = torch.randn(8, 4, 64), torch.randn(8, 4096, 64)
    for name, window in (("whole", 4096), ("window", 512)):
        oracle.export(root / name, {"forward": (attention, (query, cache))}, xnnpack=True, dynamic_shapes=shapes)
        lengths = (min(position, window) for position in range(512, 4096, 64))
        oracle.run(root / name, [("forward", (query, cache[:, :length].clone())) for length in lengths])
    show("drift", root / "whole", root / "window")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        for case in (drift, outliers, bound_by_memory):
            case(Path(folder))
