"""A model whose two methods use one buffer, as real ExecuTorch exports it."""

import torch
from executorch.exir.passes import MemoryPlanningPass
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch import nn

from tests import oracle

INPUTS = (torch.full((4,), 5.0),)


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(4))
        self.register_buffer("reads", torch.zeros(2))


class Write(nn.Module):
    def __init__(self, tally):
        super().__init__()
        self.tally = tally

    def forward(self, x):
        self.tally.total.add_(x)
        return x * 2


class Read(Write):
    def forward(self, x):
        self.tally.reads.add_(1)
        return self.tally.total * x + self.tally.reads.sum()


def methods():
    """In an order that is not the alphabet's."""
    tally = Tally()
    return {"write": Write(tally), "read": Read(tally)}


def export(folder, *, share, names=False, initial=True):
    oracle.export(
        folder,
        {name: (module, INPUTS) for name, module in methods().items()},
        memory_planning_pass=MemoryPlanningPass(share_mutable_buffers=share),
        emit_mutable_buffer_names=names,
        passes=[InitializedMutableBufferPass([""])] if initial else [],
    )
    return folder
