"""How much XNNPACK kernel time gets a layer on real models, checked against each layer's own weights and work."""

import math
from functools import partial

import numpy as np
import torch

from benchmarks import workloads
from etscope import Inspector


def multiply_adds(model, inputs):
    """For each convolution and linear layer, from eager PyTorch."""
    work = {}

    def count(name, layer, _, output):
        work[name] = output.numel() * math.prod(layer.weight.shape[1:])

    for name, module in model.named_modules():
        # MiniLM's pooler runs in eager PyTorch, but its result is dropped, so it is not exported.
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear) and "pooler" not in name:
            module.register_forward_hook(partial(count, name))
    model(*inputs)
    return work


def report(label, inspector, work):
    kernels = inspector.table().query("kind == 'kernel'")
    heavy = kernels[kernels["name"].str.match("Convolution|Fully")]
    kernel_counts = heavy["module"].value_counts()
    with_own_kernel = [layer for layer in work if kernel_counts.get(layer) == 1]
    linked = kernels.dropna(subset="module")["self_time"].sum() / kernels["self_time"].sum()
    correlation = np.corrcoef(heavy["min"], heavy["module"].map(work))[0, 1]
    print(
        f"{label}: {len(with_own_kernel)} of {len(work)} layers have their own kernel; {linked:.1%} of "
        f"kernel time has a module; time against multiply-adds r = {correlation:.2f}"
    )


if __name__ == "__main__":
    for name in ("resnet", "minilm"):
        work = multiply_adds(*workloads.load(name))
        folder = workloads.captured(name, 20)
        report(f"{name}, program and record", Inspector.open(folder), work)
        report(f"{name}, record alone", Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord"), work)
