"""How much XNNPACK kernel time gets a layer on real models, checked against each layer's own weights and work."""

import math

import numpy as np
import torch

from benchmarks import workloads
from etscope import Inspector


def multiply_adds(model, inputs):
    """For each convolution and linear layer, from eager PyTorch."""
    work = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Linear) and "pooler" not in name:
            module.register_forward_hook(
                lambda m, _, out, name=name: work.update({name: out.numel() * math.prod(m.weight.shape[1:])})
            )
    model(*inputs)
    return work


if __name__ == "__main__":
    for name in ("resnet", "minilm"):
        work, folder = multiply_adds(*workloads.load(name)), workloads.captured(name, 20)
        for label, inspector in {
            "program and record": Inspector.open(folder),
            "record alone": Inspector.open(folder / "trace.etdp", etrecord=folder / "model.etrecord"),
        }.items():
            kernels = inspector.table().query("kind == 'kernel'")
            heavy = kernels[kernels["name"].str.match("Convolution|Fully")]
            own = sum((heavy["module"] == layer).sum() == 1 for layer in work)
            linked = kernels["self_time"][kernels["module"].notna()].sum() / kernels["self_time"].sum()
            correlation = np.corrcoef(heavy["min"], heavy["module"].map(work))[0, 1]
            print(
                f"{name}, {label}: {own} of {len(work)} layers have their own kernel; {linked:.1%} of "
                f"kernel time has a module; time against multiply-adds r = {correlation:.2f}"
            )
