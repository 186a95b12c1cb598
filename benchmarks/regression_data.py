"""MiniLM and ResNet-50, exported as they are and really changed."""

import copy

import torch
from torch import nn

from benchmarks import workloads

MODELS = ("minilm", "resnet")
_MINILM = "model.encoder.layer.3"
_RESNET = "model.resnet.encoder.stages.2.layers.1.layer"
# The layer that `layer` and `slower_layer` make heavier, and its outputs in each: 4% of the time, and 30% more.
_PADDED = {"minilm": (f"{_MINILM}.intermediate.dense", 1792, 2336), "resnet": (f"{_RESNET}.1.convolution", 448, 584)}
# The modules that each change makes slower.
GUILTY = {
    ("minilm", "wider"): (f"{_MINILM}.intermediate.dense", f"{_MINILM}.output.dense"),
    ("minilm", "undelegated"): (f"{_MINILM}.intermediate.intermediate_act_fn",),
    ("resnet", "wider"): (f"{_RESNET}.1.convolution",),
    ("resnet", "undelegated"): ("model.resnet.embedder.pooler",),
    **{(name, "slower_layer"): (f"{path}.layer",) for name, (path, *_) in _PADDED.items()},
}


class Padded(nn.Module):
    """A layer that computes more outputs than are used, so that no other layer changes."""

    def __init__(self, like, outputs):
        super().__init__()
        self.used = len(like.weight)
        if isinstance(like, nn.Linear):
            self.layer, self.axis = nn.Linear(like.in_features, outputs), -1
        else:
            self.layer, self.axis = nn.Conv2d(like.in_channels, outputs, like.kernel_size, padding=like.padding), 1

    def forward(self, x):
        return self.layer(x).narrow(self.axis, 0, self.used)


def widen(name, model):
    if name == "minilm":
        _widen_feed_forward(model.get_submodule(_MINILM), 2304)
    else:
        block = model.get_submodule(_RESNET)
        block[1].convolution = nn.Conv2d(256, 384, 3, padding=1)
        block[1].normalization = nn.BatchNorm2d(384)
        block[2].convolution = nn.Conv2d(384, 1024, 1)


def slow_the_whole(name, model):
    """By about a tenth."""
    if name == "minilm":
        for layer in model.model.encoder.layer:
            _widen_feed_forward(layer, 1856)
    else:
        blocks = model.model.resnet.encoder.stages[2].layers
        blocks.extend(copy.deepcopy(blocks[-2:]))
        for parameter in blocks[-2:].parameters():  # Or they would be stored once.
            parameter.data *= 0.99


def _widen_feed_forward(layer, width):
    layer.intermediate.dense = nn.Linear(384, width)
    layer.output.dense = nn.Linear(width, 384)


def nudge(name, model):
    """Each weight moves by a rounding or so: other bytes, with the same work and outputs."""
    for parameter in model.parameters():
        parameter.data *= 1 + 2**-23


def pad(name, model, outputs):
    path = _PADDED[name][0]
    model.set_submodule(path, Padded(model.get_submodule(path), outputs))


_CHANGES = {
    "wider": widen,
    "undelegated": lambda name, model: None,
    "rebuilt": nudge,
    "slower": slow_the_whole,
    "layer": lambda name, model: pad(name, model, _PADDED[name][1]),
    "slower_layer": lambda name, model: pad(name, model, _PADDED[name][2]),
}


def program_folder(name, change=None):
    from tests import oracle

    if change is None:
        return workloads.exported(name)
    folder = workloads.DATA / f"{name}-{change}"
    if not (folder / "model.etrecord").exists():
        model, inputs = workloads.load(name)
        with torch.no_grad():
            _CHANGES[change](name, model)
        partitioner = oracle.leaving_out(GUILTY[name, change][0]) if change == "undelegated" else True
        oracle.export(folder, {"forward": (model.eval(), inputs)}, xnnpack=partitioner)
    return folder
