"""Small models with a layer under suspicion, and captures as an application makes them."""

import shutil

import numpy as np
import torch
from torch import nn

from etscope import Inspector
from tests import oracle


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Sandwich(nn.Module):
    def __init__(self, before, suspect, after):
        super().__init__()
        self.before, self.suspect, self.after = before, suspect, after
        self.eval().requires_grad_(False)

    def forward(self, x):
        return self.after(self.suspect(self.before(x)))


def among_linears(suspect):
    return Sandwich(nn.Linear(12, 24), suspect, nn.Linear(24, 5)), (torch.randn(6, 12),)


def among_convolutions(suspect):
    return Sandwich(nn.Conv2d(3, 6, 3), suspect, nn.Conv2d(6, 2, 1)), (torch.randn(1, 3, 9, 11),)


def app_run(folder, calls, *, tensors=True):
    """Run the folder's program, and save its calls beside the trace."""
    outputs = oracle.run(folder, calls, debug_bytes=1 << 20 if tensors else 0)
    save_calls(folder / "calls.npz", calls, outputs)
    return outputs


def save_calls(path, calls, outputs):
    arrays = {}
    for run, ((method, inputs), results) in enumerate(zip(calls, outputs, strict=True)):
        for side, values in (("in", inputs), ("out", results)):
            arrays |= {f"{run}/{method}/{side}{i}": np.asarray(value) for i, value in enumerate(values)}
    np.savez(path, **arrays)


def app_capture(folder, model, inputs, *, tensors=True, **lowering):
    oracle.export(folder, {"forward": (model, inputs)}, **lowering)
    return app_run(folder, [("forward", inputs)], tensors=tensors)[0]


def facts(folder, **options):
    return Inspector.open(folder).numerics(**options).attrs


def said(found):
    return " ".join(found["notes"])


def saved_calls(capture, path, side="in"):
    values = [inputs for _, inputs in capture.calls] if side == "in" else capture.outputs
    arrays = {
        f"{run}/{capture.calls[run][0]}/{side}{i}": x.numpy()
        for run, each in enumerate(values)
        for i, x in enumerate(each)
    }
    np.savez(path, **arrays)
    return path


def copied(capture, tmp_path):
    return shutil.copytree(capture.folder, tmp_path / "copy")
