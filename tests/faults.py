"""Plant a fault in one layer of a program, beside the right model's record."""

import copy
import random

import torch
from torch import nn

from etscope import Inspector
from tests import models, oracle

SETUPS = [(name, xnnpack) for name in ("conv_net", "encoder") for xnnpack in (False, True)]


def with_fault(model, layer, size=0.2):
    faulty = copy.deepcopy(model)
    weight = faulty.get_submodule(layer).weight.data
    weight += size * weight.square().mean().sqrt() * torch.randn_like(weight)
    return faulty


def capture_beside_record(folder, running, recorded, inputs, **lowering):
    oracle.export(folder, {"forward": (recorded, inputs)}, **lowering)
    oracle.capture(folder, running, inputs, runs=1, debug_bytes=1 << 20, record=False, **lowering)
    return folder


def trials(folder, name, xnnpack, count, seed):
    """Yields (planted layer, named layer) for the clean model, whose planted layer is None, then `count` faults."""
    generator = random.Random(seed)
    torch.manual_seed(seed)
    model, inputs = getattr(models, name)()
    layers = [
        path
        for path, module in model.named_modules()
        if isinstance(module, nn.Conv2d | nn.Linear | nn.LayerNorm | nn.Embedding)
    ]
    oracle.export(folder, {"forward": (model, inputs)}, xnnpack=xnnpack)
    for layer in [None, *generator.choices(layers, k=count)]:
        running = with_fault(model, layer, 10 ** generator.uniform(-2, -0.3)) if layer else model
        oracle.capture(folder, running, inputs, runs=1, debug_bytes=1 << 20, record=False, xnnpack=xnnpack)
        yield layer, blamed(Inspector.open(folder).numerics().attrs)


def blamed(facts):
    """The layer that diverges first; None for a match, and the verdict if it is neither."""
    if facts["first_divergence"]:
        return facts["first_divergence"]["module"]
    return None if facts["verdict"] == "match" else facts["verdict"]
